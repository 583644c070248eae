"""Attention written out, with a switch for every known slip. It explains outputs; it never decides a pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .attention import Sight, Style, merge_heads, split_heads
from .positions import Rope


@dataclass(frozen=True, eq=False)
class Slip:
    """One wrong way to do one stage."""

    fault: str
    stage: str
    do: Callable[..., Any]


@dataclass
class Stages:
    products: Tensor  # all but `output` are (batch, heads, queries, keys or head size)
    scores: Tensor
    weights: Tensor
    mixed: Tensor
    output: Tensor


def _triangle(sight: Sight, visible: Tensor, cut: Callable[[Tensor], Tensor]) -> Tensor:
    queries, keys = visible.shape[-2:]
    return replace(sight, causal=False).visible(queries, keys) & cut(torch.ones(queries, keys, dtype=torch.bool))


def _by_other_sample(sight: Sight, visible: Tensor, heads: int, pick: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    batch = len(visible)
    sample, head = torch.arange(batch)[:, None].expand(-1, heads), torch.arange(heads).expand(batch, -1)
    return visible[pick(sample, head) % batch, 0]


def _turned_by_head(group: int, rope: Rope, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """Grouped keys are turned before they are repeated: one by one or, for a negative `group`, as a whole."""
    heads = torch.arange(q.shape[1])
    key_heads = heads // group if group > 0 else heads % -group
    return rope(q.transpose(1, 2)).transpose(1, 2), rope(k.transpose(1, 2), key_heads).transpose(1, 2)


def _without(**change: Any) -> Callable[[Sight, Tensor, int], Tensor]:
    return lambda sight, visible, heads: replace(sight, **change).visible(*visible.shape[-2:])


RIGHT: dict[str, Callable[..., Any]] = {
    "split": split_heads,
    "turn": lambda rope, q, k: (rope(q), rope(k)),
    "turn values": lambda rope, v: v,
    "keys": lambda k: k.transpose(-2, -1),
    "scale": lambda size, heads, width: size**-0.5,
    "pattern": lambda sight, visible, heads: visible,
    "fill": lambda scores, visible: scores.masked_fill(~visible, -torch.inf),
    "softmax": lambda scores: scores.softmax(-1),
    "merge": merge_heads,
}

SLIPS = [
    Slip("split-heads-no-transpose", "split", lambda x, heads: x.reshape(len(x), heads, x.shape[1], -1)),
    Slip("key-reshaped", "keys", lambda k: k.reshape(*k.shape[:2], k.shape[3], k.shape[2])),
    Slip("key-reshaped", "keys", lambda k: merge_heads(k).reshape(*k.shape[:2], k.shape[3], k.shape[2])),
    Slip("scale-missing", "scale", lambda size, heads, width: 1.0),
    Slip("scale-by-model-width", "scale", lambda size, heads, width: width**-0.5),
    Slip("scale-by-head-count", "scale", lambda size, heads, width: heads**-0.5),
    Slip("scale-no-sqrt", "scale", lambda size, heads, width: 1 / size),
    Slip("scale-inverted", "scale", lambda size, heads, width: size**0.5),
    Slip("scale-after-softmax", "scale", lambda size, heads, width: 1.0),
    Slip("mask-fill-near-zero", "fill", lambda scores, visible: scores * visible),
    Slip("mask-binary-added", "fill", lambda scores, visible: scores + visible),
    Slip("mask-binary-added", "fill", lambda scores, visible: scores + ~visible),
    Slip("mask-after-softmax", "fill", lambda scores, visible: scores),
    Slip("softmax-wrong-axis", "softmax", lambda scores: scores.softmax(2)),
    Slip("softmax-wrong-axis", "softmax", lambda scores: scores.clamp(min=-1e30).softmax(2)),  # with a finite fill
    Slip("softmax-wrong-axis", "softmax", lambda scores: scores.softmax(1)),
    Slip("softmax-wrong-axis", "softmax", lambda scores: scores.softmax(0)),
    Slip("softmax-missing", "softmax", lambda scores: scores),
    Slip("merge-heads-no-transpose", "merge", lambda x: x.reshape(len(x), x.shape[2], -1)),
    Slip("merge-heads-no-transpose", "merge", lambda x: x.reshape(x.shape[2], len(x), -1).transpose(0, 1)),
]
CAUSAL_SLIPS = [
    Slip("weights-transposed", "softmax", lambda scores: scores.softmax(-1).mT),
    Slip("causal-dropped", "pattern", _without(causal=False)),
    Slip("causal-inverted", "pattern", lambda sight, visible, _: _triangle(sight, visible, lambda m: m.triu())),
    Slip("causal-negated", "pattern", lambda sight, visible, _: _triangle(sight, visible, lambda m: m.triu(1))),
    Slip("causal-leaks-next", "pattern", lambda sight, visible, _: _triangle(sight, visible, lambda m: m.tril(1))),
    Slip("causal-excludes-self", "pattern", lambda sight, visible, _: _triangle(sight, visible, lambda m: m.tril(-1))),
]
MASK_SLIPS = [
    Slip("mask-dropped", "pattern", _without(mask=None)),
    Slip("mask-wrong-sample", "pattern", lambda *given: _by_other_sample(*given, lambda sample, head: head)),  # type: ignore[call-arg]
    Slip("mask-wrong-sample", "pattern", lambda *given: _by_other_sample(*given, lambda b, h: b * h.shape[1] + h)),  # type: ignore[call-arg]
    Slip("mask-wrong-sample", "pattern", lambda *given: _by_other_sample(*given, lambda b, h: h * len(b) + b)),  # type: ignore[call-arg]
    Slip("mask-wrong-sample", "pattern", lambda *given: _by_other_sample(*given, lambda sample, head: 0 * head)),  # type: ignore[call-arg]
]
BOTH_MASKS_SLIP = Slip("mask-ignored", "pattern", _without(causal=False, mask=None))
WINDOW_SLIP = Slip("window-ignored", "pattern", _without())
ROPE_SLIPS = [
    Slip("rope-one-sided", "turn", lambda rope, q, k: (rope(q), k)),
    Slip("rope-one-sided", "turn", lambda rope, q, k: (q, rope(k))),
    Slip("rope-pairing-mixed", "turn", lambda rope, *both: tuple(map(replace(rope, mismatched=True), both))),
    *(Slip("rope-wrong-axis", "turn", partial(_turned_by_head, group)) for group in (1, 2, -2, 3, -1)),
    Slip("rope-on-values", "turn values", lambda rope, v: rope(v)),
    Slip("rope-on-values", "turn values", lambda rope, v: replace(rope, mismatched=True)(v)),
]


def attend(
    operands: tuple[Tensor, Tensor, Tensor], heads: int, width: int, sight: Sight, style: Style, slips: tuple[Slip, ...]
) -> Stages:
    """`operands` are the projected queries, keys and values, each (batch, length, heads * size)."""
    do = RIGHT | {slip.stage: slip.do for slip in slips}
    faults = {slip.fault for slip in slips}
    q, k, v = (do["split"](operand, heads) for operand in operands)
    if style.rope is not None:
        (q, k), v = do["turn"](style.rope, q, k), do["turn values"](style.rope, v)
    products = q @ do["keys"](k)
    scores = products * do["scale"](q.shape[-1], heads, width)
    visible = do["pattern"](sight, sight.visible(q.shape[-2], k.shape[-2], style.window), heads)
    weights = do["softmax"](do["fill"](scores, visible))
    if "mask-after-softmax" in faults:
        weights = weights * visible
    if "scale-after-softmax" in faults:
        weights = weights * q.shape[-1] ** -0.5
    mixed = weights @ v
    return Stages(products, scores, weights, mixed, do["merge"](mixed))
