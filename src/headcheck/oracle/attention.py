"""Attention, by PyTorch's `scaled_dot_product_attention`."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers import Linear
from .positions import Rope


def split_heads(x: Tensor, heads: int) -> Tensor:  # (batch, length, width) -> (batch, heads, length, head size)
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


@dataclass(frozen=True)
class Style:
    """The valid choices in an attention layer that its weights do not show."""

    swapped: bool = False  # the keys stand first in the product
    rope: Rope | None = None
    window: int | None = None  # a query sees keys that are nearer than this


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


@dataclass(eq=False)
class AttentionLayer:
    """A projection that is None leaves its input as it is. Grouped keys and values are written out for every head."""

    heads: int
    query: Linear | None = None
    key: Linear | None = None
    value: Linear | None = None
    out: Linear | None = None
    style: Style = Style()

    @property
    def projections(self) -> list[Linear]:
        return [linear for linear in (self.query, self.key, self.value) if linear is not None]

    def project(self, x: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first, second = (self.key, self.query) if self.style.swapped else (self.query, self.key)
        return first(x) if first else x, second(keys) if second else keys, self.value(values) if self.value else values

    def operands(self, x: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = (split_heads(projected, self.heads) for projected in self.project(x, keys, values))
        if rope := self.style.rope:
            q, k = rope(q), rope(k)
        return q, k, v

    def attention_weights(self, x: Tensor, keys: Tensor, values: Tensor, sight: Sight) -> Tensor:
        q, k, _ = self.operands(x, keys, values)
        each_key = torch.eye(k.shape[-2], dtype=k.dtype).expand(*k.shape[:-1], -1)
        return F.scaled_dot_product_attention(q, k, each_key, self._visible(q, k, sight))

    def __call__(self, x: Tensor, keys: Tensor, values: Tensor, sight: Sight) -> Tensor:
        q, k, v = self.operands(x, keys, values)
        mixed = merge_heads(F.scaled_dot_product_attention(q, k, v, self._visible(q, k, sight)))
        return self.out(mixed) if self.out else mixed

    def _visible(self, q: Tensor, k: Tensor, sight: Sight) -> Tensor:
        return sight.visible(q.shape[-2], k.shape[-2], self.style.window)
