"""Behind a crash, each line that must raise in its turn is named too, and no other."""

import pytest

from headcheck.checking import Options, examine
from headcheck.suite.strategies import EXAMPLES

DRAFT = """import math

import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.qkv = nn.Linear(width, 3 * widht)
        self.register_buffer("zero", torch.zeros(1))

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        {}
        return (q @ k.mT).softmax(-1) @ v

    def unused(self):
        return self.nothing + nowhere
"""


def crashes(tmp_path, line):
    (tmp_path / "draft.py").write_text(DRAFT.format(line))
    findings = examine(tmp_path / "draft.py", Options(cases=EXAMPLES[:1])).findings
    assert {finding.fault for finding in findings} == {"crash"} and findings[0].place.line == 11
    return [(finding.place.line, finding.message.partition("reached. ")[2]) for finding in findings[1:]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("q = F.dropuot(q)", "`torch.nn.functional` has no `dropuot`. Did you mean `dropout`?"),
        ("q = q / math.sqrt(width)", "`width` is not defined."),
        ("q = self.qkvv(x)", "`self.qkvv` is never set. Did you mean `qkv`?"),
    ],
)
def test_a_later_crash_is_named(line, message, tmp_path):
    assert crashes(tmp_path, line) == [(16, message)]


@pytest.mark.parametrize(
    "line",
    [
        "q = q + self.zero * self.training + sum(one for one in [len(x)])",
        "q = F.dropuot(q) if x is None else q",
        "q = x is None and nowhere",
        "q = torch.of_a_later_version(q)",
        "q = setattr(self, 'a' + 'b', q) or q; q = self.ab",
    ],
)
def test_a_line_that_may_run_is_not_blamed(line, tmp_path):
    assert crashes(tmp_path, line) == []


def test_a_second_class_without_super_is_named(check):
    more = """
class TransformerBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.attention, self.norm = Attention(width, hedas), Scaler(width)

class Scaler(nn.Module):
    def __init__(self, width):
        self.gain = nn.Parameter(torch.ones(width))
"""
    report = check(keep=["Attention"], more=more, cases=EXAMPLES[:1])
    assert [finding.code.split()[0] for finding in report.findings if finding.fault == "crash"] == [
        "self.attention,",
        "self.gain",
    ]
