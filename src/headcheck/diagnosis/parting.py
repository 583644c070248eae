"""The learner's tensor and the expected one, at the stage that a verdict blames. Both come from that stage's inputs."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..forms import Layer, Verdict, agree, norm
from ..judge import Judgement
from ..stages import Norm
from ..tracing import Op, numbers


class Parting(NamedTuple):
    what: str
    yours: Tensor
    expected: Tensor


def parting(verdict: Verdict, judged: Judgement) -> Parting | None:
    """None where the stage has many valid results, as a rotation has."""
    layer = next((layer for layer in judged.layers if layer.part is verdict.part), None)
    found = None
    if verdict.stage == "join":
        found = _join(verdict, judged)
    elif isinstance(verdict.part, Norm):
        found = _norm(verdict.part, verdict)
    elif layer is not None and verdict.stage in _OF_ATTENTION:
        found = _OF_ATTENTION[verdict.stage](layer)
    elif layer is not None and verdict.faults and verdict.ops:
        found = _layout(layer, verdict.faults[0], verdict.ops[0])
    differs = found and found.yours.shape == found.expected.shape and not agree(found.yours, found.expected, 1e-4)
    return found if differs else None


def _scores(layer: Layer) -> Parting | None:
    if layer.features & {"bias", "cap", "own scale"}:
        return None
    right = layer.products * layer.core.head_sizes[-1] ** -0.5
    if layer.scale and layer.whole_scale:
        early = layer.whole_scale / layer.scale  # what the queries and keys were multiplied by
        return Parting("scores before any mask", layer.products * layer.scale, right / early)
    scores = layer.core.at(1.0)[0]
    return Parting("scores", scores, right.where(~layer.marked, scores)) if layer.core.direct else None


def _mask(layer: Layer) -> Parting:
    if layer.scale is None or layer.features & {"bias", "cap", "sink"}:
        seen = ~layer.hidden.expand_as(layer.products)
        return Parting("keys that each query sees", seen.long(), layer.allowed.where(layer.real, seen).long())
    return _softmax_of(layer, layer.products * layer.scale, ~layer.allowed)


def _weights(layer: Layer) -> Parting:
    return _softmax_of(layer, layer.core.at(1.0)[0], layer.hidden)


def _softmax_of(layer: Layer, scores: Tensor, hidden: Tensor) -> Parting:
    """Any weights will do in a row of padding, and in one with no key."""
    yours, counts = layer.core.weights, layer.real & (~hidden).any(-1, keepdim=True)
    return Parting("attention weights", yours, scores.masked_fill(hidden, -torch.inf).softmax(-1).where(counts, yours))


_OF_ATTENTION = {"scores": _scores, "mask": _mask, "weights": _weights}


def _layout(layer: Layer, fault: str, op: Op) -> Parting | None:
    """A reshape that stands for a transpose."""
    before, after = numbers(op.inputs[0].data), numbers(op.outputs[0].data)
    batch, heads, length, size = layer.core.query.shape
    if fault == "key-reshaped":
        return Parting("transposed keys", after, before.mT)
    if fault == "split-heads-no-transpose" and before.shape == (batch, length, heads * size):
        return Parting("heads as they are split", after, before.unflatten(-1, (heads, size)).transpose(1, 2))
    if fault == "merge-heads-no-transpose" and layer.core.mixed is not None:
        return Parting("merged heads", after, layer.core.mixed.transpose(1, 2).flatten(2))
    return None


def _norm(part: Norm, verdict: Verdict) -> Parting | None:
    if part.library:
        return None
    centred = "rmsnorm-wrong-statistic" not in verdict.faults and any(op.name == "sub" for op in part.ops)
    expected = norm.Statistics(centred)(numbers(part.source.data))
    return Parting("normalised values before the gain", norm.standardised(part), expected)


def _join(verdict: Verdict, judged: Judgement) -> Parting | None:
    step = next((step for step in judged.wiring.steps if step.part is verdict.part), None)
    if step is None or not any(fault.startswith("residual") for fault in verdict.faults):
        return None
    stream, branch = numbers((step.pre or step.part).source.data), numbers((step.branch or step.part).output.data)
    yours = numbers(verdict.ops[0].outputs[0].data) if verdict.ops else branch
    return Parting("values after the shortcut", yours, stream + branch) if stream.shape == branch.shape else None
