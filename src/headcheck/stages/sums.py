"""What lies between the parts is mostly sums. This writes any such value as "1 * input + 1 * attention"."""

from __future__ import annotations

import math

from ..tracing import Op, Value
from .ops import before_layout, constants, factor, is_gain
from .parts import Anatomy, Norm, Part

Sum = dict[Value, float]  # each term is an input, a part's output, a fixed table, or a step that is no sum


def plus(*sums: Sum, last: float = 1.0) -> Sum:
    total: Sum = {}
    for position, terms in enumerate(sums, start=1):
        for value, times in terms.items():
            total[value] = total.get(value, 0.0) + times * (last if position == len(sums) else 1.0)
    return {value: times for value, times in total.items() if times}


class Sums:
    """With `scaled`, each term has its factor. Without, only how often and with which sign it is added."""

    def __init__(self, anatomy: Anatomy, scaled: bool = False) -> None:
        self.parts: dict[Value, Part] = {part.output: part for part in anatomy.parts}
        self.scaled = scaled
        self.weighing: list[Op] = []  # the steps met so far that give a term a factor or a learned gain
        self._spills = {value for part in anatomy.feed_forwards for value in part.spills}
        self._ends = {*self.parts, *self._spills}
        self._norms = anatomy.stream_norms
        self._known: dict[Value, Sum] = {}

    def of(self, value: Value) -> Sum:
        if value not in self._known:
            self._known[value] = self._expand(before_layout(value, self._ends))
        return self._known[value]

    def only(self, terms: Sum) -> Part | None:
        """The part whose output these terms are, and nothing else."""
        return self.parts.get(next(iter(terms))) if list(terms.values()) == [1.0] else None

    def _first_like(self, norm: Norm) -> Norm:
        """`attention(norm(x), norm(x), norm(x))` runs one norm three times, and gets one result."""
        earlier = (other for other in self._norms if other.ops[0].index < norm.ops[0].index)
        same = (other for other in earlier if other.weights == norm.weights)
        return next((other for other in same if self.of(other.source) == self.of(norm.source)), norm)

    def _expand(self, value: Value) -> Sum:
        op = value.op
        if isinstance(norm := self.parts.get(value), Norm):
            return {self._first_like(norm).output: 1.0}
        if value in self._spills or not (value.live or self.scaled):
            return {}
        if op is None or value in self.parts or not value.live:
            return {value: 1.0}
        if (times := factor(op)) is not None or is_gain(op):
            self.weighing.append(op)
            times = 1.0 if times is None else times if self.scaled or not times else math.copysign(1.0, times)
            return plus(self.of(op.live_inputs[0]), last=times)
        if op.name in ("add", "sub") and len(op.inputs) == 2:
            sign = op.kwargs.get("alpha", 1.0) * (1.0 if op.name == "add" else -1.0)
            return plus(*map(self.of, op.inputs), last=sign if self.scaled else math.copysign(1.0, sign))
        if _blanks_tokens(op):
            return self.of(op.live_inputs[0])
        return {value: 1.0}


def _blanks_tokens(op: Op) -> bool:
    """Padded positions may be set to zero anywhere."""
    masks = [table for table in constants(op) if table.data.shape[-1] == 1]
    zeroes = op.name in ("mul", "masked_fill") and len(op.live_inputs) == 1
    return zeroes and any(bool(((mask.data == 0) | (mask.data == 1)).all()) for mask in masks)
