"""Finds token maps: two or more linear layers, one after another, from the stream and back to it."""

from __future__ import annotations

from ..tracing import Op, Trace, Value, ancestors
from .ops import JOINS, LAYOUT, RANKINGS, before_layout, is_affine, is_bias, is_lookup, is_projection, reads_of
from .parts import Attention, FeedForward, Norm, Projection


class Finder:
    def __init__(
        self, trace: Trace, ops: list[Op], norms: list[Norm], attentions: list[Attention], stop: set[Value]
    ) -> None:
        self.trace, self.ops, self.stop = trace, ops, stop
        self.taken = {op for part in attentions for op in part.ops}
        self.landmarks = [*(part.sites[0].mix for part in attentions), *filter(is_lookup, ops)]
        self.norm_of = {op: norm for norm in norms for op in norm.ops}
        self.attended = {source for part in attentions for source in part.sources.values()}
        self.readers: dict[Value, list[Op]] = {}
        for op in ops:
            for value in op.live_inputs:
                self.readers.setdefault(value, []).append(op)

    def find(self) -> tuple[list[FeedForward], list[Projection]]:
        """The token maps, and the projections that belong to no part. Each map's output is added to `stop`."""
        found, lone = [], []
        for op in self.ops:
            if not is_projection(op) or op in self.taken:
                continue
            part = self._starting_at(op)
            if part and _is_adapted(part):
                lone.append(Projection(part.source, part.output, part.ops))
                self.taken.update(part.ops)
            elif part:
                found.append(part)
                self.taken.update(part.ops)
                self.stop.update([part.output, *part.spills])
            else:
                lone.append(self._projection(op, alone=True))
        return found, lone

    def _projection(self, op: Op, alone: bool = False) -> Projection:
        """A matrix product, with the bias that is added to it, perhaps after a reshape.

        What is added to one that stands `alone` is a bias only if every token gets the same. Else it gives positions.
        """
        steps = kept = [op]
        while len(following := self.readers.get(steps[-1].outputs[0], [])) == 1:
            step = following[0]
            if is_bias(step) and not (alone and any(v.learned and v.size > v.data.shape[-1] for v in step.inputs)):
                kept = [*steps, step]
            if step.name not in LAYOUT - JOINS or len(step.outputs) > 1:
                break
            steps = [*steps, step]
        return Projection(before_layout(op.live_inputs[0], self.stop), kept[-1].outputs[0], kept)

    def _starting_at(self, first: Op) -> FeedForward | None:
        source = self._source(first)
        depth, inside = self._grow(first, source)
        if max(depth.values(), default=0) < 2:
            return None
        members = set(inside)
        exits = [value for value in depth if not members.issuperset(self.readers.get(value, [None]))]
        exits = [value for value in exits if depth[value] > 1 and value.live] or [inside[-1].outputs[0]]
        layers = [op for op in inside if is_projection(op)]
        ups = [self._projection(op) for op in layers if depth[op.outputs[0]] == 1]
        feeding = set(ancestors([op.live_inputs[0] for op in layers], {source}))
        downs = [self._projection(op) for op in layers if op not in feeding and depth[op.outputs[0]] > 1]
        for down in downs:
            down.source = down.ops[0].live_inputs[0]
        return FeedForward(source, exits[-1], inside, ups, downs, self._ranking(source, exits), exits[:-1])

    def _source(self, first: Op) -> Value:
        """Experts may be handed their tokens with some slots blanked out."""
        value = before_layout(first.live_inputs[0], self.stop)
        while value not in self.stop and value.op and _picks_tokens(value.op):
            value = before_layout(reads_of(value.op)[0], self.stop)
        return value

    def _grow(self, first: Op, source: Value) -> tuple[dict[Value, int], list[Op]]:
        """The steps that read nothing but the source and one another, and how many layers lie behind each value."""
        own = [call for call in first.call.outwards() if not any(map(call.holds, self.landmarks))]
        last_layer = max((op.index for op in self.ops if own and own[-1].holds(op) and is_projection(op)), default=-1)
        copies, bent, blank = {source}, set[Value](), set[Value]()
        depth: dict[Value, int] = {}
        inside = []
        for op in self.ops:
            reads = set(reads_of(op)) - blank
            blank.update(() if reads else op.outputs)  # what an expert with no tokens leaves of a table of zeros
            if (
                not reads
                or (op in self.taken and op.name not in LAYOUT)
                or not all(value in copies or value in depth for value in reads)
            ):
                continue
            behind = max(depth.get(value, 0) for value in reads)
            is_bent = not bent.isdisjoint(reads)
            if not behind and not is_projection(op):
                copies.update(op.outputs if op.name in LAYOUT or _picks_tokens(op) else ())
                continue
            if op in self.norm_of:
                stays = self.norm_of[op].output not in self.attended and (
                    op.index < last_layer or (behind < 2 and is_bent)
                )
            elif is_projection(op):
                stays = behind < 2 or is_bent or op.index <= last_layer
            else:  # a sum with its own input is the shortcut
                stays = copies.isdisjoint(reads) or op.name in ("mul", "gather", "einsum")
            if stays and self.attended.isdisjoint(reads - copies):
                inside.append(op)
                depth.update(dict.fromkeys(op.outputs, behind + is_projection(op)))
                bent.update(op.outputs if not is_projection(op) and (is_bent or not is_affine(op)) else ())
        return depth, inside

    def _ranking(self, source: Value, exits: list[Value]) -> Op | None:
        """The last ranking of the map's own numbers on which its output depends."""
        steps = [op for op in ancestors(exits, {source}) if source.op is None or op.index > source.op.index]
        used = {value for op in steps for value in op.inputs}
        ranks = (op for op in reversed(steps) if op.name in RANKINGS and any(value.is_real for value in op.live_inputs))
        return next((op for op in ranks if any(value.is_choice and value in used for value in op.outputs)), None)


def _picks_tokens(op: Op) -> bool:
    blanks = op.name == "mul" and len(reads_of(op)) == 1 and any(value.is_choice for value in op.inputs)
    return blanks or op.name in ("masked_fill", "gather")


def _is_adapted(part: FeedForward) -> bool:
    """One linear layer with a low-rank pair beside it."""
    return len(part.ups) > 1 and part.ranking is None and all(map(is_affine, part.ops))
