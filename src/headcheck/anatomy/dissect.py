"""Cuts a trace into norms, attention layers, feed-forwards, embeddings and lone projections."""

from __future__ import annotations

from ..tracing import Op, Trace, Value, ancestors
from .attention import find_attentions, find_sites, walk_back
from .norms import find_norms
from .ops import (
    LAYOUT,
    before_layout,
    is_bias,
    is_lookup,
    is_projection,
)
from .parts import Anatomy, Attention, Embedding, FeedForward, Projection


def dissect(trace: Trace, output: Value) -> Anatomy:
    empty = {value for op in trace.ops for value in op.outputs if not value.size}
    ops = [op for op in ancestors([output], stop=empty) if op.outputs[0].live]
    sites = find_sites(ops)
    norms = find_norms(trace, ops, {op for site in sites for op in site.between})
    embeddings = [Embedding(op.live_inputs[0], op.outputs[0], [op]) for op in ops if is_lookup(op)]
    in_norms = {op for norm in norms for op in norm.ops}
    stop = {part.output for part in (*norms, *embeddings)}
    attentions = find_attentions(sites, ops, in_norms, stop)
    taken = in_norms | {op for attention in attentions for op in attention.ops}
    readers: dict[Value, list[Op]] = {}
    for op in ops:
        for value in op.live_inputs:
            readers.setdefault(value, []).append(op)
    lone = {op: _projection(op, readers, stop) for op in ops if is_projection(op) and op not in taken}
    for attention in attentions:
        _adopt_feeders(attention, lone, readers)
    feed_forwards = _feed_forwards(lone, ops, taken, stop, readers)
    return Anatomy(trace, output, ops, norms, attentions, feed_forwards, embeddings, list(lone.values()))


def _projection(op: Op, readers: dict[Value, list[Op]], stop: set[Value]) -> Projection:
    """A matrix product, with the bias that is added to it, perhaps after a reshape."""
    steps = kept = [op]
    while len(following := readers.get(steps[-1].outputs[0], [])) == 1:
        step = following[0]
        if is_bias(step):
            kept = [*steps, step]
        if step.name not in LAYOUT or len(step.outputs) > 1:
            break
        steps = [*steps, step]
    return Projection(before_layout(op.live_inputs[0], stop), kept[-1].outputs[0], kept)


def _adopt_feeders(attention: Attention, lone: dict[Op, Projection], readers: dict[Value, list[Op]]) -> None:
    """A linear layer that only this attention reads belongs to it, as does one before `nn.MultiheadAttention`."""

    def only_feeds_it(value: Value) -> bool:
        return all(
            op in attention.ops or (op.name in LAYOUT and all(map(only_feeds_it, op.outputs)))
            for op in readers.get(value, [])
        )

    for op, feeder in list(lone.items()):
        roles = [
            role
            for role, source in attention.sources.items()
            if source is feeder.output and attention.projections[role]
        ]
        if roles and only_feeds_it(feeder.output):
            attention.feeders |= dict.fromkeys(roles, lone.pop(op))
            attention.sources |= dict.fromkeys(roles, feeder.source)
            attention.source, attention.ops = attention.sources["query"], [*feeder.ops, *attention.ops]


def _feed_forwards(
    lone: dict[Op, Projection], ops: list[Op], taken: set[Op], stop: set[Value], readers: dict[Value, list[Op]]
) -> list[FeedForward]:
    """Pair each projection with those that alone feed it, and take the pairs out of `lone`."""
    found = []
    for op in list(lone):
        feeders, steps, unprojected = walk_back(op.live_inputs[0], stop)
        if unprojected or not feeders or not all(feeder in lone for feeder in feeders):
            continue
        hidden = [value for step in (*feeders, *steps) for value in step.outputs]
        if any(is_projection(reader) and reader is not op for value in hidden for reader in readers.get(value, [])):
            continue  # the network goes on from here in more than one way
        ups, down = [lone.pop(feeder) for feeder in feeders], lone.pop(op)
        down.source = op.live_inputs[0]
        inside, tail = {down.output}, list(down.ops)
        for later in ops:
            reads = later.live_inputs
            if reads and inside.issuperset(reads) and later not in taken and not is_projection(later):
                inside.update(later.outputs)
                tail.append(later)
        every = sorted({*feeders, *steps, *tail}, key=lambda step: step.index)
        found.append(FeedForward(ups[0].source, tail[-1].outputs[0], every, ups, down))
        stop.add(found[-1].output)
    return found
