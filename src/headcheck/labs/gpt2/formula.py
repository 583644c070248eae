"""GPT-2 written out, with a switch for each way in which a model that can hold its weights may differ from it.

It explains a gap. It never decides a match: that is done against the `transformers` model.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from ...forms import ACTIVATIONS, Sight, merge_heads, split_heads
from ...oracle import NormLayer
from .checkpoint import Checkpoint, Pair


@dataclass(frozen=True)
class Design:
    """The defaults are GPT-2's."""

    activation: str = "gelu-tanh"
    eps: float = 1e-5
    centred: bool = True
    unbiased: bool = False
    eps_outside: bool = False
    norm_gain: bool = True
    norm_bias: bool = True
    final_norm: bool = True
    qkv_bias: tuple[bool, ...] = (True, True, True)
    out_bias: bool = True
    up_bias: bool = True
    down_bias: bool = True
    token_scale: float = 1.0
    position_scale: float = 1.0
    head_scale: float = 1.0
    window: int | None = None


def logits(checkpoint: Checkpoint, design: Design, tokens: Tensor) -> Tensor:
    def norm(x: Tensor, weights: Pair) -> Tensor:
        gain, bias = weights[0] if design.norm_gain else None, weights[1] if design.norm_bias else None
        return NormLayer(design.centred, design.eps, gain, bias, 0.0, design.unbiased, design.eps_outside)(x)

    def linear(x: Tensor, weights: Pair, has_bias: bool) -> Tensor:
        return F.linear(x, weights[0].double(), weights[1].double() if has_bias else None)

    length, heads = tokens.shape[1], checkpoint.config.n_head
    visible = Sight(causal=True).visible(length, length, design.window)
    x = checkpoint.tokens[tokens].double() * design.token_scale
    x = x + checkpoint.positions[:length].double() * design.position_scale
    for block in checkpoint.blocks():
        read = norm(x, block.norms[0])
        q, k, v = (
            split_heads(linear(read, *pair), heads) for pair in zip(block.projections, design.qkv_bias, strict=True)
        )
        x = x + linear(merge_heads(F.scaled_dot_product_attention(q, k, v, visible)), block.out, design.out_bias)
        hidden = linear(norm(x, block.norms[1]), block.up, design.up_bias)
        x = x + linear(ACTIVATIONS[design.activation](hidden), block.down, design.down_bias)
    x = norm(x, checkpoint.final_norm) if design.final_norm else x
    return F.linear(x, checkpoint.head.double()) * design.head_scale
