"""The weight map: which entries of the trusted model go where in the other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..harness.weights import Weight
from ..stages.ops import flowing_into
from ..stages.parts import weights_in
from ..tracing import Value
from .heads import for_each_query_head
from .linears import Slot
from .lineup import Pair, Run, Stage, line_up
from .side import Side, Unlined
from .slots import Reading, read

TRIES = 4  # to reach every expert


class Misfit(Unlined):
    """Two weights with one job have different shapes."""

    def __init__(self, stage: Stage, name: str, mine: Slot, theirs: Slot) -> None:
        shapes = [f"{slot.shape[0]:,} by {slot.shape[1]:,}" for slot in (mine, theirs)]
        super().__init__(f"The sizes differ ({stage.title}: {name}): yours is {shapes[0]}, and theirs {shapes[1]}.")
        self.stage, self.name, self.mine, self.theirs = stage, name, mine, theirs


@dataclass(frozen=True, eq=False)
class Block:
    """Entries of one weight: (j, i) is its entry number rows[j] + columns[i]."""

    weight: Weight
    name: str
    rows: Tensor
    columns: Tensor

    @property
    def index(self) -> Tensor:
        return self.rows[:, None] + self.columns


@dataclass(frozen=True, eq=False)
class Piece:
    target: Block
    source: Block | None  # None where they have no such weight
    plus: float = 0.0


@dataclass
class WeightMap:
    pieces: list[Piece] = field(default_factory=list)
    readings: dict[str, tuple[Reading, Reading]] = field(default_factory=dict)  # by the stage's title
    guessed: set[str] = field(default_factory=set)  # the stages in which weights were paired by shape alone

    @torch.no_grad()
    def copy(self) -> None:
        for piece in reversed(self.pieces):  # so that a tied table ends up with the embedding's numbers
            target, index = piece.target.weight.tensor, piece.target.index
            source = piece.source.weight.tensor.take(piece.source.index) if piece.source else torch.zeros(index.shape)
            target.put_(index, source.to(target.dtype).add_(piece.plus))


def find_map(mine: Run, theirs: Run) -> WeightMap:
    found = WeightMap()
    for own, other in line_up(mine, theirs):
        first, second = (_whole(stage) if stage else Reading() for stage in (own, other))
        if not (first.understood and second.understood):
            first, second = Reading(understood=False), Reading(understood=False)
        stage = own or other
        assert stage is not None
        found.readings[stage.title] = first, second
        for name, slot in first.slots.items():
            source = _partner(name, first, second)
            if source is not None:
                slot, source = _trimmed(slot, source) if name in ("position table", "segment table") else (slot, source)
                if slot.shape != source.shape:
                    raise Misfit(stage, name, slot, source)
                found.pieces += _pieces(mine.side, slot, theirs.side, source)
            elif name.endswith(("bias", "gain")):
                neutral = float(name.endswith("gain")) - slot.offset
                found.pieces += [
                    replace(p, source=None, plus=neutral) for p in _pieces(mine.side, slot, mine.side, slot)
                ]
    _pair_the_rest(found, line_up(mine, theirs))
    return found


def _whole(stage: Stage) -> Reading:
    """An expert shows its weights only when a token reaches it, so more tokens are sent until all have."""
    reading, unit = read(stage), stage.side.unit
    for attempt in range(1, TRIES + 1):
        if not reading.idle:
            return reading
        inputs = unit.at(batch=3**attempt if unit.subject.is_batched else 1, seed=attempt).input()
        reading = read(next(s for s in Run(stage.side, inputs).stages if s.title == stage.title))
    if reading.idle:
        raise Unlined(f"No token reaches {reading.idle} of the experts of {stage.side.name} ({stage.title}).")
    return reading


def _partner(name: str, mine: Reading, theirs: Reading) -> Slot | None:
    source, role = theirs.slots.get(name), name.removesuffix(" bias")
    if source and mine.heads and theirs.heads and role in ("key", "value"):
        own, other = mine.heads.sharing[role], theirs.heads.sharing[role]
        if max(own) != max(other) and len(own) == len(other):
            return for_each_query_head(source, other, [own.index(head) for head in range(max(own) + 1)])
    return source


def _trimmed(mine: Slot, theirs: Slot) -> tuple[Slot, Slot]:
    count = min(len(mine.rows), len(theirs.rows))
    return replace(mine, rows=mine.rows[:count]), replace(theirs, rows=theirs.rows[:count])


def _pieces(mine: Side, target: Slot, theirs: Side, source: Slot) -> Iterator[Piece]:
    """A slot may lie in several weights, as a list of heads does. Each piece lies in one on either side."""
    sides = (mine, target), (theirs, source)
    down = [side.holders(slot.rows) for side, slot in sides]
    across = [side.holders(slot.rows[0] + slot.columns.double()) for side, slot in sides]
    for rows in _alike(*down):
        for columns in _alike(*across):
            blocks = []
            for side, slot in sides:
                starts, steps = slot.rows[rows].long(), slot.columns[columns].long()
                weight, first = side.holder(starts[0] + steps[0])
                blocks.append(Block(weight, side.name_of(weight), starts + steps[0] - first, steps - steps[0]))
            yield Piece(blocks[0], blocks[1], source.offset - target.offset)


def _alike(first: Tensor, second: Tensor) -> list[Tensor]:
    keys = first * (second.max() + 1) + second
    return [(keys == key).nonzero()[:, 0] for key in keys.unique()]


def _pair_the_rest(found: WeightMap, pairs: list[Pair]) -> None:
    """Weights with no known job, such as a learned temperature, are paired by shape, in the order of their use."""
    placed = {id(piece.target.weight.array) for piece in found.pieces}
    for own, other in pairs:
        for stage, reading in zip((own, other), found.readings[(own or other).title], strict=True):  # type: ignore[union-attr]
            for slot in reading.slots.values() if stage else ():
                assert stage is not None
                edges = torch.cat([slot.rows, slot.rows[0] + slot.columns.double()])
                placed |= {id(stage.side.weights[at - 1].array) for at in stage.side.holders(edges).unique()}
    for own, other in pairs:
        if own is None or other is None:
            continue
        targets, sources = ([v for v in _leaves(stage) if id(v.data) not in placed] for stage in (own, other))
        placed |= {id(value.data) for value in (*targets, *sources)}
        if (targets and sources) or not found.readings[own.title][0].understood:
            found.guessed.add(own.title)
        for target in targets:
            source = next((s for s in sources if s.data.squeeze().shape == target.data.squeeze().shape), None)
            if source is not None:
                sources.remove(source)
                whole = [Slot(s.side.addresses(v).flatten()) for s, v in ((own, target), (other, source))]
                found.pieces += _pieces(own.side, whole[0], other.side, whole[1])


def _leaves(stage: Stage) -> list[Value]:
    """Its own weights, and those on the way to it."""
    ends = {value for other in stage.run.stages if other is not stage for value in other.outputs if other.ops}
    return weights_in([*flowing_into(stage.sources, ends), *stage.ops])
