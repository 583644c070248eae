"""Where the entries of a linear layer or a norm are kept, whichever way round and however they are fused."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ..stages import Norm
from ..stages.ops import is_bias
from ..stages.owners import noise
from ..tracing import Op, Replay, Value, like, numbers
from .side import Side
from .tags import carry, filled, partners, run


class Unread(Exception):
    """A stage's weights are arranged in a way of their own."""


@dataclass(frozen=True, eq=False)
class Slot:
    """A matrix or a vector, by what it does: entry (j, i) has the address rows[j] + columns[i]."""

    rows: Tensor
    columns: Tensor = field(default_factory=lambda: torch.zeros(1))  # the first is 0
    offset: float = 0.0  # what the code adds to it: 1 for a gain of `1 + w`

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)


Slots = dict[str, Slot]


class Linear:
    """Run with addresses for weights and a single 1 for input, a layer says where each of its entries is."""

    def __init__(self, side: Side, op: Op) -> None:
        learned = sorted((value for value in op.inputs if value.learned), key=lambda value: -value.size)
        self.side, self.op, self.source, self.matrix, self.own_bias = (
            side,
            op,
            op.live_inputs[0],
            *learned[:1],
            learned[1:],
        )
        if not self.source.size or self.source.data.shape[-1] not in self.matrix.data.shape:
            raise Unread
        addresses = {self.matrix: side.addresses(self.matrix) + 1}

        def picked(where: tuple[object, ...]) -> Tensor:
            x = filled(self.source, 0.0)
            x[where] = 1  # type: ignore[index]
            found = run(op, {**addresses, self.source: x}, 0.0)[0]
            return found.masked_fill(found == 0, torch.inf) - 1

        *leading, width = self.source.data.shape
        first = (0,) * len(leading)
        self.outputs = picked((..., 0))  # for each entry of the result, the start of its row
        self.step = float(picked((*first, min(1, width - 1))).min() - picked((*first, 0)).min())
        self._picked = picked if self.matrix.data.ndim > 2 else None

    @property
    def columns(self) -> Tensor:
        return self.step * torch.arange(self.source.data.shape[-1], dtype=torch.float64)

    @cached_property
    def inputs(self) -> Tensor:
        """For each entry of its input, the start of that entry's column."""
        leading = tuple(self.source.data.shape[:-1])
        if self._picked is None:
            return (self.outputs.min() + self.columns).expand(*leading, -1)
        places = torch.ones(leading).nonzero().tolist()
        return torch.stack([self._picked((*place, 0)).min() for place in places]).view(*leading, 1) + self.columns

    @property
    def across(self) -> Tensor:
        """From the start of a column to each of its entries."""
        row = self.outputs.reshape(-1, self.outputs.shape[-1])[0]
        summed = self.source.data[..., 0].reshape(-1).shape[0] * len(row) // self.outputs.numel()
        return (row - row[0]) / max(summed, 1)  # heads that are summed in the product each add their own

    def bias(self, rows: Tensor, later: list[Op]) -> Tensor | None:
        """The addresses of the numbers that are added to some of its rows, by itself or by a later step."""
        if self.own_bias:
            return partners(rows, self.outputs, self.side.addresses(self.own_bias[0]))
        adding = [op for op in later if is_bias(op)]
        tags = carry({self.op.outputs[0]: self.outputs}, later) if adding else {}
        for op in (op for op in adding if op.outputs[0] in tags):
            added = next(value for value in op.inputs if value.learned)
            if (found := partners(rows, tags[op.outputs[0]], self.side.addresses(added))) is not None:
                return found
        return None


def rows_slots(name: str, linears: list[Linear], rows: Tensor, later: list[Op]) -> Slots:
    """Some rows of one or more layers that read the stream, with their biases."""
    biases, columns = torch.full_like(rows, torch.nan), None
    for linear in linears:
        own = torch.isin(rows, linear.outputs)
        if own.any():
            columns, found = linear.columns, linear.bias(rows[own], later)
            biases[own] = torch.nan if found is None else found
    if columns is None:
        raise Unread
    return {name: Slot(rows, columns)} | ({f"{name} bias": Slot(biases)} if biases.isfinite().all() else {})


def columns_slots(name: str, linear: Linear, starts: Tensor, later: list[Op]) -> Slots:
    """Some columns of a layer that writes to the stream, with its bias."""
    rows = starts[0] + linear.across
    bias = linear.bias(rows, later)
    return {name: Slot(rows, starts - starts[0])} | ({} if bias is None else {f"{name} bias": Slot(bias)})


def norm_slots(side: Side, norm: Norm) -> Slots:
    """A bias is the weight that moves every result by as much as it moves itself."""
    leaves = norm.weights
    replay, x = (
        Replay([norm.source, *leaves], [norm.output]),
        like(noise(tuple(norm.source.data.shape)), norm.source.data),
    )

    def result(raised: Value | None) -> Tensor:
        return numbers(replay(x, *(like(filled(leaf, leaf is raised), leaf.data) for leaf in leaves))[0])

    found, at_zero = {}, result(None)
    for leaf in leaves:
        addresses = side.addresses(leaf).flatten()
        if ((result(leaf) - at_zero - 1).abs() < 0.02).all():
            found["bias"] = Slot(addresses)
        else:
            found["gain"] = Slot(addresses, offset=float(at_zero.abs().max() > 0.1))
    return found
