"""Reads an attention layer's weights in one order: head by head, with rotary pairs from the fastest to the slowest."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..forms import Layer
from ..stages.ops import is_bias, is_projection
from ..tracing import Replay, like
from .linears import Linear, Slot, Slots, Unread, columns_slots, norm_slots, rows_slots
from .side import Side
from .tags import Tags, carry, partners, seen_in, spread

ROLES = ("query", "key", "value")


@dataclass
class Heads:
    slots: Slots = field(default_factory=dict)
    sharing: dict[str, list[int]] = field(default_factory=dict)  # by role: which of its heads each query head reads
    rates: dict[str, Tensor] = field(default_factory=dict)  # by role: each pair's angle from one position to the next
    neighbours: bool = False  # the two channels of a pair stand side by side


def read_heads(side: Side, layer: Layer | None) -> Heads:
    if layer is None or layer.part is None or not {*ROLES, "mixed"} <= layer.core.views.keys():
        raise Unread
    found = Heads()
    for role in ROLES:
        _read_role(found, side, layer, role)
    part, mixed = layer.part, layer.core.views["mixed"]
    _, heads, _, size = mixed.index.shape
    channels = torch.arange(heads * size, dtype=torch.float64)
    tags = carry(spread(mixed, channels.view(heads, 1, size)), part.paths["merge"])
    if outs := [Linear(side, op) for op in part.projections["out"] if op.live_inputs[0] in tags]:
        keys = torch.cat([tags[out.source].flatten() for out in outs])
        starts = partners(channels, keys, torch.cat([out.inputs.flatten() for out in outs]))
        if starts is None:
            raise Unread
        found.slots |= columns_slots("output", outs[0], starts, part.ops)
    elif part.projections["out"]:
        raise Unread
    return found


def _read_role(found: Heads, side: Side, layer: Layer, role: str) -> None:
    assert layer.part is not None
    own, view = layer.core.side(role), layer.core.views[role]
    projections, path = layer.part.projections[own], layer.part.paths[own]
    if not projections or set(filter(is_projection, layer.part.making(own))) != set(projections):
        raise Unread
    linears = [Linear(side, op) for op in projections]
    seeds = {linear.op.outputs[0]: linear.outputs for linear in linears}
    lows, highs = carry(seeds, path), carry(seeds, path, torch.fmax)
    low, high = (seen_in(view, tags)[0, :, 0] for tags in (lows, highs))  # (heads, channels)
    if not low.isfinite().all():
        raise Unread
    rows, found.rates[role] = _in_order(layer, role, lows, low, high)
    if role == "query" and len(found.rates[role]):
        ranks = rows[0].argsort().argsort()
        found.neighbours = abs(int(ranks[0] - ranks[1])) == 1
    first = rows.amin(1)
    found.sharing[role] = first.unique(return_inverse=True)[1].tolist()
    rows = rows[[found.sharing[role].index(head) for head in range(max(found.sharing[role]) + 1)]]
    if role == "query":  # the heads stay in the order in which their results are joined
        rows, found.sharing[role] = rows[found.sharing[role]], list(range(len(first)))
    rows = rows.flatten()
    found.slots |= rows_slots(role, linears, rows, layer.making(role))
    for norm in layer.norms_on(role):
        if norm.output not in lows or not torch.equal(lows[norm.output], highs[norm.output]):
            raise Unread
        for name, slot in norm_slots(side, norm).items():
            shape = tuple(side.holder(slot.rows[0])[0].tensor.shape)
            gains = partners(rows, lows[norm.output], slot.rows.view(shape))
            if gains is None:
                raise Unread
            once = gains[: len(slot.rows)]  # the heads may all share one
            found.slots[f"{role} norm {name}"] = replace(slot, rows=once)


def _in_order(layer: Layer, role: str, tags: Tags, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """The two channels of a rotary pair are made from the same two rows. One of them turns towards the other."""
    turned = low[0] != high[0]
    if not turned.any():
        return low, torch.zeros(0, dtype=torch.float64)
    channels = turned.nonzero()[:, 0]
    channels = channels[low[0, channels].argsort(stable=True)]
    if len(channels) % 2 or not torch.equal(low[:, channels[0::2]], low[:, channels[1::2]]):
        raise Unread
    pairs = channels.view(-1, 2)
    lower, upper = (_image(layer, role, tags, rows[:, turned])[:, pairs] for rows in (low, high))
    angles = torch.atan2(*((lower[1] * start).sum(-1) / start.norm(dim=-1) for start in (upper[0], lower[0])))
    angles = angles.nan_to_num()
    order = angles.abs().argsort(descending=True, stable=True)
    both = torch.stack([low[:, pairs[:, 0]], high[:, pairs[:, 0]]], -1)
    both = torch.where(angles[:, None] < 0, both.flip(-1), both)[:, order]
    moving = int((angles != 0).sum())
    still = torch.cat([both[:, moving:].flatten(1), low[:, ~turned]], 1).sort(1).values
    return torch.cat([both[:, :moving].flatten(1), still], 1), angles.abs()[order][:moving]


def _image(layer: Layer, role: str, tags: Tags, rows: Tensor) -> Tensor:  # -> (positions, channels)
    """What the first head holds when some rows give 1 and the others 0, with biases and norms left out."""
    assert layer.part is not None
    own, view = layer.core.side(role), layer.core.views[role]
    starts = [op.outputs[0] for op in (*layer.part.projections[own], *filter(is_bias, layer.making(role)))]
    starts = [value for value in (*starts, *(norm.output for norm in layer.norms_on(role))) if value in tags]
    given = (like(torch.isin(tags[value], rows).double(), value.data) for value in starts)
    return view.read(dict(zip(view.values, Replay(starts, view.values)(*given), strict=True)))[0, 0]


def for_each_query_head(slot: Slot, sharing: list[int], heads: list[int]) -> Slot:
    """Shared keys or values, as some of the query heads read them."""
    return replace(slot, rows=slot.rows.view(max(sharing) + 1, -1)[sharing][heads].flatten())
