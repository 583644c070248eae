"""The rules of a training loop. Each is a function of the record, and its docstring is the rule in plain words.

A rule returns the `Slip` that breaks it, or `Unseen` if the run gave it nothing to judge, or None if it holds.
"""

from . import gradients, modes, rates, targets, weights
from .calls import never_steps
from .verdict import Rule, Slip, Unseen

RULES: tuple[Rule, ...] = (
    weights.weights_are_updated,
    weights.every_weight_is_updated,
    weights.optimiser_keeps_its_state,
    gradients.gradients_are_cleared,
    gradients.every_gradient_is_used,
    gradients.clipping_comes_before_the_step,
    targets.targets_are_the_next_tokens,
    targets.loss_takes_logits,
    targets.loss_is_finite,
    targets.padding_does_not_count,
    rates.schedule_reaches_the_optimiser,
    modes.trains_with_dropout,
    modes.evaluates_without_dropout,
)

__all__ = ["RULES", "Rule", "Slip", "Unseen", "never_steps"]
