"""One stored call, on the solution and on a student's code with the same weights."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import nn

from headcheck.comparing import map_between
from headcheck.grading.homework.bank import Call
from headcheck.grading.questions import likeness
from headcheck.grading.questions.key import Key
from headcheck.grading.questions.likeness import Digest, Digests
from headcheck.grading.questions.pairing import Layout, Pairing
from headcheck.grading.questions.splicing import Loaded
from headcheck.grading.questions.staging import Outcome, Staged
from headcheck.grading.questions.taps import Tape
from headcheck.harness.weights import members

MOST_LAYOUTS = 60
DRAWS = 100  # of each side, where they draw their random numbers in different ways


@dataclass
class Ring:
    """What the calls of one question share."""

    key: Key
    side: Loaded
    seed: int
    forbid: Collection[str]
    others: Collection[str]  # the definitions that are not this question's
    seconds: float  # for one run
    settled: bool = False  # the solution's constructor made the weights, so they pair as they stand
    is_probe: bool = False  # only whether the call now agrees matters
    layout: Layout = field(default_factory=Layout)  # the best so far
    searched: set[int] = field(default_factory=set)  # by their number of weights: a deeper model has its own order
    is_wrong: bool = False  # no order made the last call agree
    by_map: bool = False  # only `comparing` could pair the weights

    @cached_property
    def names(self) -> dict[str, Any]:
        own = {name: value for name, value in self.side.names.items() if name in self.key.draft.nodes}
        return self.key.loaded.names | own

    def tape(self, side: Loaded) -> Tape:
        owners = {site.owner for site in side.taps.sites}
        return Tape({name for name in owners if name not in self.others and name.partition(".")[0] not in self.others})


class Bout:
    def __init__(self, ring: Ring, call: Call) -> None:
        self.ring, self.call = ring, call
        self.theirs = Staged(call.code, ring.key.loaded, ring.key.loaded.names, ring.seed, ring.forbid, ring.seconds)
        self.mine = Staged(call.code, ring.side, ring.names, ring.seed, ring.forbid, ring.seconds)
        layers = zip(self.mine.built, self.theirs.built, strict=False)
        self.pairings = [Pairing(own, other, ring.key.classes) for own, other in layers]
        self.gap = math.inf
        self._wanted: dict[frozenset[str], set[Digest]] = {}
        for pairing in self.pairings:
            pairing.apply(ring.layout if pairing is self.pairings[-1] else Layout())
        self._run()
        if self.gap > likeness.SAME and self._is_free() and call.demand == "same":
            self._rearrange(self.pairings[-1])
        if self.gap > likeness.SAME and call.demand == "same" and self._alike_by_chance():
            self.gap = 0.0

    @property
    def agrees(self) -> bool:
        return self.gap <= likeness.NEARLY

    @property
    def is_refused(self) -> bool:
        """Whether the call failed before any of the student's code ran."""
        crash = self.outcome.crash
        return crash is not None and isinstance(crash.error, TypeError | AttributeError) and not crash.spots

    @property
    def has_its_shape(self) -> bool:
        return not self.outcome.crash and likeness.outline(self.outcome.result) == likeness.outline(
            self.expected.result
        )

    def _is_free(self) -> bool:
        """Whether the student's own code made the weights."""
        if not self.pairings or self.ring.settled or (self.ring.is_probe and self.outcome.crash):
            return False
        return bool(self.pairings[-1].pairs) and type(self.mine.built[-1]) is not type(self.theirs.built[-1])

    def _run(self, tape: Tape | None = None) -> None:
        known = {} if any(pairing.notes for pairing in self.pairings) else self.ring.key.outcomes
        asked = self.call.code, self.ring.seed, tuple(self.ring.forbid)
        self.expected: Outcome = known.get(asked) or known.setdefault(asked, self.theirs.run())
        self.outcome: Outcome = self.mine.run(tape)
        self.gap = math.inf if self.outcome.crash else likeness.gap(self.outcome.result, self.expected.result)

    def _rearrange(self, pairing: Pairing) -> None:
        """The best order is the one under which most of the solution's values appear."""
        ring, best = self.ring, self.ring.layout
        if ring.is_wrong and not ring.by_map:
            return
        scores, is_new = {best: self._score()}, len(pairing.weights) not in ring.searched
        while not ring.by_map and self.gap > likeness.SAME and len(scores) < (MOST_LAYOUTS if is_new else 8):
            layout = next((layout for layout in pairing.layouts(best) if layout not in scores), None)
            if layout is None:
                break
            pairing.apply(layout)
            scores[layout] = self._score()
            best = max(scores, key=scores.__getitem__)
        has_matrices = sum(own.main.ndim > 1 for own, _ in pairing.pairs) > 1 and not self.outcome.crash
        wanted = ring.by_map or (is_new and has_matrices and self._may_be_heads(pairing))
        ring.layout = best
        ring.searched.add(len(pairing.weights))
        if self.gap > likeness.SAME and wanted and _mapped(pairing) and self._score() > scores[best]:
            ring.by_map = True
        elif self.gap > likeness.SAME:
            pairing.apply(best)
            self._run()
        ring.is_wrong = self.gap > likeness.NEARLY

    def _may_be_heads(self, pairing: Pairing) -> bool:
        """Only inside attention can rows stand in another order."""
        own = [member for member in members(pairing.theirs).values() if type(member) in self.ring.key.classes]
        is_outer = any(len(list(getattr(member, "parameters", list)())) > 2 for member in own)
        return not is_outer or len(pairing.pairs) != len(pairing.weights)

    def _score(self) -> float:
        got, notes = self.ring.tape(self.ring.side), frozenset(self.pairings[-1].notes)
        if notes or notes not in self._wanted:
            self.theirs.run(wanted := self.ring.tape(self.ring.key.loaded))
            self._wanted[notes] = {event.digest for event in wanted.events}
        self._run(got)
        seen = Digests(event.digest for event in got.events)
        found = sum(digest in seen for digest in self._wanted[notes])
        return math.inf if self.gap <= likeness.SAME else found

    def _alike_by_chance(self) -> bool:
        mine, theirs = self.outcome, self.expected
        if mine.crash or 0 < mine.draws == theirs.draws:
            return False
        for side, first in ((self.theirs, theirs), (self.mine, mine)):
            if not any(likeness.gap(side.run(luck=luck).result, first.result) for luck in (1, 2, 3)):
                return False
        own, other = ([side.run(luck=luck).result for luck in range(DRAWS)] for side in (self.mine, self.theirs))
        return likeness.alike_by_chance(own, other)


def _mapped(pairing: Pairing) -> bool:
    """Set the student's weights by the map that `comparing` finds, if it finds one."""
    if not isinstance(pairing.mine, nn.Module) or not isinstance(pairing.theirs, nn.Module):
        return False
    pairing.restore()
    pieces = map_between(pairing.mine, pairing.theirs).pieces
    own, other = (dict(layer.named_parameters()) for layer in (pairing.mine, pairing.theirs))
    if any(p.target.name not in own or (p.source and p.source.name not in other) for p in pieces):
        return False
    used = {piece.source.name for piece in pieces if piece.source}
    spare = [weight for name, weight in other.items() if name not in used and weight.ndim == 1]
    with torch.no_grad():
        for piece in reversed(pieces):
            index = piece.target.index
            numbers = other[piece.source.name].take(piece.source.index) if piece.source else torch.zeros(index.shape)
            own[piece.target.name].put_(index, numbers + piece.plus)
        for bias in spare:
            bias.zero_()
    pairing.pairs, pairing.notes = [], {"bias"} if spare or not all(piece.source for piece in pieces) else set()
    return bool(pieces)
