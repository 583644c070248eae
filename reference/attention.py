"""Attention: each token gathers an average of the others, weighted by how well they match what it looks for."""

import math

import torch
from torch import Tensor, nn


def softmax(scores: Tensor) -> Tensor:  # (..., keys) -> (..., keys)
    """Turn each row of scores into weights that are positive and sum to 1."""
    # Shifting a row does not change its weights, and with its largest score at 0, exp cannot overflow.
    powers = (scores - scores.amax(dim=-1, keepdim=True)).exp()
    return powers / powers.sum(dim=-1, keepdim=True)


def attention(
    q: Tensor,  # (..., queries, head size)
    k: Tensor,  # (..., keys, head size)
    v: Tensor,  # (..., keys, value size)
    mask: Tensor | None = None,  # broadcasts to (..., queries, keys); True = may attend
    causal: bool = False,
) -> tuple[Tensor, Tensor]:  # output (..., queries, value size), weights (..., queries, keys)
    """softmax(q k^T / sqrt(head size)) v. The mask must leave every query at least one key."""
    # A dot product of n terms spreads like sqrt(n). Dividing by that keeps softmax from saturating.
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])  # (..., queries, keys)
    if causal:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(diagonal=1)
        scores = scores.masked_fill(future, -math.inf)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf)
    weights = softmax(scores)
    return weights @ v, weights


class Head(nn.Module):
    """One head: it learns what a token looks for (query), is found by (key) and hands over (value)."""

    def __init__(self, width: int, head_size: int, causal: bool = True) -> None:
        super().__init__()
        self.causal = causal
        self.query = nn.Linear(width, head_size, bias=False)
        self.key = nn.Linear(width, head_size, bias=False)
        self.value = nn.Linear(width, head_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:  # (batch, length, width) -> (batch, length, head size)
        output, _ = attention(self.query(x), self.key(x), self.value(x), causal=self.causal)
        return output


def split_heads(x: Tensor, heads: int) -> Tensor:  # (batch, length, width) -> (batch, heads, length, head size)
    """Cut each token's features into equal slices, then gather the slices by head."""
    batch, length, width = x.shape
    return x.view(batch, length, heads, width // heads).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:  # (batch, heads, length, head size) -> (batch, length, width)
    """Undo `split_heads`, last step first."""
    batch, heads, length, head_size = x.shape
    return x.transpose(1, 2).reshape(batch, length, heads * head_size)


class MultiHeadAttention(nn.Module):
    """Several heads side by side, computed at once, and a projection that mixes what they found."""

    def __init__(self, width: int, heads: int, causal: bool = True) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"A width of {width} cannot be split evenly among {heads} heads.")
        self.heads = heads
        self.causal = causal
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(
        self,
        x: Tensor,  # (batch, length, width)
        mask: Tensor | None = None,  # broadcasts to (batch, heads, queries, keys); True = may attend
    ) -> Tensor:  # (batch, length, width)
        q = split_heads(self.query(x), self.heads)  # (batch, heads, length, head size)
        k = split_heads(self.key(x), self.heads)
        v = split_heads(self.value(x), self.heads)
        output, _ = attention(q, k, v, mask, self.causal)
        return self.out(merge_heads(output))
