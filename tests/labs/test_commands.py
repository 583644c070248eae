"""What a user types, and what comes back."""

import sys

import pytest

PNG = b"\x89PNG"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["inspect"], "total 26,432"),
        (["lab", "sentence", "--text", "the cat ate it", "--word", "cat=thing", "--causal"], "0.79 0.07 0.07 cat"),
        (["lab", "scale"], "1024 400"),
        (["lab", "depth", "--seed", "3"], "off 8 1.00"),
        (["lab", "lookup", "--steps", "3", "--target", "0"], "the one at position 0"),
        (["lab", "order", "--steps", "1"], "8 blocks, no shortcuts 1"),
    ],
)
def test_each_prints_a_table_and_saves_a_plot(command, tmp_path, words, expected):
    plot = tmp_path / "new folder" / "plot.png"
    status, said = command(*words, "--plot", plot)
    assert status == 0
    assert expected in said
    assert said.isascii()
    assert plot.read_bytes().startswith(PNG)


def test_what_the_code_prints_is_not_shown(command, edited):
    path = edited({"        scores = q @": "        print('CHATTER')\n        scores = q @"})
    status, said = command("lab", "sentence", path)
    assert status == 0
    assert "run by Attention" in said and "CHATTER" not in said


def test_a_file_with_no_model_is_told_so(command, edited):
    status, said = command("inspect", edited(file="numpy_attention.py"))
    assert status == 0
    assert "has no model, block or attention class, so the reference stands in" in said


@pytest.mark.parametrize(
    ("edits", "status", "expected"),
    [
        ({"def forward(self, ids):": "def forward(self, ids)"}, 1, "does not load at switched.py:"),
        ({"self.blocks(x)": "self.blokcs(x)"}, 1, "SwitchedGPT fails at switched.py:"),
    ],
)
def test_broken_code_stops_the_experiment(command, edited, edits, status, expected):
    result, said = command("lab", "depth", edited(edits))
    assert result == status
    assert expected in said and "the reference" not in said


def test_a_file_with_no_component(command, tmp_path):
    (tmp_path / "empty.py").write_text("print('hello')\n")
    status, said = command("lab", "depth", tmp_path / "empty.py")
    assert status == 3
    assert "No attention, block or model was found" in said


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["lab"], "EXPERIMENT"),
        (["lab", "depth", "missing.py"], "There is no file or folder missing.py"),
        (["lab", "depth", "--plot", "plot.txt"], "must end in .png"),
        (["lab", "depth", "--seed", "-1"], "a whole number from 0"),
        (["lab", "depth", "--component", "GPT"], "Give its file too"),
        (["lab", "lookup", "--target", "8"], "from 0 to 7"),
        (["lab", "order", "--steps", "0"], "1 or more"),
        (["lab", "sentence", "--text", "?!"], "needs 2 to 12 words"),
        (["lab", "sentence", "--word", "order"], "cat=thing"),
        (["lab", "sentence", "--word", "order=animal"], "no role called 'animal'"),
        (["lab", "sentence", "--word", "cat=thing"], "not a word of the sentence"),
        (["inspect", "--preset", "gpt5"], "gpt2-small"),
        (["gpt2", "--prompt", ""], "The prompt is empty"),
    ],
)
def test_wrong_usage(command, words, expected):
    status, said = command(*words)
    assert status == 2
    assert expected in said


def test_an_unknown_component_is_answered_with_the_known_ones(command, edited):
    status, said = command("inspect", edited(), "--component", "GPT")
    assert status == 2
    assert "Attention, Block and SwitchedGPT" in said


def test_a_plot_that_cannot_be_written(command, tmp_path):
    (tmp_path / "taken.png").mkdir()
    status, said = command("inspect", "--plot", tmp_path / "taken.png")
    assert status == 2
    assert "Cannot write" in said


def test_gpt2_without_its_package(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, said = command("gpt2")
    assert status == 2
    assert "pip install transformers" in said
