"""The checks that train a model tell one that learns from one that cannot. Slow: HEADCHECK_TRAINING=1 runs them."""

import os

import pytest

from headcheck.suite import catalogue

from .planting import Plant, alone, invariant_of

slow = pytest.mark.skipif(not os.environ.get("HEADCHECK_TRAINING"), reason="slow: set HEADCHECK_TRAINING=1")
NO_POSITIONS = [" + self.places(torch.arange(idx.shape[1], device=idx.device))", ""]
# check: a valid variant, and a model that cannot learn the task
PAIRS = {
    "multi_head.learns_where_to_look": (
        Plant("layer.py", [["F.softmax(scores, dim=-1)", "F.log_softmax(scores, dim=-1).exp()"]]),
        Plant("layer.py", [["q @ k.transpose(-2, -1)", "0 * (q @ k.transpose(-2, -1))"]]),
    ),
    "gpt.learns_which_came_first": (
        Plant("stack.py", [["F.relu", "F.gelu"]]),
        Plant("stack.py", [NO_POSITIONS, ["is_causal=True", "is_causal=False"]]),
    ),
    "gpt.learns_when_deep": (
        Plant("stack.py", [["F.relu", "F.gelu"]]),
        Plant("stack.py", [["h = x + self.attend", "h = self.attend"], ["return h + ", "return "]]),
    ),
}


def test_every_check_that_trains_has_a_pair():
    assert set(map(invariant_of, PAIRS)) == {item for item in catalogue() if "training" in item.marks}


@slow
@pytest.mark.parametrize("check", PAIRS)
def test_a_valid_variant_learns(check, tmp_path):
    assert alone(PAIRS[check][0].examine(tmp_path), check).error is None


@slow
@pytest.mark.parametrize("check", PAIRS)
def test_a_broken_model_does_not(check, tmp_path):
    assert "Its accuracy reached" in str(alone(PAIRS[check][1].examine(tmp_path), check).error)
