"""Attention, by PyTorch's `scaled_dot_product_attention`."""

from __future__ import annotations

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from ..forms import Sight, merge_heads, split_heads
from .layers import Linear
from .positions import Rope


@dataclass(frozen=True)
class Style:
    """The valid choices in an attention layer that its weights do not show."""

    swapped: bool = False  # the keys stand first in the product
    rope: Rope | None = None
    window: int | None = None  # a query sees keys that are nearer than this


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

    def __call__(self, x: Tensor, keys: Tensor, values: Tensor, sight: Sight) -> Tensor:
        q, k, v = self.operands(x, keys, values)
        mixed = merge_heads(F.scaled_dot_product_attention(q, k, v, self._visible(q, k, sight)))
        return self.out(mixed) if self.out else mixed

    def _visible(self, q: Tensor, k: Tensor, sight: Sight) -> Tensor:
        return sight.visible(q.shape[-2], k.shape[-2], self.style.window)
