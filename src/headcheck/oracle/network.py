"""Layers joined into a block, a stack or a whole model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from ..forms import Sight
from ..forms.waves import Sinusoid
from .attention import AttentionLayer
from .layers import FeedForwardLayer, Linear, NormLayer, precise
from .positions import LearnedPositions


def _through(norm: NormLayer | None, x: Tensor) -> Tensor:
    return x if norm is None else norm(x)


@dataclass(eq=False)
class EmbeddingLayer:
    table: Tensor
    scale: float = 1.0
    positions: LearnedPositions | Sinusoid | None = None
    position_scale: float = 1.0
    segments: list[Tensor] = field(default_factory=list)  # further tables, of which row 0 is added

    def __call__(self, tokens: Tensor) -> Tensor:
        x = F.embedding(tokens, precise(self.table)) * self.scale
        if self.positions is not None:
            x = x + self.positions(torch.arange(tokens.shape[1]), x.shape[-1]) * self.position_scale
        return sum((precise(table)[0] for table in self.segments), x)


@dataclass(eq=False)
class Sublayer:
    layer: AttentionLayer | FeedForwardLayer
    role: str = "self"  # which sight its attention has: "self", "cross" or "encoder"
    pre: NormLayer | None = None
    branch: NormLayer | None = None
    post: NormLayer | None = None
    memory_norm: NormLayer | None = None
    shortcut: bool = True
    parallel: bool = False

    @property
    def norms(self) -> list[NormLayer]:
        return [norm for norm in (self.pre, self.branch, self.post) if norm is not None]


@dataclass(eq=False)
class Stack:
    sublayers: list[Sublayer]
    embedding: EmbeddingLayer | None = None
    lead: NormLayer | None = None
    final: NormLayer | None = None

    def enter(self, x: Tensor) -> Tensor:
        return _through(self.lead, x if self.embedding is None else self.embedding(x))

    def leave(self, x: Tensor) -> Tensor:
        return _through(self.final, x)

    def __call__(self, x: Tensor, memory: Tensor | None, values: Tensor | None, sights: Mapping[str, Sight]) -> Tensor:
        x = earlier = self.enter(x)
        for step in self.sublayers:
            read = _through(step.pre, earlier if step.parallel else x)
            if isinstance(step.layer, FeedForwardLayer):
                update = step.layer(read)
            elif memory is not None and (step.role == "cross" or len(self.sublayers) == 1):
                keys = _through(step.memory_norm, memory)
                update = step.layer(read, keys, keys if values is None else values, sights[step.role])
            else:
                update = step.layer(read, read, read, sights[step.role])
            update = _through(step.branch, update)
            earlier, x = x, _through(step.post, x + update if step.shortcut else update)
        return self.leave(x)


@dataclass(eq=False)
class Network:
    main: Stack
    encoder: Stack | None = None
    head: Linear | None = None
    head_scale: float = 1.0
    squashed: str = ""

    @property
    def stacks(self) -> list[Stack]:
        return [self.main] if self.encoder is None else [self.encoder, self.main]

    @property
    def sublayers(self) -> list[Sublayer]:
        return [step for stack in self.stacks for step in stack.sublayers]

    @property
    def attentions(self) -> list[AttentionLayer]:
        return [step.layer for step in self.sublayers if isinstance(step.layer, AttentionLayer)]

    @property
    def feed_forwards(self) -> list[FeedForwardLayer]:
        return [step.layer for step in self.sublayers if isinstance(step.layer, FeedForwardLayer)]

    @property
    def norms(self) -> list[NormLayer]:
        ends = [norm for stack in self.stacks for norm in (stack.lead, stack.final) if norm is not None]
        ends += [step.memory_norm for step in self.sublayers if step.memory_norm is not None]
        return [*(norm for step in self.sublayers for norm in step.norms), *ends]

    def score(self, x: Tensor) -> Tensor:
        if self.head is not None:
            x = self.head(x) * self.head_scale
        return getattr(x, self.squashed)(-1) if self.squashed else x

    def __call__(
        self,
        x: Tensor,
        memory: Tensor | None,
        values: Tensor | None,
        sights: Mapping[str, Sight],
    ) -> Tensor:
        if self.encoder is not None and memory is not None:
            memory = self.encoder(memory, None, None, sights)
        return self.score(self.main(x, memory, values, sights))
