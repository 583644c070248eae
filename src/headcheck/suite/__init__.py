"""All that a file in properties/ needs, and the means to run what it defines."""

from ..binding import Case, NotApplicable, Subject, Unbound, Unit
from ..binding.subject import ATTENTIONS, BLOCKS, MODELS
from .compare import Mismatch, assert_differs, assert_finite, assert_matters, assert_same, require
from .gradients import assert_matches, assert_same_gradients, gradients_of, has_gradients
from .invariant import EVERY_KIND, Invariant, catalogue, check_ids, invariant
from .strategies import cases, draw_cases

__all__ = [
    "ATTENTIONS", "BLOCKS", "EVERY_KIND", "MODELS", "Case", "Invariant", "Mismatch", "NotApplicable", "Subject",
    "Unbound", "Unit", "assert_differs", "assert_finite", "assert_matches", "assert_matters", "assert_same",
    "assert_same_gradients", "cases", "catalogue", "check_ids", "draw_cases", "gradients_of", "has_gradients",
    "invariant", "require",
]  # fmt: skip
