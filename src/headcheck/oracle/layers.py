"""Linear maps, norms and feed-forwards that read their numbers from the learner's own weights."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ..forms import ACTIVATIONS
from ..forms.norm import Statistics


def precise(weight: Tensor) -> Tensor:
    return weight.cpu().double()


@dataclass(eq=False)
class Linear:
    """An (out, in) matrix and its bias, as positions in some weights laid end to end. Position 0 is a fixed zero.

    One such table covers every layout: fused, interleaved, per head, transposed or repeated.
    """

    weights: list[Tensor]
    index: Tensor
    bias_index: Tensor
    first: Linear | None = None  # a layer that the input passes through on its way to this one

    @property
    def has_bias(self) -> bool:
        return bool(self.bias_index.any())

    def read(self) -> tuple[Tensor, Tensor]:
        flat = self._flat()
        matrix, bias = flat[self.index], flat[self.bias_index]
        if self.first is None:
            return matrix, bias
        inner, inner_bias = self.first.read()
        return matrix @ inner, matrix @ inner_bias + bias

    @torch.no_grad()
    def write(self, matrix: Tensor | float, bias: Tensor | float) -> None:
        flat = self._flat()
        flat[self.index] = torch.as_tensor(matrix).to(flat)
        flat[self.bias_index] = torch.as_tensor(bias).to(flat)
        for weight, numbers in zip(self.weights, flat[1:].split([w.numel() for w in self.weights]), strict=True):
            weight.copy_(numbers.view(weight.shape))

    def rows(self, chosen: Tensor | slice) -> Linear:
        return Linear(self.weights, self.index[chosen], self.bias_index[chosen], self.first)

    def shares_with(self, other: Linear) -> bool:
        """Whether the two are the same numbers, and not merely equal ones."""
        return bool(self.addresses(self.index.amax(dim=1)) & other.addresses(other.index.amax(dim=1)))

    def __call__(self, x: Tensor) -> Tensor:
        return F.linear(x, *self.read())

    def _flat(self) -> Tensor:
        return torch.cat([torch.zeros(1, dtype=torch.float64), *(precise(w).reshape(-1) for w in self.weights)])

    def addresses(self, entries: Tensor) -> set[tuple[int, int]]:
        """Where some entries of `index` are stored."""
        found, start = set(), 1
        positions = entries.flatten().tolist()
        for weight in self.weights:
            found |= {(weight.data_ptr(), at - start) for at in positions if start <= at < start + weight.numel()}
            start += weight.numel()
        return found


@dataclass(eq=False)
class NormLayer:
    centred: bool = True  # LayerNorm; RMSNorm if not
    eps: float = 1e-5
    gain: Tensor | None = None
    bias: Tensor | None = None
    gain_offset: float = 0.0  # some store the gain less one
    unbiased: bool = False
    eps_outside: bool = False

    @property
    def is_stock(self) -> bool:
        return not (self.unbiased or self.eps_outside)

    def read(self, width: int) -> tuple[Tensor, Tensor]:
        ones = torch.ones(width, dtype=torch.float64)
        gain = ones if self.gain is None else ones * precise(self.gain).flatten()[:width] + self.gain_offset
        return gain, 0 * ones if self.bias is None else ones * precise(self.bias).flatten()[:width]

    def standardise(self, x: Tensor) -> Tensor:
        return Statistics(self.centred, self.eps, self.unbiased, self.eps_outside)(x)

    def __call__(self, x: Tensor) -> Tensor:
        gain, bias = self.read(x.shape[-1])
        return self.standardise(x) * gain + bias


@dataclass(eq=False)
class FeedForwardLayer:
    up: Linear  # the one that is activated
    down: Linear
    activation: str
    multiplier: Linear | None = None  # in a gated feed-forward, the one that is not

    def __call__(self, x: Tensor) -> Tensor:
        hidden = ACTIVATIONS[self.activation](self.up(x))
        return self.down(hidden if self.multiplier is None else hidden * self.multiplier(x))
