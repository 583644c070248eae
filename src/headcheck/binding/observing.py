"""Watches attention layers at work inside a unit: what goes in, what comes out, and with which weights."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..anatomy import Anatomy, Attention, Site, wire
from ..anatomy.ops import EXPONENTIALS, constants
from ..oracle import AttentionLayer, Style, agree, merge_heads, split_heads
from ..oracle.fitting import Observation
from ..tracing import Array, Op, Replay, Trace, Value, ancestors, tensor
from .calling import to_ours
from .inputs import Inputs
from .reading import role_of
from .unit import Unit


@dataclass
class Seen:
    role: str
    part: Attention | None  # None where a weightless function's steps could not be followed
    observation: Observation


def observe(unit: Unit, inputs: Inputs, anatomy: Anatomy | None = None) -> list[Seen]:
    """The first attention layer of each role."""
    if unit.subject.weightless:
        return [Seen("self", next(iter(anatomy.attentions), None) if anatomy else None, _from_outside(unit, inputs))]
    anatomy = anatomy or unit.dissect(inputs)
    wiring, found = wire(anatomy), {}
    for part, layer in zip(anatomy.attentions, unit.attentions, strict=False):
        role = role_of(wiring, part)
        if role not in found:
            found[role] = Seen(role, part, _from_inside(unit, inputs, part, layer, role))
    return list(found.values())


def _from_outside(unit: Unit, inputs: Inputs) -> Observation:
    def run(given: Inputs) -> Tensor:  # traced, to leave out any dropout
        trace = unit.trace(given)
        return to_ours(unit, unit.output_in(trace.result), given) if trace.error is None else unit(given)

    assert inputs.memory is not None and inputs.values is not None
    streams = (inputs.x, inputs.memory, inputs.values)
    flat = inputs.but(x=0 * inputs.x)
    return Observation(
        unit.attentions[0], streams, inputs.sights["self"], run(inputs), lambda: run(flat), unit.subject.tolerance
    )


def _from_inside(unit: Unit, inputs: Inputs, part: Attention, layer: AttentionLayer, role: str) -> Observation:
    def ours(array: object) -> Tensor:
        x, batch = tensor(array).detach().double(), len(inputs.x)
        if (
            x.ndim == 3
            and (x.shape[0] != batch or unit.subject.signature.layout == "sequence first")
            and x.shape[1] == batch
        ):
            return x.transpose(0, 1)
        return x.reshape(batch, -1, x.shape[-1]) if x.numel() % (batch * x.shape[-1]) == 0 else x

    def flat() -> Tensor:
        queries = list(dict.fromkeys(site.query for site in part.sites))
        return ours(Replay(queries, [part.output])(*(0 * query.data for query in queries))[0])

    q, k, v = (ours(source.data) for source in part.sources.values())
    if inputs.direct and "x" not in part.sources["query"].origins:  # the keys stand first in the product
        q, k = k, q
    return Observation(
        layer, (q, k, v), inputs.sights[role], ours(part.output.data), flat, unit.subject.tolerance, inputs.rows(role)
    )


def weights_of_part(part: Attention, seen: Observation) -> Tensor | None:
    """Taken from the trace, and trusted only if they turn the layer's values into its output."""
    layer, (batch, queries, _), keys = seen.layer, seen.inputs[0].shape, seen.inputs[1].shape[1]
    pieces = [tensor(site_weights(site)).detach().double() for site in part.sites]
    if sum(piece.numel() for piece in pieces) != batch * layer.heads * queries * keys:
        return None
    values = split_heads(replace(layer, style=Style()).project(*seen.inputs)[2], layer.heads)
    if any(piece.numel() % (batch * queries * keys) for piece in pieces):
        return None
    upright = torch.cat([piece.reshape(batch, -1, queries, keys) for piece in pieces], 1)
    for weights in (upright, upright.reshape(batch, -1, keys, queries).mT):
        mixed = merge_heads(weights @ values)
        output = mixed if layer.out is None else layer.out(mixed)
        if agree(output.nan_to_num(), seen.output.nan_to_num(), seen.tolerance):
            return weights
    return None


def zeroes_what_is_hidden(seen: Seen) -> bool:
    """True of a working mask, whatever else is wrong with the scores."""
    if seen.part is None or len(seen.part.sites) > 1:
        return False
    (batch, queries, _), keys = seen.observation.inputs[0].shape, seen.observation.inputs[1].shape[1]
    weights = tensor(site_weights(seen.part.sites[0]))
    gained_an_axis = weights.ndim > seen.part.sites[0].scores.outputs[0].data.ndim
    if gained_an_axis or weights.numel() != batch * seen.observation.layer.heads * queries * keys:
        return False
    return bool(
        ((weights.reshape(batch, -1, queries, keys) == 0) != seen.observation.sight.visible(queries, keys)).all()
    )


def site_weights(site: Site) -> Array:
    if site.weights is not None:
        return site.weights.data
    values = site.value  # a fused call: give each key a channel of its own
    marks = torch.eye(values.data.shape[-2]).to(values.data).expand(*values.data.shape[:-1], -1)
    return Replay([values], site.mix.outputs)(marks)[0]


def masks_in(part: Attention) -> list[Value]:
    """The fixed tables that act on the scores or the weights."""
    return [table for site in part.sites for op in (site.scores, *site.between) for table in constants(op)]


def reads_callers_mask(op: Op, trace: Trace) -> bool:
    """Whether a step applies a mask that was passed in or made from the tokens, and not one of the code's own."""
    given = set(trace.calls[0].values.values()) if trace.calls else set()
    return not given.isdisjoint([*constants(op), *(v for maker in ancestors(constants(op)) for v in maker.inputs)])


def hides_keys(part: Attention, by_query: bool = False) -> bool:
    """Whether the layer, on this run, treats some keys differently from others; with `by_query`, in a whole table."""
    if any(site.scores.kwargs.get("is_causal") for site in part.sites):
        return True
    writes = [
        op for site in part.sites for op in site.between if op.name == "setitem" and op.live_inputs == op.inputs[:1]
    ]
    tables = [tensor(table.data) for table in masks_in(part)]
    if by_query:  # running totals are no masks
        tables = [t for t in tables if t.ndim > 1 and min(t.shape[-2:]) > 1 and len(t.unique()) <= 3]
    return bool(writes) or any(len(table.unique()) > 1 for table in tables)


def masks_after_softmax(part: Attention) -> bool:
    steps = part.sites[0].between
    first = next((at for at, op in enumerate(steps) if op.name in EXPONENTIALS), len(steps))
    return any(constants(op) for op in steps[first:] if op.name in ("mul", "masked_fill", "where"))
