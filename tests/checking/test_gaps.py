"""What a report says was not checked is what no check ran."""

import textwrap

import pytest
import torch
from torch import nn

from headcheck.checking import Options, examine, examine_live
from headcheck.checking.gaps import gaps_in
from headcheck.harness.case import PROBE
from headcheck.loading import LiveProgram, load, load_cells

FEW = Options(cases=(PROBE,))
EXTRAS = """
    def plot(self):
        print(self)


class Corpus:
    def __len__(self):
        return 0


def tokenize(text):
    return text.split()
"""


def told(gaps):
    return [(gap.extent, gap.name, gap.place.line, gap.last_line) for gap in gaps]


def test_a_pass_lists_what_it_does_not_cover(tmp_path, heads):
    off = "        if x.shape[-1] > 999:\n            q = q.flip(-1)\n            k = k.flip(-1)\n        scores ="
    (tmp_path / "a.py").write_text(heads["right"].replace("        scores =", off) + EXTRAS)
    report = examine(tmp_path / "a.py", FEW)
    assert report.status == "passed" and "a.py" in report.sources
    assert told(report.not_checked) == [
        ("lines", "CausalHead.forward", 13, 14),
        ("definition", "CausalHead.plot", 19, 20),
        ("definition", "Corpus", 23, 25),
        ("definition", "tokenize", 28, 29),
    ]


def after_calling(source, *arguments):
    program = load_cells(["", textwrap.dedent(source).strip()], "n.ipynb")
    function = program.instantiate(lambda name, value, derived: value).get(program.definitions[0].key)
    results = [function(argument) for argument in arguments]
    return results, [(gap.place.cell, gap.place.line, gap.reason) for gap in gaps_in(program, [])]


CHOICES = """
def choose(x):
    "Its docstring."
    global unused
    y = x if x > 0 else 0
    if x > -5: y += 1
    for _ in range(x):
        try:
            y += 1 // (x - 1)
        except ZeroDivisionError:
            return choose.__doc__
    return y
"""


def test_each_arm_of_a_choice_counts_and_the_code_still_means_the_same():
    never = [(2, 4, "`x > 0` was never false"), (2, 5, "`x > -5` was never false"), (2, 10, "never reached")]
    assert after_calling(CHOICES, 2) == ([5], never)
    assert after_calling(CHOICES, 2, 1, -9) == ([5, "Its docstring.", 0], [])


def test_an_arm_may_be_a_tensor():
    (result,), _ = after_calling("def f(x):\n    return x if len(x) else None", torch.zeros(3))
    assert result.shape == (3,)


def test_code_that_is_timed_has_no_probes(tmp_path):
    (tmp_path / "a.py").write_text("def f(x):\n    return x")
    program = load(tmp_path / "a.py", probes=False)
    function = program.instantiate(lambda name, value, derived: value).get(program.definitions[0].key)
    assert function(1) == 1 and not program.coverage.ran


class Spare(nn.Module):
    def forward(self, x):
        return x.flip(1)


class LiveHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(8, 8) for _ in range(3))
        self.spare, self.turned = Spare(), False

    def forward(self, x):
        if self.turned:
            x = self.spare(x)
        scores = self.query(x) @ self.key(x).mT / 8**0.5
        return scores.softmax(-1) @ self.value(x)


def test_a_live_model_is_measured_too():
    report = examine_live(LiveHead(), FEW)
    assert [(gap.extent, gap.name) for gap in report.not_checked] == [
        ("definition", "Spare"),
        ("lines", "LiveHead.forward"),
    ]


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_a_place_in_a_library_starts_at_its_package(tmp_path, folder):
    place = LiveProgram(LiveHead()).place(str(tmp_path / "lib" / folder / "zoo" / "model.py"), 7)
    assert str(place) == "zoo/model.py:7"
