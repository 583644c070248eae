from dataclasses import replace

import pytest

from headcheck.checking import Options, examine
from headcheck.grading import load_assignment
from headcheck.grading.containment.ready_made import ReadyMade
from headcheck.grading.marking.marks import CUT_SHORT, needs_review
from headcheck.grading.vocabulary import HAND_WRITTEN
from headcheck.results import CheckResult, Component, Finding, Place, Report

TASK = 'components = ["feed_forward", "multi_head", "block"]\npoints = 9\n'
HERE = Place("model.py", 3)
GOOD, WRONG, STUB = "passed passed passed", "passed failed passed", "failed blocked blocked"


def part(name, kind, outcomes=GOOD, reason="", **fields):
    pairs = zip(("runs", "matches", "extra"), outcomes.split(), strict=True)
    checks = [CheckResult(f"{kind}.{check}", name, outcome, reason=reason) for check, outcome in pairs]
    return Component(name, kind, HERE, **fields), checks


def report(*parts, **fields):
    checks = [CheckResult("file.loads", "", "passed"), *(check for _, checks in parts for check in checks)]
    if not parts:
        checks[0].outcome, fields["findings"] = "failed", [Finding("crash", "error", "", HERE, "It does not parse.")]
    return Report("model.py", [component for component, _ in parts], checks, **fields)


def whole(attention=GOOD, block=GOOD, **design):
    return [
        part("MLP", "feed_forward"),
        part("Attention", "multi_head", attention),
        part("Block", "block", block, parts=["MLP", "Attention"], design=design),
    ]


@pytest.mark.parametrize(
    ("parts", "score"),
    [
        (whole(), 9),
        (whole(attention=WRONG), 8),
        (whole(attention="passed blocked passed"), 8),
        (whole()[:2], 6),
        ([], 0),
        ([part("Head", "head", inline=["multi_head"])], 0),
        (whole(attention="passed passed skipped"), 9),
        (whole(attention="failed blocked skipped"), 6),
        ([part("Attention", "multi_head"), part("Block", "block", parts=["Attention"], inline=["feed_forward"])], 9),
        ([part("Block", "block", WRONG, inline=["feed_forward"])], 2),
        ([*whole(), part("Draft", "multi_head", STUB), part("OldBlock", "block", WRONG, parts=["Draft"])], 9),
        ([*whole(attention=WRONG), part("Unused", "multi_head")], 8),
        ([part("A", "multi_head"), part("B", "multi_head", WRONG), part("Block", "block", parts=["A", "B"])], 5),
        ([part("MLP", "feed_forward", "passed unchecked unchecked", CUT_SHORT[0])], 1),
    ],
)
def test_the_total_is_the_assignments_whatever_the_file_holds(assignment, parts, score):
    task = assignment(TASK)
    marked = task.mark(report(*parts))
    assert [check.id for check in marked.checks] == task.check_ids
    assert (task.score(marked), marked.total, needs_review(marked)) == (score, 9, False)
    assert marked.status == ("passed" if score == 9 else "failed")


def test_the_class_that_the_model_uses_is_graded_and_recorded(assignment):
    task = assignment('components = ["multi_head"]')
    parts = part("Used", "multi_head", WRONG), part("Spare", "multi_head"), part("GPT", "gpt", parts=["Used"])
    marked = task.mark(report(*parts, findings=[Finding(None, "error", "GPT", HERE, "outside the assignment")]))
    assert ({check.component for check in marked.checks}, marked.findings) == ({"Used"}, [])
    assert ("Spare", "not graded: Used is graded instead") in [(each.name, each.reason) for each in marked.ignored]


@pytest.mark.parametrize(
    "unbound",
    [
        report(*whole(attention="unchecked unchecked unchecked")),
        report(*whole()[:2], part("Mystery", "gpt", "unchecked unchecked unchecked", problem="cannot be built")),
        Report("model.py", checks=[CheckResult("file.loads", "", "unchecked", reason="needs einops")]),
    ],
)
def test_what_could_not_be_bound_gets_no_score(assignment, unbound):
    task = assignment(TASK)
    assert needs_review(task.mark(unbound))
    assert task.score_line(task.mark(unbound)).startswith("No score yet")


@pytest.mark.parametrize(("found", "passed"), [("pre", 10), ("parallel", 10), ("post", 9)])
def test_a_pinned_design_is_one_more_check(assignment, found, passed):
    task = assignment(TASK + '[design]\nnorm_placement = ["pre", "parallel"]')
    marked = task.mark(report(*whole(norm_placement=found)))
    assert (marked.passed, marked.total) == (passed, 10)
    assert any('Block has norm_placement = "post"' in each.message for each in marked.findings) == (passed == 9)


def test_weights(assignment):
    task = assignment(TASK + "[weights]\nmulti_head = 4")
    assert task.score(task.mark(report(*whole(attention=WRONG)))) == 7


def test_ready_made_code_in_a_helper_costs_the_smallest_graded_component(assignment):
    task = assignment(TASK)
    parts = [*whole(), part("attend", "attention")]
    parts[1][0].parts.append("attend")
    parts[2][0].parts.append("attend")
    marked = task.mark(report(*parts, findings=[Finding(None, "error", "attend", HERE, "no", check=HAND_WRITTEN)]))
    assert {check.component for check in marked.checks if check.outcome != "passed"} == {"Attention"}


@pytest.mark.parametrize(
    ("level", "shown"), [("verdict", []), ("hint", ["RULE", "SMALL"]), ("full", ["RULE", "SMALL", "SECRET", "scale-"])]
)
def test_the_feedback_level_decides_what_is_left(assignment, level, shown):
    task = assignment(f'components = ["multi_head"]\nfeedback = "{level}"')
    secrets = dict.fromkeys(("code", "evidence", "confirmed", "snippet"), "SECRET")
    finding = Finding("scale-missing", "error", "A", HERE, "SECRET", rule="RULE", smallest="SMALL", **secrets)
    marked = task.mark(report(part("A", "multi_head", WRONG, "SECRET"), findings=[finding]))
    assert [word for word in ("RULE", "SMALL", "SECRET", "scale-") if word in repr(marked)] == shown
    assert (marked.passed, marked.status) == (2, "failed")


@pytest.mark.parametrize(
    ("kind", "own", "ready_made"),
    [
        (
            "activation",
            "def gelu(x):\n    return x * (1 + torch.erf(x / 2**0.5)) / 2",
            "def gelu(x):\n    return F.gelu(x)",
        ),
        (
            "loss",
            "def cross_entropy(logits, targets):\n"
            "    return -logits.log_softmax(-1).gather(-1, targets[..., None]).mean()",
            "def cross_entropy(logits, targets):\n    return F.cross_entropy(logits.flatten(0, -2), targets.flatten())",
        ),
        (
            "clip",
            "def clip_gradients(parameters, max_norm):\n"
            "    grads = [p.grad for p in parameters if p.grad is not None]\n"
            "    norm = sum(g.square().sum() for g in grads).sqrt()\n"
            "    for g in grads:\n        g.mul_((max_norm / (norm + 1e-6)).clamp(max=1))",
            "def clip_gradients(parameters, max_norm):\n    torch.nn.utils.clip_grad_norm_(parameters, max_norm)",
        ),
    ],
    ids=["activation", "loss", "clip"],
)
def test_hand_written_covers_the_parts_of_training(kind, own, ready_made, write):
    task = load_assignment(write("task.toml", f'components = ["{kind}"]\nhand_written = true'))
    task = replace(task, suite=replace(task.suite, cases=task.suite.cases[:2]))
    scores = []
    for name, code in (("own.py", own), ("other.py", ready_made)):
        path = write(name, f"import torch\nimport torch.nn.functional as F\n{code}\n")
        with ReadyMade(path) as watch:
            report = examine(path, task.options(Options()))
        scores.append(task.score(task.mark(watch.annotate(report))))
    assert scores == [100, 0]
