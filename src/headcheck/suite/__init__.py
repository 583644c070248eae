"""All that a file in properties/ may import, and the means to run what it defines."""

from ..forms import Layer, split_heads
from ..harness import Blocked, Case, Crash, Inputs, NotApplicable, Unbound, Unit
from ..harness import Harness as Subject
from ..kinds import ATTENTIONS, BLOCKS, MAY_BE_CAUSAL, MODELS, WHOLE
from .compare import (
    Mismatch,
    assert_apart,
    assert_differs,
    assert_exact,
    assert_finite,
    assert_matters,
    assert_same,
    finite,
    require,
    some,
)
from .design import design_of
from .gradients import assert_gradients_are_slopes, assert_matches, gradients_of, has_gradients, reached_by_gradients
from .invariant import EVERY_KIND, Invariant, catalogue, check_ids, invariant
from .peeking import known_layers
from .stock import in_stock_layers
from .strategies import cases, draw_cases

__all__ = [
    "ATTENTIONS", "BLOCKS", "EVERY_KIND", "MAY_BE_CAUSAL", "MODELS", "WHOLE", "Blocked", "Case", "Crash", "Inputs",
    "Invariant", "Layer", "Mismatch", "NotApplicable", "Subject", "Unbound", "Unit", "assert_apart", "assert_differs",
    "assert_exact", "assert_finite", "assert_gradients_are_slopes", "assert_matches", "assert_matters", "assert_same",
    "cases", "catalogue", "check_ids", "design_of", "draw_cases", "finite", "gradients_of", "has_gradients",
    "in_stock_layers", "invariant", "known_layers", "reached_by_gradients", "require", "some", "split_heads",
]  # fmt: skip
