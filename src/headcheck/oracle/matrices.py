"""Finds where a linear map's entries sit among the learner's weights, whatever their layout.

The steps from one token to its projection are replayed with every weight replaced by its own position. What comes
out for the j-th unit vector is then column j of the table of positions.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..forms import agree
from ..harness.errors import Unbound
from ..harness.weights import as_tensor
from ..stages.ops import constants
from ..stages.parts import weights_in
from ..tracing import Array, Replay, Value, like, tensor
from ..tracing.remembering import once
from .layers import Linear


def read_linear(sources: Sequence[Value], targets: Sequence[Value]) -> Linear:
    """The values come from a trace of one token."""
    ops = Replay(sources, targets).ops
    weights = weights_in(ops)
    # Rotary tables start with a cosine of 1 and a sine of 0. Spreading those switches the rotation off.
    tables = list(dict.fromkeys(table for op in ops if op.name == "mul" for table in constants(op)))
    unturned = [table.data * 0 + table.data.flatten()[0] for table in tables]
    replay = Replay([*sources, *weights, *tables], targets)
    index, bias_index = once("linear", replay, lambda: _positions(replay, len(sources), weights, unturned), unturned)
    return Linear([as_tensor(weight.data) for weight in weights], index, bias_index)


def _positions(replay: Replay, inputs: int, weights: list[Value], unturned: list[Array]) -> tuple[Tensor, Tensor]:
    """Of the matrix, and of the bias. The replay's first sources are the inputs."""
    sources = replay.sources[:inputs]
    sizes = [source.size for source in sources]

    def run(x: Tensor, numbers: list[Tensor]) -> Tensor:
        pieces = [like(piece, source.data) for piece, source in zip(x.split(sizes), sources, strict=True)]
        return torch.cat([tensor(result).flatten() for result in replay(*pieces, *numbers, *unturned)]).double()

    count = sum(weight.size for weight in weights)
    positions = torch.arange(1, count + 1, dtype=torch.float64).split([weight.size for weight in weights])
    tags = [like(numbers, weight.data) for numbers, weight in zip(positions, weights, strict=True)]
    ones = [tag * 0 + 1 for tag in tags]
    zero = torch.zeros(sum(sizes), dtype=torch.float64)

    def unit(column: int) -> Tensor:
        return zero.index_fill(0, torch.tensor(column), 1.0)

    response = run(unit(0), ones) - run(zero, ones)
    scale = float(response[response.abs().argmax()])  # any number that the code multiplies by on the way
    bias = run(zero, tags)
    probe = torch.linspace(-1, 2, len(zero), dtype=torch.float64).cos()
    actual = run(probe, [weight.data for weight in weights])

    def checked(columns: Tensor) -> Linear | None:
        index, bias_index = ((numbers / scale).nan_to_num(-1.0).round().long() for numbers in (columns, bias))
        if not all(int(table.min()) >= 0 and int(table.max()) <= count for table in (index, bias_index)):
            return None
        linear = Linear([as_tensor(weight.data) for weight in weights], index, bias_index)
        return linear if agree(linear(probe), actual / scale, 1e-3) else None

    if scale:
        first, second = run(unit(0), tags) - bias, run(unit(min(1, len(zero) - 1)), tags) - bias
        evenly_spaced = first[:, None] + (second - first)[:, None] * torch.arange(len(zero))
        found = checked(evenly_spaced) or checked(torch.stack([run(unit(j), tags) - bias for j in range(len(zero))], 1))
        if found is not None:
            return found.index, found.bias_index
    raise Unbound("One of its projections is not a single linear layer.")
