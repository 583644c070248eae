"""Code that runs, in a design for which the oracle has no formula. It can still be judged from outside."""

from __future__ import annotations

from ..anatomy.ops import TRIANGLES
from . import names
from .errors import Crash, Hollow, Unbound
from .subject import Limits, Subject
from .syntax import methods


def judge_from_outside(subject: Subject, reason: Unbound) -> None:
    """Keep it to the sizes at which it is known to run, and call it causal only where it says so itself."""
    probe, definition = subject.probe, subject.definition
    subject.no_formula = reason
    subject.limits = Limits(probe.heads, probe.head_size, probe.layers, probe.length, subject.limits.vocabulary)
    subject.masks = subject.masks if subject.needs_masks else []
    named = names.matches(names.NEXT_TOKEN_MODELS if subject.kind == "gpt" else names.CAUSAL_PARTS, definition.name)
    cuts = subject.recipe.outline.vocabulary(definition) & {*TRIANGLES, "is_causal", names.CAUSAL_MASK_MAKER}
    switched = subject.signature.having("mask", "causal") or subject.varies("causal")
    meant = (named or "generate" in methods(definition.node)) and cuts and not switched
    subject.causal, subject.causal_by_mask = "never", False
    if meant and _has_an_output_for_each_token(subject):
        subject.causal = "always"


def _has_an_output_for_each_token(subject: Subject) -> bool:
    try:
        unit = subject.try_out(subject.probe)
        return unit(unit.input()).shape[:-1] == unit.input().x.shape[:2]
    except (Crash, Hollow, Unbound):
        return False
