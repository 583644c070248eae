"""Positions as the twin computes them."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..forms.waves import angles, join_pairs, split_pairs
from .layers import precise


@dataclass(eq=False)
class LearnedPositions:
    table: Tensor
    start: int = 0  # fairseq keeps the first rows for padding

    def __call__(self, positions: Tensor, width: int) -> Tensor:
        rows = precise(self.table).reshape(-1, width)
        return rows[(positions + self.start).clamp(max=len(rows) - 1)]


@dataclass(frozen=True)
class Rope:
    base: float = 10000.0
    interleaved: bool = True
    direction: int = 1
    share: float = 1.0  # of each head's channels

    def __call__(self, x: Tensor, positions: Tensor | None = None) -> Tensor:  # (..., length, head size)
        pairs = int(x.shape[-1] * self.share) // 2
        turning, still = x[..., : 2 * pairs], x[..., 2 * pairs :]
        turned = angles(torch.arange(x.shape[-2]) if positions is None else positions, pairs, self.base, pairs)
        turned = join_pairs(turned, turned, self.interleaved) * self.direction
        a, b = split_pairs(turning, self.interleaved)
        turning = turning * turned.cos() + join_pairs(-b, a, self.interleaved) * turned.sin()
        return torch.cat([turning, still], -1)


def ropes(bases: list[float]) -> list[Rope]:
    return [
        Rope(base, interleaved, direction, share)
        for share in (1.0, 0.5)
        for base in bases
        for direction in (1, -1)
        for interleaved in (True, False)
    ]
