import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn


@dataclass
class Config:
    vocab_size: int = 50257
    block_size: int = 1024
    n_layer: int = 12
    n_head: int = 12
    n_embd: int = 768
    dropout: float = 0.1


class LayerNorm(nn.Module):
    """Normalise the last axis. Do not use PyTorch's own."""

    def __init__(self, dim, eps=1e-5):
        super().__init__()
        ### BEGIN SOLUTION
        self.gain = nn.Parameter(torch.ones(dim))
        self.shift = nn.Parameter(torch.zeros(dim))
        self.eps = eps
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        mean = x.mean(-1, keepdim=True)
        variance = x.var(-1, keepdim=True, unbiased=False)
        normed = (x - mean) / torch.sqrt(variance + self.eps)
        return self.gain * normed + self.shift
        ### END SOLUTION


def attention(q, k, v, mask=None):
    """q, k, v: (batch, heads, T, d). The mask is True where a query may look."""
    ### BEGIN SOLUTION
    scores = q @ k.transpose(-2, -1)
    scores = scores / math.sqrt(q.shape[-1])
    if mask is not None:
        scores = scores.masked_fill(~mask, float("-inf"))
    weights = F.softmax(scores, dim=-1)
    return weights @ v
    ### END SOLUTION


class SelfAttention(nn.Module):
    def __init__(self, config):
        super().__init__()
        ### BEGIN SOLUTION
        self.query = nn.Linear(config.n_embd, config.n_embd)
        self.key = nn.Linear(config.n_embd, config.n_embd)
        self.value = nn.Linear(config.n_embd, config.n_embd)
        self.out = nn.Linear(config.n_embd, config.n_embd)
        self.drop = nn.Dropout(config.dropout)
        self.heads = config.n_head
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        B, T, C = x.shape
        q, k, v = self.query(x), self.key(x), self.value(x)
        q, k, v = (z.view(B, T, self.heads, -1).transpose(1, 2) for z in (q, k, v))
        y = attention(q, k, v, torch.ones(T, T, dtype=torch.bool).tril())
        y = y.transpose(1, 2).reshape(B, T, C)
        return self.drop(self.out(y))
        ### END SOLUTION


class Block(nn.Module):
    """Pre-norm, with a GELU feed-forward that is four times as wide."""

    def __init__(self, config):
        super().__init__()
        ### BEGIN SOLUTION
        self.ln1 = LayerNorm(config.n_embd)
        self.attn = SelfAttention(config)
        self.ln2 = LayerNorm(config.n_embd)
        self.up = nn.Linear(config.n_embd, 4 * config.n_embd)
        self.down = nn.Linear(4 * config.n_embd, config.n_embd)
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        x = x + self.attn(self.ln1(x))
        x = x + self.down(F.gelu(self.up(self.ln2(x))))
        return x
        ### END SOLUTION


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        ### BEGIN SOLUTION
        self.context = config.block_size
        self.words = nn.Embedding(config.vocab_size, config.n_embd)
        self.places = nn.Embedding(config.block_size, config.n_embd)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.n_layer))
        self.last = LayerNorm(config.n_embd)
        self.head = nn.Linear(config.n_embd, config.vocab_size, bias=False)
        ### END SOLUTION

    def forward(self, idx, targets=None):
        """Gives the logits, and the loss if there are targets."""
        ### BEGIN SOLUTION
        x = self.words(idx)
        x = x + self.places(torch.arange(idx.shape[1]))
        for block in self.blocks:
            x = block(x)
        x = self.last(x)
        logits, loss = self.head(x), None
        if targets is not None:
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        return logits, loss
        ### END SOLUTION

    @torch.no_grad()
    def generate(self, idx, max_new_tokens, temperature=1.0, top_k=None):
        ### BEGIN SOLUTION
        for _ in range(max_new_tokens):
            logits = self(idx[:, -self.context :])[0][:, -1]
            logits = logits / temperature
            if top_k is not None:
                logits = logits.masked_fill(logits < logits.topk(top_k).values[:, -1:], float("-inf"))
            idx = torch.cat([idx, torch.multinomial(logits.softmax(-1), 1)], dim=1)
        return idx
        ### END SOLUTION
