"""A Llama-style model: the GPT's outline, with RMSNorm, rotary positions, a gated feed-forward and grouped heads."""

import torch
from torch import Tensor, nn

from ..attention import attention, merge_heads, split_heads
from .cache import KVCache
from .positions import rotary


class RMSNorm(nn.Module):
    """Divide each token by the root of the mean of its squares: layer norm with no centring and no bias."""

    def __init__(self, width: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:  # (..., width) -> (..., width)
        return x / torch.sqrt(x.square().mean(dim=-1, keepdim=True) + self.eps) * self.gain


class GatedFeedForward(nn.Module):
    """SwiGLU: one projection decides, feature by feature, how much of another gets through."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = 8 * width // 3  # three matrices of this size cost what two of 4 * width do
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:  # (..., width) -> (..., width)
        gate = self.gate(x)  # (..., hidden)
        return self.down(gate * torch.sigmoid(gate) * self.up(x))


class GroupedAttention(nn.Module):
    """Causal, rotary attention in which a group of query heads shares its keys and values, to keep the cache small.

    With a `window`, each token sees only that many tokens, itself included.
    """

    def __init__(self, width: int, heads: int, kv_heads: int, window: int | None = None) -> None:
        super().__init__()
        if width % (2 * heads):
            raise ValueError(f"A width of {width} cannot be split among {heads} heads of an even size.")
        if heads % kv_heads:
            raise ValueError(f"{heads} heads cannot be split evenly into {kv_heads} groups.")
        self.heads = heads
        self.kv_heads = kv_heads
        self.window = window
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, kv_heads * (width // heads), bias=False)
        self.value = nn.Linear(width, kv_heads * (width // heads), bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, cache: KVCache | None = None) -> Tensor:  # (batch, length, width) -> the same
        past = 0 if cache is None else cache.length(self)
        q = rotary(split_heads(self.query(x), self.heads), past)  # (batch, heads, length, head size)
        k = rotary(split_heads(self.key(x), self.kv_heads), past)  # (batch, kv heads, length, head size)
        v = split_heads(self.value(x), self.kv_heads)
        if cache is not None:
            k, v = cache.extend(self, k, v)  # (batch, kv heads, past + length, head size)
        k = k.repeat_interleave(self.heads // self.kv_heads, dim=1)  # (batch, heads, past + length, head size)
        v = v.repeat_interleave(self.heads // self.kv_heads, dim=1)

        # The queries are the last of the positions, so the mask lines up with the last key, not the first.
        positions = torch.arange(k.shape[-2], device=x.device)
        distance = positions[past:, None] - positions  # (queries, keys)
        visible = distance >= 0
        if self.window is not None:
            visible = visible & (distance < self.window)
        output, _ = attention(q, k, v, visible)
        return self.out(merge_heads(output))


class LlamaBlock(nn.Module):
    """Two pre-norm residual steps, as in the GPT."""

    def __init__(self, width: int, heads: int, kv_heads: int, window: int | None = None) -> None:
        super().__init__()
        self.norm1 = RMSNorm(width)
        self.attention = GroupedAttention(width, heads, kv_heads, window)
        self.norm2 = RMSNorm(width)
        self.feed_forward = GatedFeedForward(width)

    def forward(self, x: Tensor, cache: KVCache | None = None) -> Tensor:  # (batch, length, width) -> the same
        x = x + self.attention(self.norm1(x), cache)
        return x + self.feed_forward(self.norm2(x))


class Llama(nn.Module):
    """There is no position table: order enters inside attention. With a `cache`, pass only the new tokens."""

    def __init__(
        self, vocab_size: int, width: int, heads: int, kv_heads: int, layers: int, window: int | None = None
    ) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(vocab_size, width)
        self.blocks = nn.ModuleList(LlamaBlock(width, heads, kv_heads, window) for _ in range(layers))
        self.final_norm = RMSNorm(width)
        self.head = nn.Linear(width, vocab_size, bias=False)

    def forward(
        self,
        tokens: Tensor,  # (batch, length)
        cache: KVCache | None = None,
    ) -> Tensor:  # logits (batch, length, vocab size)
        x = self.token_embedding(tokens)  # (batch, length, width)
        for block in self.blocks:
            x = block(x, cache)
        return self.head(self.final_norm(x))
