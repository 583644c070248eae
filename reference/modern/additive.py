"""Additive (Bahdanau) attention, from before the transformer: a small network scores each query against each key."""

import math

import torch
from torch import Tensor, nn

from ..attention import softmax


class AdditiveAttention(nn.Module):
    """score = w . tanh(W q + U k). It needs a hidden vector for every pair, which the dot product does without."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(
        self,
        q: Tensor,  # (batch, queries, width)
        k: Tensor,  # (batch, keys, width)
        v: Tensor,  # (batch, keys, value size)
        mask: Tensor | None = None,  # broadcasts to (batch, queries, keys); True = may attend
    ) -> tuple[Tensor, Tensor]:  # output (batch, queries, value size), weights (batch, queries, keys)
        pairs = torch.tanh(self.query(q)[:, :, None] + self.key(k)[:, None, :])  # (batch, queries, keys, width)
        scores = self.score(pairs).squeeze(-1)  # (batch, queries, keys)
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf)
        weights = softmax(scores)
        return weights @ v, weights
