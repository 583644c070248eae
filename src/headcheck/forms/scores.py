"""Scores: a constant times the products of queries and keys, perhaps with a soft cap, or a bias by distance."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from ..stages.ops import ARITHMETIC, CONTRACTIONS, EXPONENTIALS, LAYOUT, LENGTHS, LOOKUPS, MAXIMA, factor, is_gain
from ..tracing import Op, Replay, Trace, Value, ancestors, tensor
from .layer import Layer
from .operands import new_steps
from .turn import turning
from .verdict import Verdict, broken, lawful, new_in, show, slip

KNOWN = LAYOUT | ARITHMETIC | CONTRACTIONS | EXPONENTIALS | MAXIMA | {"masked_fill", "where", "sum", "mean", "sdpa"}
# What the products are multiplied by, from the head size, the number of heads and the width.
SLIPS: dict[str, Callable[[int, int, int], float]] = {
    "scale-missing": lambda size, heads, width: 1.0,
    "scale-by-model-width": lambda size, heads, width: width**-0.5,
    "scale-by-head-count": lambda size, heads, width: heads**-0.5,
    "scale-no-sqrt": lambda size, heads, width: 1 / size,
    "scale-inverted": lambda size, heads, width: size**0.5,
}


def judge(layer: Layer) -> Iterator[Verdict]:
    flat, scores = layer.core.at(0.0)[0], layer.core.at(1.0)[0]
    free = ~layer.marked & layer.real & flat.isfinite() & (scores.isfinite() | layer.core.direct)
    free = free if layer.core.direct else free & (scores > -60)
    yield from _bias(layer, flat, free)
    products, grown = _centred(layer.products, free), _uncapped(layer, scores - flat, flat, free)
    if not products.any():  # no query has two keys to choose between
        return
    scale = float((products * grown).sum() / products.square().sum())
    slack = layer.frame.tolerance * max(1.0, float(scores[free].abs().max()))
    if (grown - scale * products).abs().max() <= 2 * slack:
        layer.scale = scale
        yield from _scale(layer, scale, 2 * slack / float(products.abs().max()))
    elif new := _new(layer):
        yield lawful("scores", "Its scores are made by steps of their own", new)
    else:
        message = "These scores are not a constant times the products of the queries and keys."
        yield broken("scores", message, next(iter(scaling_steps(layer) or layer.steps), None))


def _new(layer: Layer) -> list[Op]:
    steps = [
        op for op in layer.steps if layer.softmax is None or op.index <= layer.softmax.index or not layer.core.direct
    ]
    unseen = [] if layer.core.views else [op for role in ("query", "key") for op in layer.making(role)]
    return (
        new_in(steps, KNOWN)
        or turning(unseen)
        or new_in(unseen, LAYOUT | {"mul", "div", "pad"})
        or layer.strangers(steps)
        or [op for op in steps if _weighs_by_table(op)]
    )


def _weighs_by_table(op: Op) -> bool:
    tables = [value for value in op.inputs if not value.live and value.is_real and value.size > 1]
    return op.name in ("mul", "div") and any(len(tensor(table.data).unique()) > 2 for table in tables)


def _centred(table: Tensor, free: Tensor) -> Tensor:
    """A number that is added to a whole row changes no weight."""
    table = table.masked_fill(~free, 0.0)
    return (table - table.sum(-1, keepdim=True) / free.sum(-1, keepdim=True).clamp(min=1)).masked_fill(~free, 0.0)


def _uncapped(layer: Layer, grown: Tensor, flat: Tensor, free: Tensor) -> Tensor:
    """Huge scores show the cap, and then `atanh` undoes it."""
    if layer.core.direct and free.any() and any(op.name == "tanh" for op in layer.steps):
        cap = float((layer.core.at(1e9)[0] - flat)[free].abs().max())
        layer.features.add("cap")
        grown = cap * (grown / cap).atanh() if cap else grown
    return _centred(grown, free)


def _scale(layer: Layer, measured: float, error: float) -> Iterator[Verdict]:
    early = math.prod(_early_factor(layer, role) for role in ("query", "key"))
    scale, sizes = measured * early, layer.core.head_sizes
    layer.whole_scale = scale

    def is_(number: float) -> bool:
        return abs(scale - number) <= abs(early) * error + 1e-4 * number

    if any(is_(size**-0.5) for size in sizes) or (layer.frame.relative and is_(1.0)):
        return
    size, heads = sizes[-1], layer.frame.heads
    widths = {layer.frame.width, layer.core.heads * size}
    shapes = [(size, count, width) for count in {heads, layer.core.heads} - {1} or {1} for width in widths]
    faults = [fault for fault, wrong in SLIPS.items() if any(is_(wrong(*shape)) for shape in shapes)]
    steps = scaling_steps(layer)
    evidence = f"Your scores are {show(scale)} times the products, and should be {show(size**-0.5)} times."
    # A number after a norm sets the length of the queries and keys. The usual scale must still follow.
    lengthened = layer.norms_on("query") and layer.norms_on("key") and is_(early * size**-0.5) and not faults
    if lengthened or _is_chosen(layer, steps, scale, size, bool(faults)):
        layer.features.add("own scale")
    elif (new := _own_scales(layer)) and (not faults or is_(1.0)):
        yield lawful("scores", "It scales its scores in a way of its own", new)
    elif is_(1.0) and math.isclose(late_factor(layer), size**-0.5, rel_tol=1e-3):
        yield slip("scores", "scale-after-softmax", evidence)
    elif faults:
        yield slip("scores", faults, evidence, next(reversed(steps), None))
    elif added := [op for op in layer.strangers(layer.steps) if op.name == "add" and len(op.live_inputs) > 1]:
        # With only two keys, any further term that grows with the query looks like another scale.
        yield lawful("scores", "Its scores are made by steps of their own", added)
    else:
        yield broken(
            "scores",
            f"The scale is not 1 over the root of the head size. {evidence}",
            next(reversed(steps or layer.steps[:1]), None),
        )


def scaling_steps(layer: Layer) -> list[Op]:
    """The steps that multiply by a number on the way to the softmax. The two of a soft cap cancel."""
    end = layer.softmax.index if layer.softmax and layer.core.direct else math.inf
    steps = [*layer.making("query"), *layer.making("key"), *(op for op in layer.steps if op.index <= end)]
    found = [op for op in steps if (factor(op) is not None and op.name != "neg") or op.name == "floor_divide"]
    for cap in (op for op in layer.steps if op.name == "tanh"):
        after = next((op for op in found if op.index > cap.index), None)
        undone = [op for op in found if after and math.isclose((factor(op) or 0) * (factor(after) or 0), 1)]
        found = [op for op in found if op is not after and op not in undone[-1:]]
    return found + [op for op in layer.steps if {"scale", "alpha"} & {n for n, v in op.kwargs.items() if v is not None}]


def _early_factor(layer: Layer, role: str) -> float:
    """What a role's operands were multiplied by as a whole: doubling that step's result doubles them."""
    view, steps = layer.core.views.get(role), layer.making(role)
    if view is None:
        return 1.0
    steps += [op for op in ancestors(v for op in steps for v in op.inputs if v.learned) if op.outputs[0].learned]
    groups: dict[tuple[object, float], list[Value]] = {}
    for op in steps:
        if (times := factor(op)) and op.name != "neg":
            groups.setdefault((op.spot, times), []).append(op.outputs[0])
    total, before = 1.0, view.read()
    for (_, times), values in groups.items():
        after = Replay(values, view.values)(*(2 * value.data for value in values))
        if torch.allclose(view.read(dict(zip(view.values, after, strict=True))), 2 * before, rtol=2e-2):
            total *= times
    return total


def late_factor(layer: Layer) -> float:
    """What the weights, or the mixed values, are multiplied by."""
    if layer.part is None or layer.softmax is None:
        return 1.0
    site = layer.part.sites[0]
    steps = [op for op in (*site.between, *layer.part.paths["merge"]) if op.index > layer.softmax.index]
    return math.prod({op.spot: factor(op) or 1.0 for op in steps if factor(op)}.values())


def _is_chosen(layer: Layer, steps: list[Op], scale: float, size: int, is_slip: bool) -> bool:
    """A number from a named setting is its author's choice. A setting of 1 beside a slip excuses nothing."""
    normed = bool(layer.norms_on("query") or layer.norms_on("key"))
    for setting in (setting for op in steps for setting in layer.frame.factors(op)):
        if setting.value == 1:
            if math.isclose(scale, 1, rel_tol=1e-3) and (normed or (setting.configured and "temp" not in setting.name)):
                return True
        elif not is_slip or setting.explains(scale, (1.0, size**-0.5, 1 / size)):
            return True
    return False


def _own_scales(layer: Layer) -> list[Op]:
    """Steps that may hold the scale themselves: a learned gain, vectors of length 1, or something unknown."""
    found = [op for op in _new(layer) if op.name in ("mul", "div")]
    for role in ("query", "key") if layer.part else ():
        found += [op for op in layer.making(role) if is_gain(op)] + new_steps(layer, role)
        found += [op for norm in layer.norms_on(role) for op in norm.ops if op.name in LENGTHS | {"sum"}]
    return found


def _bias(layer: Layer, flat: Tensor, free: Tensor) -> Iterator[Verdict]:
    """From one key to the next, a bias changes by a number that depends on the distance alone."""
    free = free & layer.allowed
    known = free[..., 1:] & free[..., :-1]
    steps = (flat[..., 1:] - flat[..., :-1]).masked_fill(~known, 0.0)
    slack = layer.frame.tolerance * max(1.0, float(flat[free].abs().max())) if free.any() else 0.0
    if not known.any() or steps.abs().max() <= slack:
        return
    layer.features.add("bias")
    adding = [op for op in layer.steps if any(not v.is_mask and v.size > 1 and not v.live for v in op.inputs)]
    tables = [value for op in adding for value in op.inputs if not value.live]
    alike = (steps[..., 1:, 1:] - steps[..., :-1, :-1]).abs() * (known[..., 1:, 1:] & known[..., :-1, :-1])
    if by_input := [op for op in layer.strangers(layer.steps) if op not in adding or len(op.live_inputs) > 3]:
        yield lawful("scores", "Its scores get a bias that depends on the input", by_input)
    elif alike.numel() and alike.max() > 2 * slack:
        lookup = next(filter(_looks_up_distances, ancestors(tables)), None)
        if lookup is None:
            yield lawful("scores", "Its scores get a bias that is not by distance", adding)
        else:
            moved = [op for op in ancestors(tables) if op.index > lookup.index and op.outputs[0].learned]
            yield broken(
                "scores",
                "The bias is looked up by distance, and does not reach the scores by distance.",
                (moved or adding)[0],
            )
    elif not (layer.frame.relative or any(value.learned for value in tables)) and _favours_far_keys(steps, slack):
        yield slip(
            "scores",
            "distance-bias-inverted",
            "A far key gets a higher score than a near one.",
            next(iter(adding), None),
        )


def _favours_far_keys(steps: Tensor, slack: float) -> bool:
    """By one slope for each head. A learned bias that is handed in may rise over a few keys by chance."""
    past = torch.ones(steps.shape[-2:], dtype=torch.bool).tril(-1)

    def rises_evenly(side: Tensor) -> bool:
        uneven = (side.abs() > slack) & (side.amax(-1, keepdim=True) - side > 0.05 * side.amax(-1, keepdim=True))
        return bool(side.min() >= -slack and side.max() > slack and not uneven.any())

    sides = (-steps[..., past], steps[..., ~past])
    return min(steps.shape[-2:]) > 2 and any(rises_evenly(side) for side in sides if side.numel())


def _looks_up_distances(op: Op) -> bool:
    if op.name not in LOOKUPS or not op.outputs[0].learned:
        return False
    indices = [tensor(value.data) for value in op.inputs if not value.is_real and value.data.ndim > 1]
    return any(
        min(i.shape[-2:]) > 1 and i.unique().numel() > 1 and torch.equal(i[..., 1:, 1:], i[..., :-1, :-1])
        for i in indices
    )


def learns_distances(trace: Trace) -> bool:
    """Whether it looks up a learned number for each distance, as T5 does. Such scores may be left unscaled."""
    return any(map(_looks_up_distances, trace.ops))
