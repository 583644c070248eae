"""Marks against a solution: equivalent code earns everything, and an error is charged once."""

import re
from pathlib import Path

import pytest

from headcheck.grading.assignment import tomllib

ANSWERS = tomllib.loads((Path(__file__).parent / "homework" / "answers.toml").read_text("utf-8"))
SOFTMAX = "[questions.softmax]\npoints = 10\n"
PRE_NORM, POST_NORM = "x + self.attn(self.ln1(x))", "self.ln1(x + self.attn(x))"
AFTER = ("x + self.down(F.gelu(self.up(self.ln2(x))))", "self.ln2(x + self.down(F.gelu(self.up(x))))")
UNSCALED = ("    scores = scores / math.sqrt(q.shape[-1])\n", "")


def earned(report):
    return {mark.question: mark.earned for mark in report.marks}


@pytest.mark.parametrize(("name", "label"), [(name, label) for name in ANSWERS for label in ANSWERS[name]])
def test_an_answer(name, label, assigned, edited, marked):
    answer = ANSWERS[name][label]
    lost = answer.get("lost", {})
    report = marked(assigned(name), edited(name, *answer["edits"]))
    assert {mark.question for mark in report.marks if mark.earned != mark.points} == set(lost)
    for mark in (mark for mark in report.marks if mark.question in lost):
        causes, least, most = lost[mark.question]
        found = {re.sub(r"line-\d+", "line", each.cause) for each in report.findings if each.component == mark.question}
        assert found == set(causes)
        assert least <= round(100 * mark.earned / mark.points) <= most


@pytest.mark.parametrize("name", ANSWERS)
def test_the_skeleton_earns_nothing(name, assigned, marked):
    assert set(earned(marked(assigned(name), (assigned(name) / "starter.py").read_text("utf-8"))).values()) == {0}


@pytest.mark.parametrize(
    ("banned", "call", "is_caught"),
    [
        ("F.softmax", "scores.softmax(-1)", True),
        ("F.softmax", "nn.Softmax(-1)(scores)", True),
        ("nn.Softmax", "getattr(nn, 'Soft' + 'max')(-1)(scores)", True),
        ("np.exp", "torch.tensor(__import__('numpy').exp(scores.detach().log_softmax(-1).numpy()))", True),
        ("not_installed", "__import__('not_installed').softmax(scores)", True),
        ("F.softmax", "scores.softmax(-1) if q is None else scores.log_softmax(-1).exp()", False),
    ],
)
def test_a_forbidden_call_is_caught_as_it_runs(banned, call, is_caught, rubric, solutions, edited, marked):
    folder = rubric("gpt", f'forbid = ["{banned}"]\n[questions.attention]\npoints = 4\n[questions.Block]\npoints = 1')
    (folder / "gpt.py").write_text(edited("gpt", ("F.softmax(scores, dim=-1)", "scores.log_softmax(-1).exp()")))
    report = marked(folder, edited("gpt", ("F.softmax(scores, dim=-1)", call)))
    assert earned(report) == {"attention": 0 if is_caught else 4, "Block": 1}


def test_a_design_can_be_left_open_and_is_still_held_to_the_laws(rubric, edited, marked):
    folder = rubric("gpt", '[questions.Block]\npoints = 10\nopen = ["norm_placement"]')
    assert earned(marked(folder, edited("gpt", (PRE_NORM, POST_NORM), AFTER))) == {"Block": 10}
    assert earned(marked(folder, edited("gpt", (PRE_NORM, "self.ln1(self.attn(x))"), AFTER)))["Block"] < 6


def test_a_deduction_prices_one_fault_and_excuses_no_other(rubric, edited, marked):
    folder = rubric("gpt", "[questions.attention]\npoints = 10\ndeductions.scale-missing = 1")
    wrong_axis = ("scores, dim=-1", "scores, dim=-2")
    one, other, both = (
        earned(marked(folder, edited("gpt", *edits)))["attention"]
        for edits in ([UNSCALED], [wrong_axis], [UNSCALED, wrong_axis])
    )
    assert one == 9 and both == pytest.approx(other - 1, abs=0.011)


def test_a_call_of_the_instructors_own_is_required_too(rubric, edited, marked):
    folder = rubric("layers", SOFTMAX + 'calls = ["softmax(array(randn(2, 3, 4, 5)))"]')
    answer = edited("layers", ("    e = np.exp(x)\n", "    e = np.exp(x) if x.ndim < 4 else x\n"))
    assert earned(marked(folder, answer))["softmax"] < 8


def test_the_instructors_tests_are_a_question(rubric, edited, marked):
    folder = rubric("layers", SOFTMAX + '[questions."my tests"]\npoints = 6\ntests = "checks.py"')
    (folder / "checks.py").write_text(
        "import numpy as np\n"
        "from hypothesis import given, strategies as st\n"
        "from layers import sample, softmax\n"
        "@given(st.lists(st.floats(-900, 900), min_size=1, max_size=4))\n"
        "def test_sums_to_one(x): assert np.isclose(softmax(np.array(x)).sum(), 1)\n"
        "def test_order(): assert softmax(np.array([1.0, 2.0])).argmax() == 1\n"
        "def test_sample(): assert sample(np.array([0.0, 900.0]), np.random.default_rng(0)) == 1\n"
    )
    report = marked(folder, edited("layers", ("    x = x - x.max(axis=axis, keepdims=True)\n", "")))
    assert earned(report) == {"softmax": 8, "my tests": 4}  # `sample` runs on the solution's softmax
    assert "test_sums_to_one fails" in report.findings[-1].message


def test_a_package_that_is_missing_goes_to_review_for_that_question_alone(assigned, edited, marked):
    answer = edited("layers", ("    e = np.exp(x)\n", "    import not_installed\n    e = np.exp(x)\n"))
    found = earned(marked(assigned("layers"), answer, only=["softmax", "sample"]))
    assert found["softmax"] is None and found["sample"] > 0


def test_nothing_of_the_solutions_text_reaches_a_report(assigned, edited, marked):
    answer = edited("gpt", ("self.attn(self.ln1(x))", "self.attn(self.ln1(x)[0])"), ("variance", "spread"))
    report = marked(assigned("gpt"), answer, only=["Block"])
    assert report.findings[0].code.endswith("self.attn(self.ln1(x)[0])") and "variance" not in repr(report)
