import subprocess
import sys

import pytest

from headcheck.grading import AssignmentError, load_assignment
from headcheck.grading.assignment import shipped_names

BLOCK = 'components = ["block"]\n'


def test_the_shipped_assignments():
    assert shipped_names() == ["attention", "block", "encoder", "encoder-decoder", "llama", "multi-head", "tiny-gpt"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", ["components", '"multi_head"']),
        ('components = ["multihead"]', ["components", 'Did you mean "multi_head"', '"gpt"']),
        (BLOCK + "pionts = 3", ['"pionts"', 'Did you mean "points"']),
        (BLOCK + 'points = "ten"', ["points", "number"]),
        (BLOCK + "points = nan", ["points", "number"]),
        (BLOCK + 'feedback = "all"', ["feedback", '"verdict", "hint", "full"']),
        (BLOCK + 'hand_written = "yes"', ["hand_written", "true or false"]),
        (BLOCK + '[design]\nnorm_placement = "first"', ["design.norm_placement", '"pre", "post"']),
        (BLOCK + "[design]\ncausal = 1", ["design.causal", "true, false"]),
        (BLOCK + "[design]\ntied = true", ["design.tied", '"gpt"']),
        (BLOCK + "[design]\ncausal = true\npoints = 5", ["points", "Move it above"]),
        (BLOCK + "[weights]\ngpt = 2", ["weights", '"block"']),
        (BLOCK + 'errors = ["scale-missing"]', ["errors", '"norm-unbiased-variance"']),
        (BLOCK + 'waive = ["scale-mising"]', ["waive", 'Did you mean "scale-missing"']),
        (BLOCK + 'errors = ["norm-eps-missing"]\nwaive = ["norm-eps-missing"]', ["both"]),
        (BLOCK + 'cases = "gone.json"', ["gone.json"]),
        (BLOCK + "format = 99", ["Upgrade headcheck"]),
        ("components = [block]", ["not valid TOML", "line 1"]),
    ],
)
def test_a_mistake_names_the_key_and_the_choices(write, text, said):
    with pytest.raises(AssignmentError) as caught:
        load_assignment(write("task.toml", text))
    assert all(words in str(caught.value) for words in ["task.toml", *said])


def test_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(AssignmentError, match="tiny-gpt"):
        load_assignment("tiny_gpt")


def test_an_assignment_handed_out_is_the_same_assignment(write):
    text = '\ufefftitle = "Übung \\"3\\""\r\ncomponents = ["block", "norm"]\r\npoints = 7.5\r\nfeedback = "hint"\r\n'
    text += 'waive = ["scale-missing"]\n[design]\nactivation = ["gelu", "relu"]\n[weights]\nblock.runs = 3\nnorm = 2\n'
    original = load_assignment(write("task.toml", text))
    paths = {name: write(f"kit/{name}", content) for name, content in original.files().items()}
    assert load_assignment(paths["assignment.toml"]) == original
    assert (original.title, original.weights) == ('Übung "3"', {"block.runs": 3, "norm": 2})


def test_loading_an_assignment_does_not_import_torch():
    code = "import sys, headcheck.grading as g; g.load_assignment('llama'); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
