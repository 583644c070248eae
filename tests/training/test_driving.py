"""Hypothesis, stored cases, the sampler's statistics, and the ways in: a snippet, and an assignment."""

import json
import math

import pytest
import torch

from headcheck.checking import Options, examine
from headcheck.grading import load_assignment
from headcheck.grading.export.starter import starter
from headcheck.suite.training import Sample
from headcheck.training.samplers import FALSE_ALARMS

KINDS = ["loss", "optimizer", "schedule", "clip", "sampler", "batcher"]


def test_hypothesis_shrinks_a_failure_and_its_snippet_shows_it_again(source, examined):
    text = source("reference/loss.py").replace("/ counts.sum()", "/ counts.numel()")
    (finding,) = examined(text, cases=None, seed=0).findings
    assert finding.smallest.startswith("3 tokens")
    with pytest.raises(AssertionError, match="Ignored targets add nothing"):
        exec(finding.snippet)


def test_stored_cases_give_a_sampler_the_same_draws(examined):
    text = """
import numpy as np
rng = np.random.default_rng()
def sample(probs):
    return rng.choice(len(probs), p=probs[::-1])
"""
    first, second = (examined(text).findings for _ in range(2))
    assert first and [finding.evidence for finding in first] == [finding.evidence for finding in second]


@pytest.mark.parametrize("probability", [0.002, 0.08, 0.5])
def test_chance_alone_is_surprising_less_often_than_stated(probability):
    """By the exact binomial distribution, and not by trial."""
    draws, expected = 800, torch.tensor([probability], dtype=torch.float64)
    alarms = [n for n in range(draws + 1) if Sample(expected * 0 + n / draws, draws).surprising(expected) is not None]
    chance = sum(math.comb(draws, n) * probability**n * (1 - probability) ** (draws - n) for n in alarms)
    assert len(alarms) > draws / 2 and chance < FALSE_ALARMS


@pytest.fixture
def marked(tmp_path):
    def marked(kinds, text=None):
        (tmp_path / "task.toml").write_text(f"components = {json.dumps(kinds)}")
        task = load_assignment(tmp_path / "task.toml")
        (tmp_path / "work.py").write_text(starter(task) if text is None else text)
        report = task.mark(examine(tmp_path / "work.py", task.options(Options(seconds=300))))
        return task.score(report), report

    return marked


def test_an_assignment_can_ask_for_them(marked, source):
    text = "".join(source(f"reference/{name}.py") for name in ("loss", "optimizer", "tokens", "backward"))
    assert marked([*KINDS, "backward"], text)[0] == 100
    score, report = marked(KINDS, text.replace("logits / temperature", "logits * temperature"))
    assert 90 < score < 100 and [finding.fault for finding in report.findings] == ["temperature-wrong"]


def test_the_starter_earns_nothing(marked):
    score, report = marked([*KINDS, "backward"])
    assert {check.outcome for check in report.checks} == {"blocked"}
    unwritten = {entry.reason.partition(",")[0] for entry in report.ignored if "not written yet" in entry.reason}
    assert score == 0 and unwritten >= {*KINDS, "backward"}


def test_one_that_is_asked_for_and_cannot_be_called_goes_to_review(marked):
    _, report = marked(["batcher"], "def get_batch(path):\n    return list(open(path))\n")
    assert {check.outcome for check in report.checks} == {"unchecked"} and "`open`" in report.checks[0].reason
