"""The closed form of additive attention: score = v . tanh(W [query; key] + b)."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..stages import Anatomy
from ..stages.ops import EXPONENTIALS
from ..tracing import Replay, Value, like, tensor
from .heads import Sight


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


def read_additive(anatomy: Anatomy) -> AdditiveLayer | None:
    """Both halves of the scoring network are affine, so replaying unit vectors through one pair gives them."""
    bend = next((op for op in anatomy.ops if op.name == "tanh"), None)
    later = [op for op in anatomy.ops if bend and op.index > bend.index]
    shift = next((op for op in later if op.name in EXPONENTIALS | {"max", "amax"}), None)
    if bend is None or shift is None or bend.inputs[0].origins != {"x", "memory"}:
        return None
    pair = [anatomy.trace.inputs["x"], anatomy.trace.inputs["memory"]]
    return AdditiveLayer(*_affine(pair, bend.inputs[0]), _affine(bend.outputs, shift.inputs[0])[0][0])


def _affine(sources: list[Value], target: Value) -> tuple[Tensor, Tensor]:
    replay, sizes = Replay(sources, [target]), [source.size for source in sources]

    def run(x: Tensor) -> Tensor:
        pieces = (like(piece, source.data) for piece, source in zip(x.split(sizes), sources, strict=True))
        return tensor(replay(*pieces)[0]).flatten().double()

    bias = run(torch.zeros(sum(sizes)))
    return torch.stack([run(unit) - bias for unit in torch.eye(sum(sizes))], dim=1), bias
