"""PyTorch's side of each race. Every kernel is pinned: one that refuses an input raises, and cannot fall back."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from headcheck.bench.composed import Attention, Composed
from headcheck.bench.devices import Cpu
from headcheck.bench.work import Job, Work
from headcheck.forms import ACTIVATIONS, Sight, agree, split_heads
from headcheck.harness import NotApplicable, Unbound, Unit
from headcheck.oracle import stock, twin_of
from headcheck.suite import design_of

COMPOSED, MULTI_HEAD, BLOCK = "nn.Linear + SDPA", "nn.MultiheadAttention", "nn.TransformerEncoderLayer"


def sdpa(backend: SDPBackend, work: Work, device: Cpu) -> Job:
    lay_out = partial(split_heads, heads=work.shape.heads)
    q, k, v = (_placed(lay_out(x), work, device) for x in work.inputs)
    arguments = {"query": q, "key": k, "value": v, "is_causal": work.shape.causal}
    pinned = partial(sdpa_kernel, backend)
    return Job(F.scaled_dot_product_attention, arguments, [q, k, v], [], lay_out, pinned)


def rival_of(unit: Unit) -> str:
    """The stock layer if it does the very same work, and otherwise the fused operations put together."""
    if not _has_twin(unit):
        raise Unbound("PyTorch has no layer that does the same work.")
    network, x = twin_of(unit).network, unit.input().x
    layer, first = network.attentions[0], network.sublayers[0]
    if layer.out is None or layer.style.window or design_of(unit.subject).values.get("grouped"):
        return COMPOSED
    if network.main.lead or network.main.final:
        return COMPOSED
    try:
        if unit.subject.kind == "block":
            stock.layers(network, x, None, {"self": Sight()})
            return BLOCK if len(network.sublayers) == 2 else COMPOSED
        stock.multi_head(layer, x, x, x, Sight())
    except stock.Inexpressible:
        return COMPOSED
    return COMPOSED if network.norms or first.shortcut else MULTI_HEAD


def _has_twin(unit: Unit) -> bool:
    try:
        return agree(twin_of(unit)(unit.input()), unit(unit.input()), max(1e-3, unit.subject.tolerance))
    except (Unbound, NotApplicable):
        return False


def module(name: str, work: Work, device: Cpu) -> Job:
    """The stock layers stay in training mode, with no dropout: their inference path would go round the pinned SDPA."""
    x, causal = _placed(work.inputs[0], work, device), work.shape.causal
    composed = work.composed()
    rival: nn.Module = composed
    arguments: dict[str, Any] = {"x": x}
    if name != COMPOSED:
        # They insist on a mask beside `is_causal`, and then pass only the flag on.
        mask = x.new_full((work.shape.length,) * 2, -torch.inf).triu_(1) if causal else None
        if name == MULTI_HEAD:
            rival = _multi_head(composed.attentions[0])
            arguments = {"query": x, "key": x, "value": x, "attn_mask": mask, "need_weights": False}
        else:
            rival, arguments = _block(composed), {"src": x, "src_mask": mask}
        arguments["is_causal"] = causal
    rival.to(x)
    weights = [weight for weight in rival.parameters() if weight.requires_grad]
    return Job(rival, arguments, [x], list(weights), pinned=partial(sdpa_kernel, list(device.fused.values())))


def cached(work: Work, device: Cpu) -> Job:
    """Its cache has room for the new token, which the step writes into it."""
    x = _placed(work.inputs[0], work, device)
    rival, last = work.composed().to(x), x[:, -1:].clone()
    return Job(
        rival, {"x": last}, [last], lay_out=lambda output: output[:, -1:],
        pinned=partial(sdpa_kernel, list(device.fused.values())), prefill=partial(rival.prefill, x),
    )  # fmt: skip


def _placed(x: Tensor, work: Work, device: Cpu) -> Tensor:
    return x.to(getattr(torch, work.shape.dtype)).contiguous().to(device.name)


def _multi_head(source: Attention) -> nn.MultiheadAttention:
    linears: list[Any] = [source.query, source.key, source.value, source.out]
    width, has_bias = len(source.query.weight), any(linear.bias is not None for linear in linears)
    rival = nn.MultiheadAttention(width, source.heads, bias=has_bias, batch_first=True)
    weights = {"in_proj_weight": torch.cat([p.weight for p in linears[:3]]), "out_proj.weight": linears[3].weight}
    if has_bias:
        biases = [p.weight.new_zeros(width) if p.bias is None else p.bias for p in linears]
        weights |= {"in_proj_bias": torch.cat(biases[:3]), "out_proj.bias": biases[3]}
    rival.load_state_dict(weights)
    return rival


def _block(source: Composed) -> nn.TransformerEncoderLayer:
    steps: list[Any] = source.stack.sublayers
    attention, feed_forward = (step.layer for step in steps)
    rival = nn.TransformerEncoderLayer(
        len(attention.query.weight), attention.heads, dim_feedforward=1, dropout=0.0,
        activation=ACTIVATIONS[feed_forward.activation], batch_first=True, norm_first=steps[0].pre is not None,
    )  # fmt: skip
    rival.self_attn, rival.linear1, rival.linear2 = _multi_head(attention), feed_forward.up, feed_forward.down
    for norm, step in zip((rival.norm1, rival.norm2), steps, strict=True):
        norm.load_state_dict(step.norms[0].state_dict())
        norm.eps = step.norms[0].source.eps
    return rival
