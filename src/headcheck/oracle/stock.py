"""PyTorch's ready-made layers, run on the learner's weights wherever they can express the design."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..forms import ACTIVATIONS, Sight
from .attention import AttentionLayer
from .layers import FeedForwardLayer
from .network import Network, Stack, Sublayer


class Inexpressible(Exception):
    """PyTorch's layer has no switch for this design."""


def multi_head(layer: AttentionLayer, x: Tensor, keys: Tensor, values: Tensor, sight: Sight) -> Tensor:
    if not x.shape[-1] == keys.shape[-1] == values.shape[-1]:
        raise Inexpressible
    module = _attention_module(x.shape[-1], layer.heads)
    options = {"attn_mask": _hidden(layer, x, keys, sight), "need_weights": False}
    return functional_call(module, _attention_weights(layer, x.shape[-1]), (x, keys, values), options)[0]  # type: ignore[no-any-return]


def layers(network: Network, x: Tensor, memory: Tensor | None, sights: Mapping[str, Sight]) -> Tensor:
    """The network, with each of its blocks replaced by a `TransformerEncoderLayer` or `TransformerDecoderLayer`."""
    if x.ndim > 3:
        raise Inexpressible
    if network.encoder is not None and memory is not None:
        memory = _stack(network.encoder, memory, None, sights)
    return network.score(_stack(network.main, x, memory, sights))


def _stack(stack: Stack, x: Tensor, memory: Tensor | None, sights: Mapping[str, Sight]) -> Tensor:
    x = stack.enter(x)
    size = 2 if memory is None else 3
    for start in range(0, len(stack.sublayers), size):
        x = _block(stack.sublayers[start : start + size], x, memory, sights)
    return stack.leave(x)


def _block(steps: list[Sublayer], x: Tensor, memory: Tensor | None, sights: Mapping[str, Sight]) -> Tensor:
    *attending, last = steps
    feed_forward, width = last.layer, x.shape[-1]
    attentions = [step.layer for step in attending if isinstance(step.layer, AttentionLayer)]
    plain = all(len(s.norms) == 1 and s.shortcut and not (s.branch or s.parallel or s.memory_norm) for s in steps)
    if not (plain and isinstance(feed_forward, FeedForwardLayer) and len(attentions) == 1 + (memory is not None)):
        raise Inexpressible
    norms = [step.norms[0] for step in steps]
    if (
        feed_forward.multiplier
        or len({step.pre is None for step in steps}) > 1
        or len({a.heads for a in attentions}) > 1
    ):
        raise Inexpressible
    if not all(norm.centred and norm.is_stock for norm in norms):
        raise Inexpressible

    module = _block_module(width, attentions[0].heads, len(feed_forward.up.index), memory is not None)
    module.norm_first, module.activation = last.pre is not None, ACTIVATIONS[feed_forward.activation]  # type: ignore[assignment]
    pairs = {"linear1": feed_forward.up.read(), "linear2": feed_forward.down.read()}
    for number, norm in enumerate(norms, start=1):
        pairs[f"norm{number}"] = norm.read(width)
        getattr(module, f"norm{number}").eps = norm.eps
    weights = {f"{name}.{key}": pair[at] for name, pair in pairs.items() for at, key in enumerate(("weight", "bias"))}
    for name, attention in zip(("self_attn", "multihead_attn"), attentions, strict=False):
        weights |= {f"{name}.{key}": tensor for key, tensor in _attention_weights(attention, width).items()}
    given = [x] if memory is None else [x, memory]
    masks = [_hidden(a, x, keys, sights[s.role]) for a, keys, s in zip(attentions, given, attending, strict=True)]
    return functional_call(module, weights, (*given, *masks), tie_weights=False)  # type: ignore[no-any-return]


def _attention_weights(layer: AttentionLayer, width: int) -> dict[str, Tensor]:
    projections = layer.projections
    if layer.style.rope or len(projections) < 3 or any(p.index.shape != (width, width) for p in projections):
        raise Inexpressible
    if layer.out is not None and layer.out.index.shape != (width, width):
        raise Inexpressible
    order = (1, 0, 2) if layer.style.swapped else (0, 1, 2)
    matrices, biases = zip(*(projections[role].read() for role in order), strict=True)
    out = layer.out.read() if layer.out else (torch.eye(width).double(), torch.zeros(width).double())
    names = ("in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias")
    return dict(zip(names, (torch.cat(matrices), torch.cat(biases), *out), strict=True))


def _hidden(layer: AttentionLayer, x: Tensor, keys: Tensor, sight: Sight) -> Tensor:
    """In PyTorch's modules True hides, and the heads are folded into the batch."""
    visible = sight.visible(x.shape[1], keys.shape[1], layer.style.window)
    return ~visible.expand(len(x), layer.heads, -1, -1).flatten(0, 1)


# These stay in training mode, with no dropout: that keeps them off the fast path, which treats masks differently.
@cache
def _attention_module(width: int, heads: int) -> nn.Module:
    return nn.MultiheadAttention(width, heads, batch_first=True)


@cache
def _block_module(width: int, heads: int, hidden: int, decoder: bool) -> nn.Module:
    kind = nn.TransformerDecoderLayer if decoder else nn.TransformerEncoderLayer
    return kind(width, heads, hidden, dropout=0.0, batch_first=True)
