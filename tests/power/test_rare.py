"""Faults that show on rare input alone. The explicit cases miss each; Hypothesis finds it, and shrinks it."""

from dataclasses import replace

import pytest

from headcheck import Case
from headcheck.suite import draw_cases
from headcheck.suite.driving import Trial
from headcheck.suite.strategies import EXAMPLES, LARGEST

from .planting import SECONDS, Plant, invariant_of

CAUSAL = "scores = scores.masked_fill(self.past[:length, :length] == 0, -torch.inf)"
PADDING = "if padding_mask is not None:"
ROTATED = "past = 0 if cache is None else cache.length(self)"
LLAMA = ["GroupedAttention"]
# The fault, the check that sees it, and the smallest case's fields other than 1.
RARE = {
    "one length": (
        Plant("layer.py", [[CAUSAL, f"if length != 9:\n            {CAUSAL}"]]),
        "multi_head.future_tokens_do_not_leak",
        {"length": 9},
    ),
    "one padding pattern": (
        Plant("layer.py", [[PADDING, f"{PADDING}\n            if padding_mask.sum(1).tolist()[:2] == [0, 2]:\n"
            "                padding_mask = padding_mask | padding_mask.roll(-1, 1)"]]),
        "multi_head.masked_tokens_change_nothing",
        {"batch": 2, "padding": (0, 2)},
    ),
    "a token that is repeated": (
        Plant("layer.py", [["mixed = weights @ v", "mixed = weights @ v\n"
            "        if (x[:, 1:] == x[:, :-1]).all(-1).any():\n            mixed = mixed + v.mean(2, keepdim=True)"]]),
        "multi_head.future_tokens_do_not_leak",
        {"length": 3},
    ),
    "one range of scores": (
        Plant("attention.py", [["(scores - scores.amax(dim=-1, keepdim=True))",
            "(scores - scores.amax(dim=-1, keepdim=True) * (scores.abs().max() > 2e3))"]], ["softmax", "attention"]),
        "attention.large_scores_stay_finite",
        {"batch": 1},  # which length first reaches that range depends on the numbers drawn
    ),
    "one order of calls": (
        Plant("modern/llama.py", [[ROTATED, f"{ROTATED}\n"
            "        self.sizes = [*(self.sizes if past else []), x.shape[1]]\n"
            "        past -= self.sizes[-3:] == [1, 2, 1]"]], keep=LLAMA),
        "multi_head.cached_outputs_equal_a_full_pass",
        {"length": 4, "calls": (1, 2, 1)},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", RARE)
def test_a_rare_fault_is_found_and_shrunk(name, tmp_path):
    plant, check, smallest = RARE[name]
    subject = plant.examine(tmp_path).subjects[-1]
    trial = Trial(invariant_of(check), subject, SECONDS)
    assert trial.replay(EXAMPLES).error is None
    searches = (trial.search(draw_cases(25, seed), seed) for seed in range(20))  # no seed draws the same everywhere
    found = next(attempt for attempt in searches if attempt.failed)
    shrunk = trial.shrink(found.case)
    assert shrunk.failed
    assert {field: getattr(shrunk.case, field) for field in smallest} == smallest
    assert (shrunk.case.heads, shrunk.case.layers) == (1, 1)


def test_the_state_machine_finds_an_order_that_no_case_holds(tmp_path):
    plant, check, _ = RARE["one order of calls"]
    trial = Trial(invariant_of(check), plant.examine(tmp_path).subjects[-1], SECONDS)
    plain = [replace(case, length=11, calls=()) for case in draw_cases(25, 0)]
    assert trial.replay(plain).error is None
    found = next(attempt for seed in range(20) if (attempt := trial.search(plain, seed)).failed)
    assert trial.replay([found.case]).failed


@pytest.mark.parametrize("count", [25, 60])
def test_every_length_is_drawn(count):
    pool = draw_cases(count)
    assert len(pool) == count
    assert {case.length for case in pool} == set(range(1, LARGEST[False][1] + 1))


def test_a_case_from_json_is_the_same_case():
    assert Case(padding=[1, 0], calls=[2, 0, 1], repeats=[]) == Case(padding=(1, 0), calls=(2, 0, 1))
