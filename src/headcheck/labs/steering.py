"""Makes any attention layer ask the questions that we choose, and reads where it looks."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..harness import Case, Harness, Unit
from ..oracle import AttentionLayer, Linear, twin_of
from ..suite.sized import Lacks, build, looks


def query_and_key(layer: AttentionLayer) -> tuple[Linear, Linear]:
    first, second = layer.projections[:2]
    return (second, first) if layer.style.swapped else (first, second)


def head_size(unit: Unit) -> int:
    if unit.subject.weightless:
        return unit.instance.widths["x"] // unit.heads
    return len(query_and_key(twin_of(unit).network.attentions[0])[0].index) // twin_of(unit).attentions[0].heads


def head_of(subject: Harness, size: int, length: int, causal: bool, flips: dict[str, bool]) -> Unit:
    """With two heads where it can have them: with one, the width and the head size are the same number."""
    for heads in (2, 1):
        case = Case(length=length, keys=length, heads=heads, head_size=size, causal=causal)
        unit = build(subject, case, ("head_size", "length"), flips, "random", hidden=size)
        if head_size(unit) == size:
            return unit
    raise Lacks(f"cannot be built with a head size of {size}")


def steer(
    unit: Unit,
    asks: Tensor,  # (head size, features): it makes a token's query
    offers: Tensor,  # the same, for its key
) -> Callable[[Tensor], Tensor]:  # tokens (batch, length, features) -> weights (batch, queries, keys)
    """Make a head whose projections are these two matrices. They overwrite the unit's own."""
    widths = unit.instance.widths

    def bare(x: Tensor) -> Tensor:
        q, k = (_widened(x @ matrix.T, widths["x"]) for matrix in (asks, offers))
        return looks(unit, q, k, x.new_zeros(*x.shape[:2], widths["values"]))

    if unit.subject.weightless:
        return bare
    layer = twin_of(unit).network.attentions[0]
    query, key = query_and_key(layer)
    if query.shares_with(key):
        raise Lacks("makes its queries and keys with one projection")
    if twin_of(unit).network.sublayers[0].pre:
        raise Lacks("normalises its input first")
    for linear, matrix in ((query, asks), (key, offers)):
        overwrite(linear, _widened(matrix, widths["x"]).repeat(layer.heads, 1), 0.0)
    return lambda x: looks(unit, _widened(x, widths["x"]))


def overwrite(linear: Linear, matrix: Tensor, bias: Tensor | float) -> None:
    """Where two layers in a row make one projection, the first is set to pass its input on."""
    if linear.first is not None:
        linear.first.write(torch.eye(*linear.first.index.shape), 0.0)
    linear.write(matrix, bias)


def _widened(numbers: Tensor, width: int) -> Tensor:
    return F.pad(numbers, (0, width - numbers.shape[-1]))
