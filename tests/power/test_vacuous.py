"""NaN passes no check, and a check that has nothing to look at is skipped."""

import pytest
import torch

from headcheck.forms import agree
from headcheck.suite import Mismatch, NotApplicable, assert_apart, assert_finite, assert_same

from .planting import Plant, alone

WEIGHTS = "F.softmax(scores, dim=-1)"
POWERS = "powers / powers.sum(dim=-1, keepdim=True)"


def layer(weights):
    return Plant("layer.py", [[WEIGHTS, weights]])


def softmax(result):
    return Plant("attention.py", [[POWERS, result]], ["softmax"])


# Each is finite on ordinary input, unless its check is `runs`.
GIVES_NAN = {
    "multi_head.runs": layer(f"{WEIGHTS} * torch.nan"),
    "multi_head.large_scores_stay_finite": layer("scores.exp() / scores.exp().sum(-1, keepdim=True)"),
    "multi_head.gradients_match_sdpa": layer(f"{WEIGHTS} + (0 * q.sum()).sqrt()"),
    "softmax.large_scores_stay_finite": softmax("scores.exp() / scores.exp().sum(-1, keepdim=True)"),
    "norm.a_constant_row_stays_finite": Plant("block.py", [["variance + self.eps", "variance"]], ["LayerNorm"]),
    "attention.empty_rows_stay_finite": Plant(
        "attention.py", [[POWERS, "scores.softmax(-1)"]], ["softmax", "attention"]
    ),
    "gpt.every_length_works": Plant(
        "stack.py", [["self.head(self.norm(x))", "self.head(self.norm(x)) * (1 + 0 * x.var(1).sum())"]]
    ),
}
NAN_IF_LARGE = f"{WEIGHTS} * (1 + 0 * (20 * scores.amax()).exp())"
NOTHING_TO_SEE = {
    "multi_head.large_scores_stay_hidden": layer(NAN_IF_LARGE),
    "multi_head.heads_cover_their_projections": Plant("layer.py", [["__init__()", "__init__()\n        heads = 1"]]),
    "multi_head.gradients_match_sdpa": Plant("layer.py", [["weights @ v", "(weights.half() @ v.half()).to(v.dtype)"]]),
    "block.tokens_stay_apart": Plant("stack.py", [["return h + ", "return torch.nan * h + "]], ["Block"]),
    "gpt.first_loss_is_near_log_vocabulary": Plant(
        "stack.py", [["self.head(self.norm(x))", "self.head(self.norm(x)) * torch.nan"]]
    ),
    "gpt.each_layer_has_its_own_weights": Plant("stack.py", [["range(layers)", "range(1)"]]),
}


@pytest.mark.parametrize("odd", [torch.nan, torch.inf, -torch.inf])
def test_no_comparison_lets_a_number_that_is_not_finite_through(odd):
    ordinary, spoilt = torch.tensor([1.0, 2.0]), torch.tensor([1.0, odd])
    with pytest.raises(Mismatch):
        assert_finite(spoilt)
    for pair in ((ordinary, spoilt), (spoilt, ordinary)):
        assert not agree(*pair, 1e-5)
        with pytest.raises(Mismatch):
            assert_same(*pair)
        with pytest.raises(NotApplicable):
            assert_apart(*pair, "They are alike.")


@pytest.mark.parametrize("check", GIVES_NAN)
def test_a_check_fails_on_nan(check, tmp_path):
    error = alone(GIVES_NAN[check].examine(tmp_path), check).error
    assert isinstance(error, Mismatch) and "nan" in str(error).lower()


def test_a_softmax_that_hides_its_overflow_fails(tmp_path):
    hidden = softmax("(scores.exp() / scores.exp().sum(-1, keepdim=True)).nan_to_num()")
    assert alone(hidden.examine(tmp_path), "softmax.large_scores_stay_finite").failed


@pytest.mark.parametrize("check", NOTHING_TO_SEE)
def test_a_check_that_could_not_look_is_skipped(check, tmp_path):
    attempt = alone(NOTHING_TO_SEE[check].examine(tmp_path), check)
    assert isinstance(attempt.error, NotApplicable) and not attempt.examples
