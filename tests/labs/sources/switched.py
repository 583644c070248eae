"""A GPT with every switch that the experiments look for. Its weights are stored (in, out), with q, k and v
interleaved head by head, which is as far from the reference's layout as we could get."""

import torch
import torch.nn.functional as F
from torch import nn


class Dense(nn.Module):
    def __init__(self, n_in, n_out, bias=True):
        super().__init__()
        self.w = nn.Parameter(0.02 * torch.randn(n_in, n_out))
        self.b = nn.Parameter(torch.zeros(n_out)) if bias else None

    def forward(self, x):
        return x @ self.w if self.b is None else x @ self.w + self.b


class Attention(nn.Module):
    def __init__(self, width, heads, causal=True, scale=True, qkv_bias=True):
        super().__init__()
        self.heads, self.causal, self.scale = heads, causal, scale
        self.qkv, self.out = Dense(width, 3 * width, qkv_bias), Dense(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        v, k, q = self.qkv(x).view(batch, length, self.heads, 3, -1).permute(3, 0, 2, 1, 4)
        scores = q @ k.transpose(-2, -1)
        if self.scale:
            scores = scores / q.shape[-1] ** 0.5
        if self.causal:
            scores = scores.masked_fill(torch.ones(length, length, dtype=torch.bool).triu(1), float("-inf"))
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, width))


class Block(nn.Module):
    def __init__(self, width, heads, causal=True, scale=True, residual=True, qkv_bias=True):
        super().__init__()
        self.residual = residual
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = Attention(width, heads, causal, scale, qkv_bias)
        self.up, self.down = Dense(width, 4 * width), Dense(4 * width, width)

    def forward(self, x):
        found = self.attention(self.norm1(x))
        x = x + found if self.residual else found
        made = self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))
        return x + made if self.residual else made


class SwitchedGPT(nn.Module):
    def __init__(
        self, vocab_size, context, width, heads, layers,
        causal=True, scale=True, residual=True, use_positions=True, qkv_bias=True,
    ):  # fmt: skip
        super().__init__()
        self.use_positions = use_positions
        self.tokens = nn.Parameter(0.02 * torch.randn(vocab_size, width))
        self.places = nn.Parameter(0.02 * torch.randn(1, context, width))
        self.blocks = nn.Sequential(*(Block(width, heads, causal, scale, residual, qkv_bias) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = Dense(width, vocab_size)

    def forward(self, ids):
        x = F.embedding(ids, self.tokens)
        if self.use_positions:
            x = x + self.places[:, : ids.shape[1]]
        return self.head(self.norm(self.blocks(x)))
