"""Finds the line at which a backward pass first goes wrong.

A line is a suspect if it feeds a wrong gradient, and nothing that is right. Besides the right gradients, a value is
known to be right if it is the true gradient of something that the forward pass names.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..harness.text import names
from ..harness.text.syntax import nodes
from ..tracing import Spot
from .calling import to_tensor
from .text import Line, Text
from .watching import RETURNED


@dataclass(frozen=True)
class TrueSlope:
    """Of the output, along one direction of a value inside the forward pass."""

    name: str
    direction: Tensor
    slope: float
    tolerance: float

    @property
    def pattern(self) -> str:
        """The names that its gradient goes by."""
        return f"(d|g|grad){names.plain(self.name)}|{names.plain(self.name)}grad"

    def fits(self, gradient: Tensor) -> bool:
        same_shape = gradient.shape == self.direction.shape and self.slope != 0
        return same_shape and abs(float((gradient * self.direction).sum()) - self.slope) <= self.tolerance


def is_floats(value: Any) -> bool:
    return "float" in str(getattr(value, "dtype", "")) and bool(getattr(value, "shape", ()))


def arrays_in(variables: Mapping[str, Any]) -> dict[str, Tensor]:
    """By name: local variables, what is returned, and what `self` holds, directly or in a dict."""
    found = {name: value for name, value in variables.items() if name != RETURNED}
    found |= {f"self.{name}": value for name, value in getattr(variables.get("self"), "__dict__", {}).items()}
    returned = variables.get(RETURNED)
    found |= {f"{RETURNED} {n}": v for n, v in enumerate(returned if isinstance(returned, tuple) else [returned])}
    for name, held in list(found.items()):
        inside = held if isinstance(held, dict) else {"grad": getattr(held, "__dict__", {}).get("grad")}
        found |= {f"{name}[{key!r}]": value for key, value in inside.items()}
    return {name: to_tensor(value) for name, value in found.items() if is_floats(value)}


def backward_lines(text: Text) -> list[Line]:
    name = "backward" if text.definition.is_class else text.definition.name
    return text.lines_of(name)


def forward_lines(text: Text) -> list[Line]:
    beside = text.beside.name if text.beside else ""
    return text.lines_of(beside) or text.lines_of("forward") or text.lines_of("__call__")


def first_wrong_line(
    text: Text,
    record: Sequence[tuple[Spot, dict[str, Tensor]]],
    wrong: Sequence[Tensor],
    right: Sequence[Tensor],
    inner: Sequence[TrueSlope],
) -> Spot | None:
    """`record` holds the arrays after each line that ran."""
    lines = [line for line in backward_lines(text) if not line.is_head]
    made: dict[Line, dict[str, Tensor]] = {line: {} for line in lines}
    before: dict[str, Tensor] = {}
    for spot, arrays in record:
        new = {name: array for name, array in arrays.items() if name not in before or not _same(array, before[name])}
        for line in (line for line in lines if spot in line.spots):
            made[line] |= {name: array for name, array in new.items() if before or name in line.bound or "self" in name}
        before = arrays

    def giving(arrays: Sequence[Tensor]) -> list[Line]:
        firsts = (next((x for x in lines if any(_same(a, array) for a in made[x].values())), None) for array in arrays)
        return [line for line in firsts if line]

    def is_true(name: str, array: Tensor) -> bool:
        """`dh` must be the gradient of `h`, if there is an `h`."""
        return any(true.fits(array) for true in [each for each in inner if names.matches(each.pattern, name)] or inner)

    sound = giving(right) + [line for line in lines if any(is_true(*pair) for pair in made[line].items())]
    cleared = {fed for line in sound if line not in giving(wrong) for fed in _feeding(line, lines)}
    slices = [_feeding(line, lines) for line in giving(wrong)]
    shared = [line for line in lines if slices and all(line in each for each in slices) and line not in cleared]
    suspects = [line for line in shared if line.computes] or giving(wrong)

    def is_known_wrong(line: Line) -> bool:
        """It names the gradient of a forward value, and is the last to change that name."""
        is_last = not any(set(later.bound) & set(line.bound) for later in suspects[suspects.index(line) + 1 :])
        wanted = "|".join(true.pattern for true in inner)
        return is_last and line.sets(f"{wanted}|(d|grad)(x|inputs?)")

    found = next(filter(is_known_wrong, suspects), next(reversed(suspects or lines), None))
    return found.spot if found else None


def _same(one: Tensor, other: Tensor) -> bool:
    return one.numel() == other.numel() and one.flatten().equal(other.flatten())


def _feeding(last: Line, lines: Sequence[Line]) -> set[Line]:
    """A line, and those before it that its result depends on."""
    found, needed = {last}, _read_by(last)
    for line in reversed(lines[: lines.index(last)]):
        if needed & set(line.bound):
            found.add(line)
            needed |= _read_by(line)
    return found


def _read_by(line: Line) -> set[str]:
    return {node.id for node in nodes(line.node) if isinstance(node, ast.Name)} - {"self"}
