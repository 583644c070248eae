"""Heads, and who may see whom."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor


def split_heads(x: Tensor, heads: int) -> Tensor:  # (batch, length, width) -> (batch, heads, length, head size)
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


@dataclass(frozen=True, eq=False)
class Sight:
    """Which keys each query may see."""

    causal: bool = False
    mask: Tensor | None = None  # (batch or 1, queries or 1, keys); True = may attend

    def visible(self, queries: int, keys: int, window: int | None = None) -> Tensor:  # (batch or 1, 1, queries, keys)
        distance = torch.arange(queries)[:, None] - torch.arange(keys)
        seen = distance >= (0 if self.causal else -keys)
        if window is not None:
            seen = seen & (distance.abs() < window)
        return (seen[None] if self.mask is None else seen & self.mask)[:, None]
