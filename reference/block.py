"""The transformer block: attention moves information between tokens, and the feed-forward works on each alone."""

import math

import torch
from torch import Tensor, nn

from .attention import MultiHeadAttention


class LayerNorm(nn.Module):
    """Bring each token's features to mean 0 and variance 1, then apply a learned gain and bias."""

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.gain = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:  # (..., width) -> (..., width)
        centred = x - x.mean(dim=-1, keepdim=True)
        variance = centred.square().mean(dim=-1, keepdim=True)  # (..., 1)
        return centred / torch.sqrt(variance + self.eps) * self.gain + self.bias


def gelu(x: Tensor) -> Tensor:  # any shape -> the same
    """A smooth ReLU, in the tanh form that GPT-2 uses."""
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class FeedForward(nn.Module):
    """Widen, bend, narrow. Without the bend, the two layers would collapse into one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:  # (..., width) -> (..., width)
        return self.down(gelu(self.up(x)))


class Block(nn.Module):
    """Two residual steps. Pre-norm (GPT-2) normalises what each step reads; post-norm (2017, BERT), each sum."""

    def __init__(
        self, width: int, heads: int, dropout: float = 0.0, causal: bool = True, pre_norm: bool = True
    ) -> None:
        super().__init__()
        self.pre_norm = pre_norm
        self.norm1 = LayerNorm(width)
        self.attention = MultiHeadAttention(width, heads, causal)
        self.norm2 = LayerNorm(width)
        self.feed_forward = FeedForward(width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Tensor,  # (batch, length, width)
        mask: Tensor | None = None,  # broadcasts to (batch, heads, queries, keys); True = may attend
    ) -> Tensor:  # (batch, length, width)
        if self.pre_norm:
            x = x + self.dropout(self.attention(self.norm1(x), mask))
            return x + self.dropout(self.feed_forward(self.norm2(x)))
        x = self.norm1(x + self.dropout(self.attention(x, mask)))
        return self.norm2(x + self.dropout(self.feed_forward(x)))
