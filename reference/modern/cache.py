"""The key-value cache. Under a causal mask old tokens never change, so generation need only compute the new ones."""

import torch
from torch import Tensor, nn


class KVCache:
    """The keys and values that each attention layer has seen so far. Make a new one for each new text."""

    def __init__(self) -> None:
        self.seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def length(self, layer: nn.Module) -> int:
        """How many tokens the layer has seen, which is also the position of the next."""
        return self.seen[layer][0].shape[-2] if layer in self.seen else 0

    def extend(self, layer: nn.Module, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Add new keys and values, (batch, heads, length, head size), and return the old and new together."""
        if layer in self.seen:
            old_k, old_v = self.seen[layer]
            k, v = torch.cat([old_k, k], dim=-2), torch.cat([old_v, v], dim=-2)
        self.seen[layer] = k, v
        return k, v
