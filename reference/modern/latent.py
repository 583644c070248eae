"""Latent attention, as in DeepSeek: keys and values are unpacked from one short vector, to keep a cache small."""

import torch
from torch import Tensor, nn

from ..attention import attention, merge_heads, split_heads
from .llama import RMSNorm
from .positions import rotary


class LatentAttention(nn.Module):
    """Causal attention whose keys have two parts: one from the latent, and one that is rotated and serves every head.

    The rotation depends on the position, so it could not be folded into the layer that unpacks the latent.
    """

    def __init__(self, width: int, heads: int, rank: int = 16, turned: int = 4) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"A width of {width} cannot be split evenly among {heads} heads.")
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.turned_query = nn.Linear(width, heads * turned, bias=False)
        self.turned_key = nn.Linear(width, turned, bias=False)
        self.pack = nn.Linear(width, rank, bias=False)
        self.norm = RMSNorm(rank)
        self.key = nn.Linear(rank, width, bias=False)
        self.value = nn.Linear(rank, width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:  # (batch, length, width) -> the same
        latent = self.norm(self.pack(x))  # (batch, length, rank)
        q_turned = rotary(split_heads(self.turned_query(x), self.heads))  # (batch, heads, length, turned)
        k_turned = rotary(split_heads(self.turned_key(x), 1)).expand_as(q_turned)
        q = torch.cat([split_heads(self.query(x), self.heads), q_turned], dim=-1)  # (..., head size + turned)
        k = torch.cat([split_heads(self.key(latent), self.heads), k_turned], dim=-1)
        v = split_heads(self.value(latent), self.heads)  # (batch, heads, length, head size)
        output, _ = attention(q, k, v, causal=True)
        return self.out(merge_heads(output))
