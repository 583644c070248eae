"""Reads which axes a product pairs, however it is written, and follows entries from one step to the next."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..tracing import Array, Op, Value, arrays_in, numbers, tensor
from ..tracing.graph import substitute
from .ops import CASTS, LAYOUT

SPARE = "0123456789"  # letters for axes that an equation does not name


class Unreadable(Exception):
    """A stage is laid out in a way that cannot be measured."""


@dataclass(frozen=True, eq=False)
class View:
    """Some values' entries in an order of our own. `index` counts through the values, laid end to end."""

    values: tuple[Value, ...]
    index: Tensor

    @staticmethod
    def of(value: Value) -> View:
        return View((value,), torch.arange(value.size).view(tuple(value.data.shape)))

    @staticmethod
    def joined(views: Sequence[View], axis: int) -> View:
        if len(views) == 1:
            return views[0]
        starts: dict[Value, int] = {}
        pieces = []
        for view in views:
            moves = []
            for value in view.values:
                start = starts.setdefault(value, sum(known.size for known in starts))
                moves.append(start + torch.arange(value.size))
            pieces.append(torch.cat(moves)[view.index])
        return View(tuple(starts), torch.cat(pieces, axis))

    def but(self, change: Callable[[Tensor], Tensor]) -> View:
        return View(self.values, change(self.index))

    def read(self, known: Mapping[Value, Array] | None = None) -> Tensor:
        """The recorded numbers, or those of a replay."""
        arrays = [numbers(value.data if known is None else known[value]) for value in self.values]
        return (arrays[0] if len(arrays) == 1 else torch.cat([array.reshape(-1) for array in arrays])).take(self.index)


class Product:
    """A contraction as an equation. `shared` axes are in both operands and the result; `inner` ones are summed."""

    def __init__(self, op: Op, first: Value, second: Value) -> None:
        operands = op.live_inputs[-2:]
        *letters, self.result = _equation(op, *(value.data.ndim for value in operands))
        self.first, self.second = letters if operands[0] is first else letters[::-1]
        self.values = {"first": first, "second": second, "result": op.outputs[0]}
        own = [dict(zip(named, v.data.shape, strict=True)) for named, v in ((self.first, first), (self.second, second))]
        self.sizes = {axis: max(sizes.get(axis, 1) for sizes in own) for axis in self.first + self.second}
        if op.name == "einsum":  # an axis of one entry that is spread over the other operand's is not its own
            own = [{axis: n for axis, n in sizes.items() if n == self.sizes[axis]} for sizes in own]
        both = own[0].keys() & own[1].keys()
        self.shared = "".join(axis for axis in self.result if axis in both)
        self.inner = "".join(axis for axis in self.first if axis in both and axis not in self.result)
        self.rows, self.columns = ("".join(a for a in self.result if a in sizes and a not in both) for sizes in own)
        # An axis that is summed in one operand alone pairs nothing.
        self.pairs = all(axis in both or axis in self.result or size == 1 for axis, size in self.sizes.items())

    def view(self, which: str, *groups: str) -> View:
        """An operand or the result, with one axis for each group of letters."""
        letters, order = getattr(self, which), "".join(groups)
        value = self.values[which]
        shape = [self.sizes[axis] for axis in letters] if which == "result" else tuple(value.data.shape)
        index = torch.arange(value.size).view(shape)
        index = index[tuple(slice(None) if axis in order else 0 for axis in letters)]
        kept = [axis for axis in letters if axis in order]
        kept += [axis for axis in order if axis not in kept]
        index = index.reshape(*index.shape, *[1] * (len(kept) - index.ndim)).permute([kept.index(a) for a in order])
        index = index.expand([self.sizes[axis] for axis in order])
        return View((value,), index.reshape([math.prod(self.sizes[axis] for axis in group) for group in groups]))


def _equation(op: Op, first: int, second: int) -> tuple[str, str, str]:
    if op.name == "einsum" and isinstance(op.args[0], str) and len(op.inputs) == 2:
        given, arrow, result = op.args[0].replace(" ", "").partition("->")
        terms = given.split(",")
        spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, (first, second), strict=True)]
        if not arrow:
            result = "..." + "".join(sorted(axis for axis in given if axis.isalpha() and given.count(axis) == 1))
        one, other, result = (
            term.replace("...", SPARE[:count][::-1])
            for term, count in zip([*terms, result], [*spare, max(spare)], strict=True)
        )
        if len(set(one)) == first and len(set(other)) == second:
            return one, other, result
    elif op.name in ("matmul", "bmm", "mm", "mv", "baddbmm") or (op.name == "dot" and second < 3):
        one, other = (SPARE[: max(rank - 2, 0)][::-1] for rank in (first, second))
        rows, columns = "i" * (first > 1), "j" * (second > 1)
        return f"{one}{rows}d", f"{other}d{columns}", max(one, other, key=len) + rows + columns
    raise Unreadable(f"`{op.name}` is a kind of product that headcheck cannot read")


def follow(tags: dict[Value, Tensor], ops: list[Op]) -> None:
    """Carry each entry's tag through some steps. An entry that comes from no tagged one gets -1."""

    def tags_of(value: Value) -> Array:
        found = tags[value] if value in tags else torch.full(tuple(value.data.shape), -1) if value.is_real else None
        return value.data if found is None else found if isinstance(value.data, Tensor) else found.numpy()

    for op in ops:
        tagged = [value for value in op.inputs if value in tags]
        overwrites = op.name == "setitem" and tagged == op.inputs[:1]
        if tagged and op.name in LAYOUT - CASTS - {"alias"} and not overwrites:
            moved = op.run(*substitute(op.args, Value, tags_of), **substitute(op.kwargs, Value, tags_of))
            tags.update(zip(op.outputs, map(tensor, arrays_in(moved)), strict=False))
        elif tagged and op.name == "pad" and isinstance(tagged[0].data, Tensor):
            tags[op.outputs[0]] = torch.nn.functional.pad(tags[tagged[0]], op.argument(1, "pad"), value=-1)
        elif whole := [value for value in tagged if value.size == op.outputs[0].size]:
            tags[op.outputs[0]] = tags[whole[0]].reshape(tuple(op.outputs[0].data.shape))
