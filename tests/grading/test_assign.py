"""`headcheck assign`, and the file that it writes."""

import json
import re
from pathlib import Path

import pytest

from headcheck.checking import Options, examine
from headcheck.cli import main
from headcheck.grading import AssignmentError, load_assignment
from headcheck.grading.homework import rubric as rubrics
from headcheck.grading.setting import assigning
from headcheck.grading.setting.rehearsal import rehearse
from headcheck.suite.strategies import EXAMPLES

SOLUTION = '''\
import torch
from torch import nn

n_embd, dropout = 384, 0.0


def _halve(x):
    return x / 2


def shrink(x):
    """x: (rows, 6)"""
    return _halve(x[:, 5])


def given(x):
    return x + 1


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(n_embd, n_embd)

    def forward(self, x):
        return given(self.mix(x))

    def size(self):
        return sum(weight.numel() for weight in self.parameters())
'''
STARTER = (
    SOLUTION.replace("def _halve(x):\n    return x / 2", "")
    .replace("return _halve(x[:, 5])", "pass")
    .replace("return given(self.mix(x))", "return x")
    .replace("return sum(weight.numel() for weight in self.parameters())", "...")
)


def test_the_questions_are_what_differs_from_the_skeleton(write):
    made = assigning.draft(write("solution.py", SOLUTION), write("handout.py", STARTER), "hw")
    assert made.points == {"shrink": 33.34, "Mixer.forward": 33.33, "Mixer.size": 33.33}
    assert made.bank.settings == {"n_embd": "12"} and made.bank.calls["shrink"][0].code.endswith(", 6))")


def test_without_a_skeleton_they_are_all_that_does_work_and_one_is_cut(write):
    made = assigning.draft(write("solution.py", SOLUTION), None, "hw")
    assert list(made.points) == ["shrink", "given", "Mixer"]
    starter = made.files["starter.py"].decode()
    assert "x: (rows, 6)" in starter and "def size(self)" in starter
    assert not any(word in starter for word in ("_halve", "Linear", "return"))


def test_a_notebook_is_cut_at_its_markers_and_loses_its_outputs(write, solutions, tmp_path, marked, capsys):
    softmax = solutions["layers"].partition("def affine_forward")[0].replace("x - x.max(axis=axis, keepdims=True)", "x")
    shown = [{"output_type": "stream", "name": "stdout", "text": "the answer"}]
    cells = [{"cell_type": "code", "source": softmax, "metadata": {}, "outputs": shown, "execution_count": 1}]
    notebook = json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})
    out = tmp_path / "week 3"
    assert main(["assign", str(write("lösung.ipynb", notebook)), f"--out={out}"]) == 0
    assert "The solution has 1 fault" in (said := capsys.readouterr().out) and "softmax-overflow" in said
    starter = (out / "starter.ipynb").read_text("utf-8")
    assert "YOUR CODE HERE" in starter and "np.exp" not in starter and "the answer" not in starter
    assert marked(out, notebook, name="mine.ipynb").marks[0].earned == 100

    rules = (out / "assignment.toml").read_text("utf-8").replace("points = 100", "points = 7")
    (out / "assignment.toml").write_text(rules, "utf-8")
    assert main(["assign", str(tmp_path / "lösung.ipynb"), f"--out={out}"]) == 2
    assert main(["assign", str(out / "lösung.ipynb"), f"--out={out}"]) == 0
    assert (out / "assignment.toml").read_text("utf-8") == rules


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("def f(x):\n    ### BEGIN SOLUTION\n    return x\n", "line 2: this BEGIN has no END"),
        ("def f(x)\n    return x\n", "does not load"),
        ("WIDTH = 3\n", "no function or class"),
        ("def f(x):\n    return x.no_such_thing\n", "No call was found that f accepts"),
    ],
)
def test_a_solution_that_cannot_be_set(text, said, write):
    with pytest.raises(AssignmentError, match=said):
        assigning.draft(write("solution.py", text), None, "hw")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[questions.sofmax]\npoints = 1", 'Did you mean "softmax"'),
        ("[questions.softmax]\npoint = 1", r'"point" is not valid in \[questions.softmax\].*"hidden"'),
        ("[questions.softmax]\nhidden = true", "has no points"),
        ("[questions.softmax]\npoints = -1", "questions.softmax.points must be a number, 0 or more"),
        ("[questions.softmax]\npoints = 0", "No question has any points"),
        ("[questions.softmax]\npoints = 1\nlate_penalty = 5", "Move it above the first"),
        ("[questions.softmax]\npoints = 1\nopen = ['activaton']", 'questions.softmax.open. Did you mean "activation"'),
        ("[questions.softmax]\npoints = 1\ndeductions = { scale-mising = 1 }", 'Did you mean "scale-missing"'),
        ("[questions.softmax]\npoints = 1\ncalls = ['softmax(']", "questions.softmax.calls is not Python"),
        ("[questions.softmax]\npoints = 1\ncalls = ['softmax()']", "Mend that call"),
        ("[questions.softmax]\npoints = 1\nforbid = ['F.layernorm']", 'in forbid. Did you mean "F.layer_norm"'),
        ("[questions.softmax]\npoints = 1\nforbid = ['layer_norm']", "not valid in forbid"),
        ("[questions.mine]\npoints = 1\ntests = 'gone.py'", 'questions.mine.tests names "gone.py"'),
        ("late_penalty = '10%'\n[questions.softmax]\npoints = 1", "from 0 to 100"),
        ("packages = ['a; rm x']\n[questions.softmax]\npoints = 1", "not valid in packages"),
    ],
)
def test_a_mistake_gets_its_key_and_its_choices(text, said, rubric):
    with pytest.raises(AssignmentError, match=said):
        rehearse(load_assignment(rubric("layers", text)))


def test_a_rubric_survives_being_written_again(rubric, write):
    text = """
        title = 'Übung "3"'
        hand_written = true
        late_penalty = 12.5
        deductions = { typo = 1 }
        [questions.GPT]
        points = 0
        open = "tied"
        [questions.GPT.generate]
        points = 2.5
        hidden = true
    """
    homework = load_assignment(rubric("gpt", text))
    assert [(each.name, each.points, each.hidden) for each in homework.questions][1] == ("GPT.generate", 2.5, True)
    for name, content in rubrics.files(homework).items():
        folder = write(f"again/{name}", content).parent
    assert load_assignment(folder) == homework


def test_a_log_softmax_in_a_solution_is_not_taken_for_a_wrong_softmax(write, solutions):
    attention = (
        "def attention(q, k, v):\n    return np.exp(log_softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))) @ v\n"
    )
    path = write("solution.py", solutions["parts"].partition("def chances")[0] + attention)
    report = examine(path, Options(cases=EXAMPLES[:1]))
    assert [component.name for component in report.components] == ["attention"] and report.status == "passed"


BROADCASTS = """
import torch


def blend(x, y, mask=None):
    '''x: (batch, S, d), y: (batch, T, d). STATED'''
    scores = (x @ y.mT)[:, None]
    return scores if mask is None else scores * mask


def squash(z):
    '''z: (N, d)'''
    return z / z.norm(dim=-1, keepdim=True)


def both(x):
    '''x: (batch, S, d)'''
    return blend(squash(x), torch.cat([x, x], 1))
"""


def test_no_call_has_a_shape_that_the_text_rules_out(write):
    made = assigning.draft(write("solution.py", BROADCASTS.replace("STATED", "\n    mask: (S, T)")), None, "hw")
    shapes = {
        name: [found for call in made.bank.calls[name] for found in re.findall(rf"{maker}\((.*?)\)", call.code)]
        for name, maker in (("blend", "mask"), ("squash", "randn"))
    }
    assert all(found and {shape.count(",") for shape in found} == {1} for found in shapes.values())
    assert not made.remarks


def test_what_was_guessed_or_never_tried_is_pointed_out(write):
    text = BROADCASTS.replace("STATED", "").replace("def squash(z)", "def squash(z, how=None)")
    text = text.replace("    return z /", "    z = z if how is None else z * how.weight\n    return z /")
    said = "".join(assigning.draft(write("solution.py", text), None, "hw").remarks)
    assert "shape of mask in blend" in said and "tries the argument how of squash" in said


def test_any_call_can_be_deleted_by_its_line(rubric):
    folder = rubric("layers", "[questions.softmax]\npoints = 1")
    *kept, last = load_assignment(folder).bank.calls["softmax"]
    lines = (folder / "cases.json").read_text().splitlines(True)
    (folder / "cases.json").write_text("".join(line for line in lines if f'"{last.code}"' not in line))
    assert load_assignment(folder).bank.calls["softmax"] == kept


def test_the_rubric_in_the_manual_is_sound(rubric):
    page = (Path(__file__).parents[2] / "docs" / "assignments.md").read_text("utf-8")
    folder = rubric("gpt", "")
    (folder / "assignment.toml").write_text(re.search(r"(?s)```toml\n(format = 2.*?)```", page)[1])
    (folder / "tests.py").write_text("from submission import attention\ndef test_it(): assert callable(attention)\n")
    rehearse(homework := load_assignment(folder))
    assert homework.points == 80
