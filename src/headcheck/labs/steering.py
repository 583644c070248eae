"""Makes any attention layer ask the questions that we choose, and reads where it looks."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ..binding import Case, Subject, Unit
from ..binding.peeking import attention_weights
from ..oracle import Linear
from .building import Lacks, batches, build, switched_off


def query_and_key(unit: Unit) -> tuple[Linear, Linear]:
    layer = unit.network.attentions[0]
    first, second = layer.projections[:2]
    return (second, first) if layer.style.swapped else (first, second)


def head_size(unit: Unit) -> int:
    if unit.subject.weightless:
        return unit.instance.widths["x"] // unit.heads
    return len(query_and_key(unit)[0].index) // unit.attentions[0].heads


def head_of(subject: Subject, size: int, length: int, causal: bool, scaled: bool) -> Unit:
    """With two heads where it can have them: with one, the width and the head size are the same number."""
    flips = {} if scaled else switched_off(subject, "scaling")
    for heads in (2, 1):
        case = Case(length=length, keys=length, heads=heads, head_size=size, causal=causal)
        unit = build(subject, case, ("head_size", "length"), flips, "random")
        if head_size(unit) == size:
            return unit
    raise Lacks(f"cannot be built with a head size of {size}")


def looks(unit: Unit, *streams: Tensor) -> Tensor:  # -> (batch, queries, keys)
    """The first head's attention weights."""
    return torch.cat([attention_weights(unit, inputs)[:, 0] for inputs in batches(unit, *streams)]).detach()


def steered(
    unit: Unit,
    x: Tensor,  # (batch, length, features)
    asks: Tensor,  # (head size, features): it makes a token's query
    offers: Tensor,  # the same, for its key
) -> Tensor:  # (batch, queries, keys)
    """The weights of a head whose projections are these two matrices. It overwrites the unit's own."""
    width = unit.instance.widths["x"]
    if unit.subject.weightless:
        q, k = (_widened(x @ matrix.T, width) for matrix in (asks, offers))
        return looks(unit, q, k, torch.zeros(*x.shape[:2], unit.instance.widths["values"], dtype=x.dtype))
    query, key = query_and_key(unit)
    if query.shares_with(key):
        raise Lacks("makes its queries and keys with one projection")
    for linear, matrix in ((query, asks), (key, offers)):
        linear.write(_widened(matrix, width).repeat(unit.attentions[0].heads, 1), 0.0)
    return looks(unit, _widened(x, width))


def _widened(numbers: Tensor, width: int) -> Tensor:
    return F.pad(numbers, (0, width - numbers.shape[-1]))
