"""Code that is too large or too slow is unchecked, and is not blamed."""

import itertools
import time

import numpy as np
import pytest
import torch
from torch import nn

from headcheck.harness.building.sizing import MOST_NUMBERS, measured
from headcheck.harness.errors import TooLarge
from headcheck.suite.strategies import EXAMPLES

RETURN = "        return self.out("


def reasons(report):
    return " ".join(result.reason for result in report.checks if result.outcome == "unchecked")


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Embedding(10**6, 10**6),  # any attempt to allocate these would raise another error
        lambda: torch.randn(10**6, 10**6),
        lambda: nn.Embedding(50257, 512),
        lambda: np.random.randn(10**6, 10**6),
        lambda: np.random.default_rng(0).normal(0, 1, (10**6, 10**6)),
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(512, 8, batch_first=True), 32),
    ],
)
def test_a_size_is_refused_before_it_is_allocated(build):
    with pytest.raises(TooLarge):
        measured(build, MOST_NUMBERS)


def test_a_heavy_build_that_fits_is_made_in_full():
    norm, numbers = measured(lambda: nn.LayerNorm(1_500_000), MOST_NUMBERS)
    assert numbers == 3_000_000 and norm.weight.eq(1).all()


def test_a_model_with_billions_of_parameters_is_unchecked_and_its_parts_pass(check):
    fixed = [
        "vocab_size, context, width, heads, layers):",
        "vocab_size, context):\n        width, heads, layers = 4096, 32, 32",
    ]
    report = check(edits=[fixed])
    assert report.status == "unchecked" and "too large" in reasons(report)
    assert {result.component for result in report.checks if result.outcome == "unchecked"} == {"GPT"}


@pytest.mark.parametrize(
    ("made", "name"),
    [("class Attention(nn.Module):\n    {}\n", "self.BIG"), ("{}\nclass Attention(nn.Module):\n", "BIG")],
)
def test_a_huge_table_is_named_with_its_line(made, name, check):
    edits = [
        ["class Attention(nn.Module):\n", made.format("BIG = torch.ones(8192, 8192).bool()")],
        ["torch.ones(scores.shape[-2:], dtype=torch.bool)", f"{name}[: x.shape[1], : x.shape[1]]"],
    ]
    report = check(keep=["Attention"], edits=edits)
    assert report.status == "unchecked" and "too large to check: model.py:" in reasons(report)


def test_a_long_computation_is_not_called_an_endless_loop(check):
    report = check(keep=["Attention"], edits=[[RETURN, f"        for _ in range(10**12): pass\n{RETURN}"]], seconds=0.5)
    assert report.status == "unchecked" and "too slow" in reasons(report)


def test_no_stored_case_is_dropped_when_the_wall_clock_jumps(check, monkeypatch):
    def examples():
        return [result.examples for result in check(keep=["Attention"]).checks]

    quiet, hours = examples(), itertools.count(time.monotonic(), 3600)
    monkeypatch.setattr(time, "monotonic", lambda: next(hours))
    assert examples() == quiet and max(quiet) >= len(EXAMPLES)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("raise NotImplementedError('to do')", "not-written"),
        ("nn.ModuleList()(x)", "crash"),
        ("x.long().softmax(-1)", "crash"),
    ],
)
def test_only_the_learners_own_stub_is_not_written_yet(line, fault, check):
    report = check(keep=["Attention"], edits=[[RETURN, f"        {line}\n{RETURN}"]])
    assert (report.findings[0].fault, report.findings[0].code) == (fault, line)


def test_padding_never_empties_a_row_of_a_wide_window(check):
    hidden = "(future | future.new_ones(future.shape).tril(-5) | padding_mask[:, None, None])"
    edits = [
        ["(self, x):\n        q", "(self, x, padding_mask=None):\n        q"],
        ["        future =", "        padding_mask = x[..., 0] != x[..., 0] if padding_mask is None else padding_mask\n"
         "        future ="],
        ["masked_fill(future,", f"masked_fill({hidden},"],
    ]  # fmt: skip
    report = check(keep=["Attention"], edits=edits)
    assert report.status == "passed" and "padding_mask" in report.components[0].summary
