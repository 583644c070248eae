"""Gives a student's layer the solution's weights, whatever they are called and however they are fused.

Weights are paired by shape, in the order in which they were made, and other orders are tried until the results agree.
That needs no knowledge of what the layer does. Where heads are laid out in another way, `comparing` finds the map.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from headcheck.grading.questions.bundles import Bundle, Unit, all_weights, units_of
from headcheck.harness.weights import randomise, walk

MOST_ORDERS = 48


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...] = ()  # for each of the student's units, which of the solution's; by default the first fit
    turned: bool = False


@dataclass
class Pairing:
    mine: Any
    theirs: Any
    lent: Collection[type]
    notes: set[str] = field(default_factory=set)  # how the two differ: "bias" or "sizes"

    def __post_init__(self) -> None:
        self.own_weights, self.weights = all_weights(self.mine), all_weights(self.theirs)
        self._fresh = {id(w.array): w.tensor.detach().clone() for w in (*self.weights, *self.own_weights)}
        randomise(self.weights, max((w.tensor.shape[-1] for w in self.weights if w.tensor.ndim), default=1), seed=1)
        self._drawn = [weight.tensor.detach().clone() for weight in self.weights]
        self._units = {False: self._lined_up(False)}
        self.pairs: list[tuple[Bundle, Bundle]] = []

    def _lined_up(self, turned: bool) -> tuple[list[Unit], list[Unit]]:
        counts = [Counter(type(member) for _, member, _ in walk(root)) for root in (self.mine, self.theirs)]
        shared = {kind for kind in self.lent if counts[0][kind] and counts[1][kind]}
        own, other = (units_of(root, shared, False) for root in (self.mine, self.theirs))
        loose = [any(b.loose and b.main.ndim == 2 for unit in units for b in unit.bundles) for units in (own, other)]
        self._can_turn, self.ties = any(loose), [_has_a_tie(own), _has_a_tie(other)]
        if turned:
            own, other = units_of(self.mine, shared, loose[0]), units_of(self.theirs, shared, not loose[0])
        own = _split(own, other)
        return own, _split(other, own)

    def layouts(self, best: Layout) -> Iterator[Layout]:
        """The orders to try next: all of them if they are few, and else those near the best so far."""
        for turned in (False, True)[: 1 + self._can_turn]:
            own, other = self._units.get(turned) or self._units.setdefault(turned, self._lined_up(turned))
            order = _fitted(best.order if best.turned == turned else (), own, other)
            yield Layout(order, turned)
            shapes = dict.fromkeys(unit.shape for unit in other)
            groups = [[at for at, unit in enumerate(other) if unit.shape == shape] for shape in shapes]
            few = math.prod(math.factorial(len(group)) for group in groups) <= MOST_ORDERS
            for change in _every(groups) if few else _nearby(groups):
                yield Layout(tuple(change.get(at, at) for at in order), turned)

    @torch.no_grad()
    def restore(self) -> None:
        for weight, drawn in zip(self.weights, self._drawn, strict=True):
            weight.tensor.copy_(drawn)

    @torch.no_grad()
    def apply(self, layout: Layout) -> None:
        """What only one side has is set to zero, so that the rest can still be compared."""
        self.restore()
        own, other = self._units.get(layout.turned) or self._units.setdefault(True, self._lined_up(True))
        order = _fitted(layout.order, own, other)
        units = [(unit, other[at]) for unit, at in zip(own, order, strict=True) if at >= 0]
        self.pairs = [pair for a, b in units for pair in zip(a.bundles, b.bundles, strict=False)]
        self.notes = set()
        for bundle in (b for at, unit in enumerate(other) if at not in order for b in unit.bundles):
            self._copy(None, bundle.bias)
        for target, source in reversed(self.pairs):  # so that a tied table ends up with the embedding's numbers
            self._copy(target.main, source.main)
            self._copy(target.bias, source.bias)

    def _copy(self, target: Tensor | None, source: Tensor | None) -> None:
        if target is None or source is None:
            for bias in (bias for bias in (target, source) if bias is not None):
                bias.zero_()
                self.notes.add("bias")
        elif target.squeeze().shape == source.squeeze().shape:
            target.copy_(source.reshape(target.shape))
        elif target.ndim == source.ndim:
            corner = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
            kept = source[corner].clone()
            target.zero_()[corner], source.zero_()[corner] = kept, kept
            self.notes.add("sizes")

    def fresh(self) -> Iterator[tuple[Tensor, Tensor, bool]]:
        """Each pair of weights as their constructors left them, and whether either was made by hand."""
        for target, source in self.pairs:
            for own, other in zip(target.arrays, source.arrays, strict=True):
                if id(own) in self._fresh and id(other) in self._fresh:
                    yield self._fresh[id(own)], self._fresh[id(other)], target.loose and source.loose


def _has_a_tie(units: list[Unit]) -> bool:
    held = [id(bundle.arrays[0]) for unit in units for bundle in unit.bundles]
    return len(set(held)) < len(held)


def _split(units: list[Unit], others: list[Unit]) -> list[Unit]:
    """A fused matrix is cut into the pieces of which the other side has more."""
    spare = Counter(unit.shape for unit in others) - Counter(unit.shape for unit in units)
    lone = Counter(unit.shape for unit in units) - Counter(unit.shape for unit in others)
    found = []
    for unit in units:
        shape, (bundle, *_) = unit.shape, unit.bundles
        pieces: list[Unit] = []
        for axis in (0, 1) if lone[shape] and len(shape) == 2 == bundle.main.ndim else ():
            fits = [s[axis] for s in spare.elements() if len(s) == 2 and s[1 - axis] == shape[1 - axis]]
            sums = list(itertools.accumulate(fits))
            if shape[axis] in sums[1:] and not pieces:
                sizes = fits[: sums.index(shape[axis]) + 1]
                has_bias = bundle.bias is not None and len(bundle.bias) == shape[axis]
                biases = bundle.bias.split(sizes) if bundle.bias is not None and has_bias else [None] * len(sizes)
                mains = bundle.main.detach().split(sizes, axis)
                pieces = [Unit([Bundle(*pair, bundle.loose)]) for pair in zip(mains, biases, strict=True)]
                spare -= Counter(piece.shape for piece in pieces)
        found += pieces or [unit]
    return found


def _fitted(order: tuple[int, ...], own: list[Unit], other: list[Unit]) -> tuple[int, ...]:
    """An order that was found for a model of another depth is of no use."""
    return order if len(order) == len(own) and max(order or [0]) < len(other) else _first_fit(own, other)


def _first_fit(own: list[Unit], other: list[Unit]) -> tuple[int, ...]:
    """By shape, and what is left by its number of axes. -1 stands for no partner."""
    order = [-1] * len(own)
    for exact in (True, False):
        for at, unit in enumerate(own):
            free = (index for index in range(len(other)) if index not in order and order[at] < 0)
            akin = (i for i in free if len(other[i].shape) == len(unit.shape) and not unit.kind and not other[i].kind)
            found = (index for index in free if other[index].shape == unit.shape) if exact else akin
            order[at] = next(found, order[at])
    return tuple(order)


def _every(groups: list[list[int]]) -> Iterator[dict[int, int]]:
    for orders in itertools.product(*map(itertools.permutations, groups)):
        yield dict(zip(itertools.chain(*groups), itertools.chain(*orders), strict=True))


def _nearby(groups: list[list[int]]) -> Iterator[dict[int, int]]:
    for group in groups:
        for start in range(max(len(group) - 2, 1)):
            yield from _every([group[start : start + 3]])
