"""Builds a subject at the size that an experiment wants, with the code's own switches set."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..harness import Case, Harness, Inputs, NotApplicable, Unit
from ..harness.building.recipe import Recipe
from ..harness.building.supply import parameters
from ..harness.text import names
from .peeking import attention_weights

# What the switch for each feature may be called, after any "use" or "no".
SWITCHES = {
    "scaling": "scal(e|ed|ing)(attn|attention|scores?)?(weights)?",
    "shortcuts": "(residual|shortcut|skip)s?(conn|connections?)?",
    "positions": "(pos|position|positional)s?(emb|embed|embeddings?|enc|encodings?)?",
}
ON, OFF = "(use|with|add|apply|enable|do|has)?", "(no|without|disable)"
SIZES = {"heads": "number of heads", "head_size": "width", "layers": "number of blocks", "length": "context"}


class Lacks(NotApplicable):
    """The code has no switch or size that is needed. The message reads on from the code's name: "has no ..."."""


def switches(subject: Harness, feature: str, on: bool) -> dict[str, bool]:
    """The settings that turn a feature on or off, among the arguments and config fields that differ from them."""
    own = dict(subject.recipe.supplier.switches) if subject.recipe.supplier else {}
    called = parameters(subject.build(subject.probe).instance.function)
    own |= {name: p.default for name, p in called.items() if isinstance(p.default, bool)}
    polarities = {ON + SWITCHES[feature]: on, OFF + SWITCHES[feature]: not on}
    wanted = {name: value for pattern, value in polarities.items() for name in own if names.matches(pattern, name)}
    return {name: value for name, value in wanted.items() if value != own[name]}


def switched_off(subject: Harness, feature: str) -> dict[str, bool]:
    if found := switches(subject, feature, on=False):
        return found
    raise Lacks(f"has no switch for {feature}")


def build(
    subject: Harness,
    case: Case,
    exactly: Collection[str] = tuple(SIZES),
    flips: dict[str, bool] | None = None,
    flavour: str = "fresh",
    device: str = "cpu",
    **values: Any,
) -> Unit:
    """A unit that shares nothing with the checks, so it may be trained or overwritten. It has no dropout.

    `exactly` are the sizes that must be the case's, and `values` are further sizes, by role.
    """
    require_sizes(subject, case, exactly)
    fitted = subject.fit(case)
    usual = {"dropout": 0.0, "kv_heads": fitted.heads, "hidden": 4 * fitted.width, "ratio": 4, "window": 2**12}
    old = subject.recipe
    recipe = replace(old, values=usual | values, flips=flips or {}, most=sys.maxsize, device=device, _builds={})
    if subject.weightless and not subject.definition.is_class and not subject.signature.having("parent"):
        alone = replace(recipe, definition=subject.definition, factory=None)  # no need to build the model round it
        subject, recipe = subject.but(root=None), alone
    unit = Unit(_copied(subject, recipe), fitted, flavour)
    called = parameters(unit.instance.function)
    unit.instance.given |= {name: value for name, value in recipe.flips.items() if name in called}
    return unit


def _copied(subject: Harness, recipe: Recipe) -> Harness:
    root = subject.root and _copied(subject.root, recipe)
    vocabulary = min(subject.limits.vocabulary, recipe.values.get("vocabulary", sys.maxsize))
    limits = replace(subject.limits, vocabulary=vocabulary)
    return subject.but(recipe=recipe, root=root, limits=limits)


def require_sizes(subject: Harness, case: Case, sizes: Collection[str] = tuple(SIZES)) -> None:
    fitted = subject.fit(case)
    for size in sizes:
        if getattr(fitted, size) != getattr(case, size):
            raise Lacks(f"has a fixed {SIZES[size]}")


def require_mask(subject: Harness, causal: bool) -> None:
    if subject.causal not in ("switch", "always" if causal else "never"):
        raise Lacks("has no causal mask" if causal else "has no switch for its causal mask")


def given(unit: Unit, x: Tensor, keys: Tensor | None = None, values: Tensor | None = None) -> Inputs:
    """Inputs of our own choosing, with any mask that the code needs."""
    paired = keys is not None
    options = {"tile": x.shape[1]} if unit.subject.signature.having("tile") else {}
    inputs = Inputs(x, keys, values, direct=paired, aligned=paired, causal=unit.case.causal, options=options)
    return unit.masked(inputs, [])


def batches(unit: Unit, *streams: Tensor) -> list[Inputs]:
    """One call's inputs or, for code that takes no batch, one call's for each sample."""
    size = len(streams[0]) if unit.subject.is_batched else 1
    return [given(unit, *some) for some in zip(*(stream.split(size) for stream in streams), strict=True)]


def output_for(unit: Unit, *streams: Tensor) -> Tensor:
    return torch.cat([unit.afresh(inputs, torch.is_grad_enabled()) for inputs in batches(unit, *streams)])


def looks(unit: Unit, *streams: Tensor) -> Tensor:  # -> (batch, queries, keys)
    """The first head's attention weights."""
    return torch.cat([attention_weights(unit, inputs)[:, 0] for inputs in batches(unit, *streams)]).detach()
