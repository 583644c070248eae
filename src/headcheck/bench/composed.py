"""Any design that the oracle knows, put together from PyTorch's fused operations, with its weights copied in."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from headcheck.forms import Sight, merge_heads, split_heads
from headcheck.forms.waves import angles, join_pairs
from headcheck.oracle import (
    AttentionLayer,
    FeedForwardLayer,
    Linear,
    Network,
    NormLayer,
    Rope,
)


def linear(source: Linear) -> nn.Linear:
    matrix, bias = source.read()
    copy = nn.Linear(1, 1, bias=False)
    copy.weight = nn.Parameter(matrix.detach())
    if source.has_bias:
        copy.bias = nn.Parameter(bias.detach())
    return copy


class Norm(nn.Module):
    def __init__(self, source: NormLayer, width: int) -> None:
        super().__init__()
        self.source = source
        self.weight, self.bias = (nn.Parameter(numbers.detach()) for numbers in source.read(width))

    def forward(self, x: Tensor) -> Tensor:
        source = self.source
        if source.is_stock and source.centred:
            return F.layer_norm(x, self.weight.shape, self.weight, self.bias, source.eps)
        if source.is_stock and source.bias is None:
            return F.rms_norm(x, self.weight.shape, self.weight, source.eps)
        return source.standardise(x) * self.weight + self.bias


class Rotation(nn.Module):
    """Rotary positions, with the angles worked out beforehand."""

    def __init__(self, rope: Rope, length: int, head_size: int) -> None:
        super().__init__()
        self.interleaved, self.pairs = rope.interleaved, int(head_size * rope.share) // 2
        turned = angles(torch.arange(length), self.pairs, rope.base, self.pairs) * rope.direction
        self.cos, self.sin = (nn.Parameter(wave, requires_grad=False) for wave in (turned.cos(), turned.sin()))

    def forward(self, x: Tensor) -> Tensor:
        turning, still = x[..., : 2 * self.pairs], x[..., 2 * self.pairs :]
        a, b = (turning[..., 0::2], turning[..., 1::2]) if self.interleaved else turning.chunk(2, -1)
        cos, sin = self.cos[-x.shape[-2] :], self.sin[-x.shape[-2] :]  # a short input is the end of the sequence
        turned = join_pairs(a * cos - b * sin, b * cos + a * sin, self.interleaved)
        return torch.cat([turned, still], -1) if still.numel() else turned


class Attention(nn.Module):
    def __init__(self, layer: AttentionLayer, length: int, causal: bool) -> None:
        super().__init__()
        query, key, value = layer.projections
        query, key = (key, query) if layer.style.swapped else (query, key)
        self.heads, self.head_size = layer.heads, len(query.index) // layer.heads
        self.repeats = repeats_in(layer)
        self.query = linear(query)
        self.key, self.value = (linear(self._once_a_group(source)) for source in (key, value))
        self.out = linear(layer.out) if layer.out else nn.Identity()
        self.rotate = Rotation(layer.style.rope, length, self.head_size) if layer.style.rope else nn.Identity()
        window = self.window = layer.style.window
        self.causal = causal and window is None
        self.visible: Tensor | None
        self.register_buffer("visible", None if window is None else Sight(causal).visible(length, length, window))
        self.cache: tuple[Tensor, Tensor] | None = None
        self.keeps = False  # whether the next call fills the cache

    def _once_a_group(self, source: Linear) -> Linear:
        return source.rows(torch.arange(len(source.index)).view(self.heads, -1)[:: self.repeats].flatten())

    def forward(self, x: Tensor, *_: object) -> Tensor:
        """The stack also hands it keys, values and a mask. Here those are `x` itself, and its own."""
        q = self.rotate(split_heads(self.query(x), self.heads))
        k, v = (split_heads(project(x), self.heads // self.repeats) for project in (self.key, self.value))
        k = self.rotate(k)
        if self.cache is not None:
            return self.out(self._step(q, k, v, *self.cache))
        if self.keeps:  # all but the last position, whose room is left empty
            self.cache = _with_room(k), _with_room(v)
        if self.repeats > 1:
            k, v = k.repeat_interleave(self.repeats, 1), v.repeat_interleave(self.repeats, 1)
        return self.out(merge_heads(F.scaled_dot_product_attention(q, k, v, self.visible, is_causal=self.causal)))

    def _step(self, q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """The last token alone. The heads of a group go in as queries of one head, so that no key is copied."""
        keys[:, :, -1:], values[:, :, -1:] = k, v
        seen = slice(-self.window if self.window else None, None)
        grouped = q.reshape(1, -1, self.repeats, self.head_size)
        return F.scaled_dot_product_attention(grouped, keys[:, :, seen], values[:, :, seen]).reshape(1, 1, -1)


def _with_room(x: Tensor) -> Tensor:
    return F.pad(x[:, :, :-1], (0, 0, 0, 1)).contiguous()


def repeats_in(layer: AttentionLayer) -> int:
    """How many heads in a row share their keys and values."""
    query, key, value = layer.projections
    shared = (query if layer.style.swapped else key, value)
    firsts = (source.index[:, 0].view(layer.heads, -1)[:, 0] for source in shared)
    return min(int(rows.unique_consecutive(return_counts=True)[1].min()) for rows in firsts)


class Composed(nn.Module):
    """The oracle's own wiring, with each of its layers swapped for a module that holds its weights."""

    def __init__(self, network: Network, length: int, width: int, causal: bool) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        self._makers: dict[type, Any] = {
            Linear: linear,
            NormLayer: lambda norm: Norm(norm, width),
            AttentionLayer: lambda layer: Attention(layer, length, causal),
        }
        sublayers = [self._swapped(step) for step in network.main.sublayers]
        self.stack = replace(self._swapped(network.main), sublayers=sublayers)

    def _swapped(self, holder: Any) -> Any:
        changes = {}
        for name, part in vars(holder).items():
            if isinstance(part, FeedForwardLayer):
                changes[name] = self._swapped(part)
            elif type(part) in self._makers:
                changes[name] = self._makers[type(part)](part)
                self.parts.append(changes[name])
        return replace(holder, **changes)

    @property
    def attentions(self) -> list[Attention]:
        return [part for part in self.parts if isinstance(part, Attention)]

    def forward(self, x: Tensor) -> Tensor:
        return self.stack(x, None, None, {"self": Sight()})

    def prefill(self, x: Tensor) -> None:
        """From now on it is given the last token of `x` alone."""
        for attention in self.attentions:
            attention.keeps, attention.cache = True, None
        self(x)
