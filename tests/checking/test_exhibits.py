"""A finding shows the learner's own input, tensors and shapes."""

import pytest
import torch

from headcheck.reports import exhibits, html, serial
from headcheck.results import Comparison, Finding, Table


def tensors(finding):
    return (torch.tensor(table.rows) for table in (finding.comparison.yours, finding.comparison.expected))


def test_a_leak_shows_the_input_and_the_weights(examined):
    examination, finding = examined("triu(1)", "triu(2)")
    (given,), (yours, expected) = finding.inputs, tensors(finding)
    assert given.shape == [1, 2, 1] and finding.comparison.what == "attention weights"
    assert yours[0, 1] > 0 and expected[0].tolist() == [1, 0] and torch.allclose(yours[1], expected[1])
    report = examination.report()
    assert serial.loads(serial.dumps([report])) == [report] and "expected[0, 0]" in html.page([report])


def test_a_missing_scale_shows_in_the_scores(examined):
    yours, expected = tensors(examined(" / (c // self.heads) ** 0.5", "")[1])
    assert torch.allclose(yours, expected * 2**0.5)


def test_a_softmax_down_the_columns_shows_in_the_weights(examined):
    yours, expected = tensors(examined("softmax(-1)", "softmax(-2)")[1])
    assert torch.allclose(yours.sum(0), torch.ones(2)) and torch.allclose(expected.sum(1), torch.ones(2))


def test_a_wrong_merge_shows_the_same_numbers_in_other_places(examined):
    yours, expected = tensors(examined("v).transpose(1, 2).reshape", "v).reshape")[1])
    assert torch.equal(yours, expected.T) and not torch.equal(yours, expected)


def test_a_missing_shortcut_differs_by_the_input(examined):
    finding = examined("x = x + self.attention", "x = self.attention", until="class GPT")[1]
    yours, expected = tensors(finding)
    assert torch.allclose(expected - yours, torch.tensor(finding.inputs[0].rows), atol=1e-6)


def test_a_law_about_two_runs_shows_both_inputs(examined):
    finding = examined("return self.out(", "return x.mean(0) + self.out(")[1]
    first, second = finding.inputs
    assert finding.fault == "samples-mixed" and first.start == second.start == [1, 0, 0] and first.rows != second.rows
    assert not torch.equal(*tensors(finding))


HEADS = "(batch 3, heads 4, tokens 5, head size 6)"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("k.transpose(-2, -1)", "k", [f"q {HEADS}", f"k {HEADS}", "left (head size 6)", "right (tokens 5)"]),
        ("ones(t, t", "ones(t, c", ["scores (batch 3, heads 4, queries 5, keys 5)", "such as (5, 5)"]),
        ("out = nn.Linear(width,", "out = nn.Linear(heads,", ["had to be (3, 5, 4), and is (3, 5, 24)"]),
        ("reshape(b, t, c)", "reshape(b, t, c // self.heads)", ["had to hold 90 numbers, and it holds 360"]),
        ("        future =", "        b, t, t = scores.shape\n        future =", ["3 values, and gives 4"]),
        ("        future =", "        scores += q\n        future =", [f"q {HEADS}", "keys 5 meets head size 6"]),
    ],
)
def test_a_crash_names_the_axes_and_what_they_had_to_be(examined, old, new, said):
    text = " ".join(" ".join(exhibits.lines(examined(old, new)[1], 77)).split())
    assert [words for words in said if words not in text] == []


def test_tables_stand_side_by_side_where_they_fit():
    yours, expected = (Table(name, [2, 9, 2], [1, 3, 0], [[0.5, "-inf"], [1.0, 0.0]]) for name in ("yours", "expected"))
    finding = Finding(None, "error", "", None, "", comparison=Comparison("scores", yours, expected))
    assert exhibits.lines(finding, 77) == [
        "The scores:",
        "  yours[1, 3:5]    expected[1, 3:5]",
        "  0.5000   -inf    0.5000   -inf",
        "  1.0000 0.0000    1.0000 0.0000",
    ]
    assert len(exhibits.lines(finding, 30)) == 7
