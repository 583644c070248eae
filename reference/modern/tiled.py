"""Tiled attention, the idea behind FlashAttention: the same result, without ever holding all the scores.

Softmax seems to need a whole row at once, for its maximum and its sum. But both can be kept running, tile by tile,
if all that has been gathered is rescaled whenever the maximum rises. This is the online softmax. Each tile stays in
the processor's cache, and the forward pass needs memory in proportion to the length, not to its square.
"""

import math

import torch
from torch import Tensor


def tiled_attention(
    q: Tensor,  # (..., queries, head size)
    k: Tensor,  # (..., keys, head size)
    v: Tensor,  # (..., keys, value size)
    mask: Tensor | None = None,  # broadcasts to (..., queries, keys); True = may attend
    causal: bool = False,
    tile: int = 128,
) -> Tensor:  # (..., queries, value size)
    """softmax(q k^T / sqrt(head size)) v, for `tile` queries and `tile` keys at a time."""
    queries, keys = q.shape[-2], k.shape[-2]
    scale = math.log2(math.e) / math.sqrt(q.shape[-1])  # e^x = 2^(x log2 e), and powers of 2 are quicker
    outputs = []
    for top in range(0, queries, tile):
        rows = slice(top, top + tile)
        q_tile = q[..., rows, :] * scale  # (..., tile, head size)
        # Start finite: after a tile with every key hidden, -inf minus -inf would be NaN.
        peak = torch.full_like(q_tile[..., :1], torch.finfo(q.dtype).min)  # (..., tile, 1)
        total = weighted = q.new_zeros(())

        for left in range(0, min(top + tile, keys) if causal else keys, tile):  # skips tiles wholly in the future
            columns = slice(left, left + tile)
            scores = q_tile @ k[..., columns, :].transpose(-2, -1)  # (..., tile, tile)
            if causal and left == top:
                scores += scores.new_full(scores.shape[-2:], -math.inf).triu(diagonal=1)
            if mask is not None:
                scores.masked_fill_(~mask.expand(*q.shape[:-1], keys)[..., rows, columns], -math.inf)

            # The peak cancels in the end, so it needs no gradient, and the scores may be overwritten.
            new_peak = torch.maximum(peak, scores.detach().amax(dim=-1, keepdim=True))
            powers = scores.sub_(new_peak).exp2_()
            rescale = (peak - new_peak).exp2()
            total = total * rescale + powers.sum(dim=-1, keepdim=True)  # (..., tile, 1)
            weighted = weighted * rescale + powers @ v[..., columns, :]  # (..., tile, value size)
            peak = new_peak
        outputs.append(weighted / total)
    return torch.cat(outputs, dim=-2)
