"""The closed form of sinusoidal positions."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor


def angles(positions: Tensor, pairs: int, base: float, steps: int) -> Tensor:  # (length,) -> (length, pairs)
    return positions[:, None].double() * base ** (-torch.arange(pairs, dtype=torch.float64) / max(steps, 1))


def join_pairs(first: Tensor, second: Tensor, interleaved: bool) -> Tensor:
    return torch.stack([first, second], -1).flatten(-2) if interleaved else torch.cat([first, second], -1)


def split_pairs(x: Tensor, interleaved: bool) -> tuple[Tensor, Tensor]:
    half = x.shape[-1] // 2
    return (x[..., 0::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])


@dataclass(frozen=True)
class Sinusoid:
    base: float = 10000.0
    interleaved: bool = True
    sine_first: bool = True
    reaches_base: bool = False  # the slowest pair turns at exactly 1 / base, as in tensor2tensor
    start: int = 0
    follows_context: bool = False  # the base is the longest length that the model takes

    def for_context(self, context: int) -> Sinusoid:
        return replace(self, base=context) if self.follows_context else self

    def __call__(self, positions: Tensor, width: int) -> Tensor:
        turned = angles(positions + self.start, width // 2, self.base, width // 2 - self.reaches_base)
        waves = (turned.sin(), turned.cos())
        return join_pairs(waves[not self.sine_first], waves[self.sine_first], self.interleaved)


def sinusoids(bases: list[float], context: int) -> list[Sinusoid]:
    both = (True, False)
    return [
        Sinusoid(base, interleaved, sine_first, not short, start, follows_context=base not in bases)
        for start in (0, 1)
        for base in dict.fromkeys([*bases, context])
        for interleaved in both
        for sine_first in both
        for short in both
    ]
