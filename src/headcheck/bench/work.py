"""Work is one computation at one shape, the same for every contender. A job is one contender's way to do it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headcheck.bench.composed import Composed
from headcheck.bench.shapes import Shape
from headcheck.forms import merge_heads, split_heads
from headcheck.harness import Unit
from headcheck.oracle import twin_of


class Skipped(Exception):
    """This contender is not timed at this shape. The message says why."""


class Wrong(Exception):
    """This contender does not compute what it should, so it is not ranked at any shape."""


def exact(numbers: Tensor) -> Tensor:
    """Rounded to values that every dtype holds exactly, so that all start from the same numbers."""
    return numbers.bfloat16().to(numbers.dtype)


@dataclass(eq=False)
class Work:
    shape: Shape
    model: Unit | None = None  # the module whose weights and design everyone takes; None for attention on q, k and v

    @cached_property
    def inputs(self) -> list[Tensor]:
        """Queries, keys and values, or x alone: each (1, length, width), in float64."""
        if self.model is None:
            return [self._numbers(self.shape.width, seed) for seed in range(3)]
        return [self._numbers(self.model.instance.widths["x"], 0)]

    @cached_property
    def pull(self) -> Tensor:
        """The gradient that the backward pass starts from."""
        return self._numbers(self._output.shape[-1], 3)

    @cached_property
    def answer(self) -> list[Tensor]:
        """The output in float64 and, with a backward pass, the gradient of each input."""
        gradients = torch.autograd.grad(self._output, self._leaves, self.pull) if self.shape.backward else ()
        return [self._output.detach(), *gradients]

    @cached_property
    def flops(self) -> int:
        """Of the matrix products that the result needs: a causal mask halves the scores, and backward triples all."""
        shape = self.shape
        mixed, weights = shape.width, 0
        if self.model is not None:
            mixed = sum(attention.heads * attention.head_size for attention in self.precise.attentions)
            weights = sum(part.weight.numel() for part in self.precise.modules() if isinstance(part, nn.Linear))
        if shape.decoding:  # one query, against every key
            return 4 * shape.length * mixed + 2 * weights
        forward = (2 if shape.causal else 4) * shape.length**2 * mixed + 2 * shape.length * weights
        return forward * (3 if shape.backward else 1)

    @cached_property
    def precise(self) -> Composed:
        return self.composed().requires_grad_(False)

    def composed(self) -> Composed:
        assert self.model is not None
        return Composed(twin_of(self.model).network, self.shape.length, self.inputs[0].shape[-1], self.shape.causal)

    @cached_property
    def _leaves(self) -> list[Tensor]:
        return [x.detach().requires_grad_(self.shape.backward) for x in self.inputs]

    @cached_property
    def _output(self) -> Tensor:
        if self.model is not None:
            return self.precise(*self._leaves)
        q, k, v = (split_heads(x, self.shape.heads) for x in self._leaves)
        return merge_heads(F.scaled_dot_product_attention(q, k, v, is_causal=self.shape.causal))

    def _numbers(self, width: int, seed: int) -> Tensor:
        generator = torch.Generator().manual_seed(seed)
        return exact(torch.randn(1, self.shape.length, width, generator=generator)).double()


@dataclass(eq=False)
class Job:
    """All is built, cast and laid out beforehand: the timed call is `function(**arguments)` and no more."""

    function: Callable[..., Any]
    arguments: dict[str, Any]
    streams: list[Any]  # the arguments that hold the work's inputs, in the same order
    weights: list[Tensor] = field(default_factory=list)
    lay_out: Callable[[Tensor], Tensor] = lambda x: x  # from the work's layout to this job's
    pinned: Callable[[], AbstractContextManager[Any]] = nullcontext  # entered outside the timed call
    prefill: Callable[[], None] | None = None  # run before each call, and not timed
    result: int = 0  # which of the arrays that it returns is the output
    tolerance: float = 0.0  # where the code itself computes in a lower precision
    owns: Callable[[str], bool] = lambda file: False  # whether a file is the learner's
