"""What lies between the parts is only sums. This writes any such value as "1 * input + 1 * attention"."""

from __future__ import annotations

from ..tracing import Value
from .ops import before_layout, factor
from .parts import Anatomy, Norm, Part

Sum = dict[Value, float]  # each term is an input, a part's output, a fixed table, or a step that is no sum


def plus(*sums: Sum, last: float = 1.0) -> Sum:
    total: Sum = {}
    for position, terms in enumerate(sums, start=1):
        for value, times in terms.items():
            total[value] = total.get(value, 0.0) + times * (last if position == len(sums) else 1.0)
    return total


class Sums:
    def __init__(self, anatomy: Anatomy) -> None:
        self.parts: dict[Value, Part] = {part.output: part for part in anatomy.parts}
        self._norms = anatomy.norms
        self._known: dict[Value, Sum] = {}

    def of(self, value: Value) -> Sum:
        if value not in self._known:
            self._known[value] = self._expand(before_layout(value, self.parts))
        return self._known[value]

    def only(self, terms: Sum) -> Part | None:
        """The part whose output these terms are, and nothing else."""
        return self.parts.get(next(iter(terms))) if list(terms.values()) == [1.0] else None

    def _first_like(self, norm: Norm) -> Norm:
        """`attention(norm(x), norm(x), norm(x))` runs one norm three times, and gets one result."""
        earlier = self._norms[: self._norms.index(norm)]
        same = (other for other in earlier if other.weights == norm.weights)
        return next((other for other in same if self.of(other.source) == self.of(norm.source)), norm)

    def _expand(self, value: Value) -> Sum:
        op = value.op
        if isinstance(norm := self.parts.get(value), Norm):
            return {self._first_like(norm).output: 1.0}
        if op is None or value in self.parts or not value.live:
            return {value: 1.0}
        if (times := factor(op)) is not None:
            return plus(self.of(op.live_inputs[0]), last=times)
        if op.name in ("add", "sub") and len(op.inputs) == 2:
            sign = op.kwargs.get("alpha", 1.0) * (1.0 if op.name == "add" else -1.0)
            return plus(*map(self.of, op.inputs), last=sign)
        return {value: 1.0}
