"""Mask: the measured pattern of who sees whom is the one that was asked for, in a window of any size or none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..stages.ops import EXPONENTIALS, constants, number
from ..tracing import Op, ancestors
from .heads import Sight
from .layer import Layer
from .verdict import Verdict, broken, lawful, show, slip

HIDDEN = -100.0  # a score this low is meant to hide its key
FAINT = -20.0  # and one this low does, in effect
Pattern = Callable[[Sight, int, int, int], Tensor]  # from what was asked, and the numbers of heads, queries and keys


def _triangle(cut: Callable[[Tensor], Tensor]) -> Pattern:
    return lambda sight, _, *shape: (
        replace(sight, causal=False).visible(*shape) & cut(torch.ones(shape, dtype=torch.bool))
    )


def _without(**change: bool | None) -> Pattern:
    return lambda sight, _, *shape: replace(sight, **change).visible(*shape)  # type: ignore[arg-type]


def _on_queries_too(pattern: Pattern) -> Pattern:
    def both(sight: Sight, heads: int, queries: int, keys: int) -> Tensor:
        seen = pattern(sight, heads, queries, keys)
        return seen & seen.mT if seen.shape[-2] == keys else seen

    return both


def _of_sample(pick: Callable[[Tensor, Tensor], Tensor]) -> Pattern:
    def pattern(sight: Sight, heads: int, queries: int, keys: int) -> Tensor:
        visible = sight.visible(queries, keys)
        sample, head = torch.meshgrid(torch.arange(len(visible)), torch.arange(heads), indexing="ij")
        return visible[pick(sample, head) % len(visible), 0]

    return pattern


# The ids that end in "dropped" or "negated" are told apart, and given their public ids, over several runs.
CAUSAL_SLIPS: list[tuple[str, Pattern]] = [
    ("causal-dropped", _without(causal=False)),
    ("causal-inverted", _triangle(torch.triu)),
    ("causal-negated", _triangle(lambda ones: ones.triu(1))),
    ("causal-leaks-next", _triangle(lambda ones: ones.tril(1))),
    ("causal-excludes-self", _triangle(lambda ones: ones.tril(-1))),
]
MASK_SLIPS: list[tuple[str, Pattern]] = [
    ("mask-dropped", _without(mask=None)),
    ("mask-wrong-sample", _of_sample(lambda sample, head: head)),
    ("mask-wrong-sample", _of_sample(lambda sample, head: sample * head.shape[1] + head)),
    ("mask-wrong-sample", _of_sample(lambda sample, head: head * len(sample) + sample)),
    ("mask-wrong-sample", _of_sample(lambda sample, head: 0 * head)),
    ("mask-wrong-sample", _on_queries_too(_of_sample(lambda sample, head: head))),
]


def measure(layer: Layer) -> list[Verdict]:
    """Note which keys are hidden, and which the code tries to hide. The verdicts are on how it tries."""
    (flat, even), (scores, weights) = layer.core.at(0.0), layer.core.at(1.0)
    asked = torch.ones_like(layer.real) if layer.sight is None else layer.sight.visible(*flat.shape[2:])
    layer.hidden = (flat < HIDDEN) | flat.isnan() | ((flat <= FAINT) & ~asked)
    if layer.softmax is not None:
        layer.hidden = layer.hidden | ((even == 0) & (weights == 0))
    layer.marked = layer.hidden
    deaf = (scores == flat) & ~layer.hidden & (layer.products != 0) if layer.core.direct else torch.zeros_like(asked)
    deaf = deaf & (layer.core.at(-1e4)[0] == flat) if deaf.any() else deaf
    capped = _cap_after_mask(layer)
    if capped is not None and (layer.hidden | deaf).any():
        layer.marked = layer.hidden | deaf
        return [slip("mask", "softcap-after-mask", f"A hidden key's score is {show(flat[layer.marked][0])}.", capped)]
    if deaf.any() and _masking(layer):
        layer.marked, fill = layer.hidden | deaf, flat[deaf]
        layer.hidden = layer.hidden | (deaf & (flat <= FAINT))
        evidence = f"A hidden key's score is {show(fill.max())}."
        if fill.abs().max() <= 1 or not constants(_masking(layer)[-1])[0].is_mask:
            return [slip("mask", "mask-fill-near-zero", evidence, _masking(layer)[-1])]
        too_high = broken("mask", f"{evidence} That is too high to hide it.", _masking(layer)[-1])
        return [too_high] if fill.max() > FAINT else []
    fills = {} if layer.core.direct else written_fills(layer)
    for op, fill_value in fills.items():  # attention in tiles never holds its scores whole
        if abs(fill_value) <= 1 and (~asked & ~layer.hidden & layer.real).any():
            layer.marked = layer.hidden | ~asked
            return [slip("mask", "mask-fill-near-zero", f"A hidden key's score is {show(fill_value)}.", op)]
    return list(_added(layer, flat))


def written_fills(layer: Layer) -> dict[Op, float]:
    """The steps that write one number over some scores, before these become weights."""
    end = next((op.index for op in layer.steps if op.name in EXPONENTIALS), 0)
    steps = [op for op in _masking(layer) if op.name in ("masked_fill", "where") and op.index < end]
    return {op: fill for op in steps for fill in map(number, op.args[1:]) if fill is not None}


def _masking(layer: Layer) -> list[Op]:
    return [op for op in layer.steps if constants(op)]


def _cap_after_mask(layer: Layer) -> Op | None:
    hiding = [op for op in _masking(layer) if op.name != "add" or (constants(op)[0].data < HIDDEN).any()]
    end = layer.softmax.index if layer.softmax else 0
    return next((op for op in layer.steps if op.name == "tanh" and hiding and hiding[0].index < op.index < end), None)


def _added(layer: Layer, flat: Tensor) -> Iterator[Verdict]:
    """Scores that differ by one small number between the keys to see and those to hide."""
    sight = layer.sight
    for one in [sight, replace(sight, mask=None), replace(sight, causal=False)] if sight else []:
        wanted, free = one.visible(*flat.shape[2:]).expand_as(flat), ~layer.hidden & layer.real
        if not (free & ~wanted).any() or not (free & wanted).any():
            continue
        gaps = flat - flat.masked_fill(~(free & wanted), -torch.inf).amax(-1, keepdim=True)
        shown, dimmed = gaps[free & wanted], gaps[free & ~wanted]
        gap = float(dimmed[0])
        if abs(gap) > 1e-3 and shown.abs().max() < 1e-4 and (dimmed - gap).abs().max() < 1e-4:
            layer.marked = layer.hidden | ~wanted
            evidence, op = (
                f"A hidden key's score differs from a visible one's by {show(gap)}.",
                next(iter(_masking(layer)), None),
            )
            binary = min(abs(abs(gap) - size) for size in (1.0, layer.core.query.shape[-1] ** -0.5)) < 1e-3
            yield slip("mask", "mask-binary-added", evidence, op) if binary else broken("mask", evidence, op)
            return


def judge(layer: Layer) -> Iterator[Verdict]:
    sight, seen = layer.sight, ~layer.marked.expand_as(layer.products)
    if sight is None:
        return
    shape = layer.products.shape[2:]
    distance = torch.arange(shape[0])[:, None] - torch.arange(shape[1])
    reach = distance.expand_as(seen)[seen & layer.real]
    back, ahead = (int(reach.max()), int(-reach.min())) if len(reach) else (shape[0], shape[1])
    # A window counts only if it shows more than the token itself, and in an encoder both sides.
    near = (distance <= (back if back > 0 else shape[0])) & (
        -distance <= (ahead if ahead > 0 and not sight.causal else shape[1])
    )
    near = near | (layer.role == "cross")

    def matches(pattern: Tensor) -> bool:
        return bool((((pattern & near) == seen) | ~layer.real).all())

    asked = sight.visible(*shape)
    if matches(asked):
        if (asked & ~near & layer.real).any():
            layer.window = max(back, ahead) + 1
            layer.features.add("window")
        return
    wrong = ((asked != seen) & layer.real).nonzero()[0].tolist()
    evidence = f"Token {wrong[2]} {'sees' if seen[tuple(wrong)] else 'does not see'} token {wrong[3]}, counting from 0."
    rows = [*CAUSAL_SLIPS * sight.causal, *MASK_SLIPS * (sight.mask is not None), *_other_slips(layer, sight)]
    faults = [fault for fault, pattern in rows if matches(pattern(sight, layer.core.heads, *shape))]
    if "mask-dropped" in faults and not (seen | layer.real).any(-1).all():
        faults = ["padding-mask-on-queries"]
    op = next(iter(_masking(layer)), layer.softmax)
    if faults:
        yield slip("mask", dict.fromkeys(faults), evidence, op)
    elif (seen & ~asked & layer.real).any():
        yield broken("mask", f"A key that should be hidden is not. {evidence}", op)
    elif makers := _own_pattern(layer):
        layer.features.add("pattern")
        yield lawful("mask", "It hides keys by a pattern of its own", makers)
    else:
        yield broken("mask", f"A key that should be visible is hidden. {evidence}", op)


def _other_slips(layer: Layer, sight: Sight) -> Iterator[tuple[str, Pattern]]:
    if sight.causal and sight.mask is not None:
        yield "mask-ignored", _without(causal=False, mask=None)
    if layer.role == "cross" or layer.frame.kind == "cross":
        yield "cross-attn-wrong-mask", _triangle(torch.tril)
        target = layer.frame.sights["self"]
        if target.mask is not None and target.mask.shape[-1] == layer.products.shape[-1]:
            yield "cross-attn-wrong-mask", lambda _, __, *shape: target.visible(*shape)
            yield "cross-attn-wrong-mask", lambda own, _, *shape: target.visible(*shape) & own.visible(*shape)
        if target.causal:
            yield "cross-attn-wrong-mask", lambda _, __, *shape: Sight(causal=True).visible(*shape)


def _own_pattern(layer: Layer) -> list[Op]:
    """The steps that hide keys by the input's own numbers, or by a setting such as a stride."""
    applying = _masking(layer) or layer.steps
    makers = ancestors(table for op in applying for table in constants(op))
    first = layer.part.ops[0].index if layer.part else 0
    by_input = [op for op in makers if op.index >= first and any(v.is_real for v in op.live_inputs)]
    by_setting = [op for op in (*makers, *applying) if layer.frame.settings(op)]
    sparse = [op for op in layer.steps if op.name in ("topk", "scatter", "relu", "clamp")]
    return by_input or by_setting or sparse or applying * (layer.frame.kind == "vision")
