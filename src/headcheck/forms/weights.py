"""Weights: a softmax over the keys, with or without a sink."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..stages.ops import EXPONENTIALS
from .layer import Layer
from .scores import KNOWN, late_factor
from .tolerance import agree
from .verdict import Verdict, broken, difference, lawful, new_in, slip

# The weights, from the scores as softmax gets them and from the keys that end with no weight.
SLIPS: list[tuple[str, Callable[[Tensor, Tensor], Tensor]]] = [
    ("mask-after-softmax", lambda scores, hidden: scores.softmax(-1) * ~hidden),
    ("softmax-wrong-axis", lambda scores, hidden: scores.softmax(2)),
    ("softmax-wrong-axis", lambda scores, hidden: scores.softmax(1)),
    ("softmax-wrong-axis", lambda scores, hidden: scores.softmax(0)),
    ("softmax-wrong-axis", lambda scores, hidden: scores.flatten(0, 1).softmax(0).view_as(scores)),
    ("softmax-wrong-axis", lambda scores, hidden: scores.softmax(2) * ~hidden),
]


def judge(layer: Layer) -> Iterator[Verdict]:
    scores, weights = layer.core.at(1.0)
    counts = layer.real & (~layer.hidden).any(-1, keepdim=True)  # code fills a row with no key in many ways
    right = scores.masked_fill(layer.hidden, -torch.inf).softmax(-1)

    def matches(expected: Tensor) -> bool:
        compared = counts & expected.isfinite()
        return bool(compared.any()) and agree(weights[compared], expected[compared], layer.frame.tolerance)

    if not counts.any() or (matches(right) and (layer.softmax or not layer.core.direct)):
        return
    start = layer.softmax.index if layer.softmax else 0
    steps = [op for op in layer.steps if op.index >= start]
    new = new_in(steps, KNOWN) or layer.strangers(steps)
    evidence, late = difference(weights[counts], right[counts]), late_factor(layer)
    if layer.softmax is None and layer.core.direct:
        yield from _without_softmax(layer, new, evidence)
    elif faults := [fault for fault, wrong in SLIPS if layer.core.direct and matches(wrong(scores, layer.hidden))]:
        yield slip("weights", dict.fromkeys(faults), evidence)
    elif math.isclose(late, layer.core.head_sizes[0] ** -0.5, rel_tol=1e-3) and matches(right * late):
        yield slip("weights", "scale-after-softmax", evidence)
    elif layer.core.direct and matches(right * _share_of_keys(layer, counts)):
        layer.features.add("sink")
    elif new:
        yield lawful("weights", "Its weights are made by steps of their own", new)
    else:
        last = next((op for op in reversed(steps) if op.name in EXPONENTIALS), layer.softmax)
        yield broken("weights", f"These weights are not the softmax of the scores. {evidence}", last)


def _without_softmax(layer: Layer, new: list, evidence: str) -> Iterator[Verdict]:  # type: ignore[type-arg]
    """Linear attention makes up for it with a map on its queries and keys."""
    mapped = [op for role in ("query", "key") for op in new_in(layer.making(role), KNOWN)]
    divided = [
        op
        for op in (*layer.steps, *(layer.part.paths["merge"] if layer.part else []))
        if op.name == "div" and len(op.live_inputs) > 1
    ]
    if new or mapped or (divided and any(op.name in ("pow", "square", "abs") for op in layer.steps)):
        yield lawful("weights", "It weights its values with no softmax", new or mapped or divided)
    else:
        yield slip("weights", "softmax-missing", evidence)


def _share_of_keys(layer: Layer, counts: Tensor) -> Tensor:
    """A sink is one more score for each head, which takes a share of every row. It is read where all scores are 0."""

    def total(times: float) -> Tensor:
        return layer.core.at(times)[0].masked_fill(layer.hidden, -torch.inf).logsumexp(-1, keepdim=True)

    share = layer.core.at(0.0)[1].sum(-1, keepdim=True)
    sinks = (total(0.0) + ((1 - share) / share).log()).masked_fill(~counts[..., :1], torch.nan)
    return (total(1.0) - sinks.transpose(0, 1).flatten(1).nanmedian(1).values[:, None, None]).sigmoid()
