"""Names the weights of each stage by what they do, so that two models' weights can be paired with no names."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..stages import FeedForward, Norm
from ..stages.ops import ACTIVATIONS, flowing_into, is_affine, is_lookup, is_projection
from .heads import Heads, read_heads
from .linears import Linear, Slot, Slots, Unread, columns_slots, norm_slots, rows_slots
from .lineup import Stage
from .tags import carry


@dataclass
class Reading:
    slots: Slots = field(default_factory=dict)
    heads: Heads | None = None
    understood: bool = True
    idle: int = 0  # the experts that no token reached


def read(stage: Stage) -> Reading:
    try:
        if stage.kind == "attention":
            heads = read_heads(stage.side, stage.layer)
            return Reading(heads.slots, heads)
        if isinstance(stage.part, FeedForward):
            return _token_map(stage, stage.part)
        if isinstance(stage.part, Norm):
            return Reading(norm_slots(stage.side, stage.part))
        return Reading(_tables(stage) if stage.kind == "embedding" else _head(stage))
    except (Unread, RuntimeError, IndexError):  # the code's own operations may refuse the tags
        return Reading(understood=False)


def _tables(stage: Stage) -> Slots:
    side, found = stage.side, {}
    for op in filter(is_lookup, stage.ops):
        if table := next((value for value in op.inputs if value.learned and value.data.ndim == 2), None):
            addresses = side.addresses(table)
            found["token table"] = Slot(addresses[:, 0].clone(), addresses[0] - addresses[0, 0])
    for value in (value for op in stage.ops if op.name == "add" for value in op.inputs if value.learned):
        addresses = side.addresses(value).reshape(-1, value.data.shape[-1])
        used, columns = addresses[:, 0].unique(), addresses[0] - addresses[0, 0]
        weight, start = side.holder(used[0])
        if len(used) > 1:  # from the row of the first position to the end of the table
            end = start + weight.tensor.numel() - columns[-1]
            found["position table"] = Slot(
                torch.arange(int(used[0]), int(end), int(used[1] - used[0])).double(), columns
            )
        elif weight.tensor.ndim == 2:
            found["segment table"] = Slot(
                start + weight.tensor.shape[1] * torch.arange(len(weight.tensor)).double(), columns
            )
    return found


def _head(stage: Stage) -> Slots:
    layers = [op for op in stage.ops if is_projection(op)]
    if len(layers) != 1:
        return {}
    linear = Linear(stage.side, layers[0])
    return rows_slots("head", [linear], linear.outputs.reshape(-1, linear.outputs.shape[-1])[0].clone(), stage.ops)


def _token_map(stage: Stage, part: FeedForward) -> Reading:
    """A hidden unit is a column of the last layer, with the one or two rows that feed it."""
    side, found = stage.side, Slots()
    routing = flowing_into(part.ranking.live_inputs, {part.source}) if part.ranking else []
    firsts = [up.ops[0] for up in part.ups if up.ops[0].outputs[0].size]
    routers, ups = ([Linear(side, op) for op in firsts if (op in routing) == routes] for routes in (True, False))
    if routers:
        found |= rows_slots("router", routers[:1], routers[0].outputs.unique(), routing)
    seeds = {up.op.outputs[0]: up.outputs for up in ups}
    lows, highs = carry(seeds, part.ops), carry(seeds, part.ops, torch.fmax)
    bends = [op for op in part.ops if op.name in ACTIVATIONS] or [op for op in part.ops if not is_affine(op)]
    bent = [lows[op.inputs[0]].flatten() for op in bends if len(set(op.live_inputs)) == 1 and op.inputs[0] in lows]
    experts: dict[float, Slots] = {}
    for down in (Linear(side, down.ops[0]) for down in part.downs if down.source.size):
        if down.source not in lows:
            raise Unread
        size = down.source.data.shape[-1]
        starts, low, high = (x.reshape(-1, size) for x in (down.inputs, lows[down.source], highs[down.source]))
        for row in {float(start): row for row, start in enumerate(starts[:, 0])}.values():
            own = _hidden(ups, low[row], high[row], bent, part)
            experts[float(starts[row, 0])] = own | columns_slots("down", down, starts[row], part.ops)
    if not routers and len(experts) == 1:
        return Reading(next(iter(experts.values())))
    families = {start: re.sub(r"\d+", "", side.holder(start)[0].name) for start in sorted(experts)}
    usual = Counter(families.values()).most_common(1)[0][0]
    counts: Counter[str] = Counter()
    for start, family in families.items():
        noun = "expert" if family == usual else "shared expert"
        counts[noun] += 1
        found |= {f"{noun} {counts[noun]} {name}": slot for name, slot in experts[start].items()}
    return Reading(found, idle=max(len(found["router"].rows) - counts["expert"], 0) if routers else 0)


def _hidden(ups: list[Linear], low: Tensor, high: Tensor, bent: list[Tensor], part: FeedForward) -> Slots:
    if torch.equal(low, high):
        return rows_slots("up", ups, low, part.ops)
    gate, up = (low, high) if not bent or torch.isin(low[0], torch.cat(bent)) else (high, low)
    return rows_slots("gate", ups, gate, part.ops) | rows_slots("up", ups, up, part.ops)
