"""The closed form of additive attention: score = v . tanh(W [query; key] + b)."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from .attention import Sight


@dataclass(eq=False)
class AdditiveLayer:
    matrix: Tensor
    bias: Tensor
    scorer: Tensor

    def scores(self, queries: Tensor, keys: Tensor) -> Tensor:  # (batch, queries, keys)
        for_queries, for_keys = self.matrix.split([queries.shape[-1], keys.shape[-1]], dim=1)
        pairs = (queries @ for_queries.T)[:, :, None] + (keys @ for_keys.T)[:, None] + self.bias
        return pairs.tanh() @ self.scorer

    def weights(self, queries: Tensor, keys: Tensor, sight: Sight) -> Tensor:
        scores = self.scores(queries, keys)
        return scores.masked_fill(~sight.visible(*scores.shape[1:])[:, 0], -torch.inf).softmax(-1)
