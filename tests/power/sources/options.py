"""Attention with options: a rotation that is off by default, from a stored table, and a window that may be None."""

import torch
from torch import nn


def swap(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


class CausalAttention(nn.Module):
    def __init__(self, width, heads, context, rotary=False, theta=10000.0, window=None):
        super().__init__()
        self.heads, self.rotary, self.window = heads, rotary, window
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        size = width // heads
        rates = theta ** (-torch.arange(0, size, 2) / size)
        angles = torch.arange(context)[:, None] * rates
        angles = torch.cat([angles, angles], -1)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        self.register_buffer("distance", torch.arange(context)[:, None] - torch.arange(context))
        self.scale = size**-0.5

    def turn(self, x):
        return x * self.cos[: x.shape[2]] + swap(x) * self.sin[: x.shape[2]]

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.rotary:
            q, k = self.turn(q), self.turn(k)
        distance = self.distance[: x.shape[1], : x.shape[1]]
        hidden = distance < 0 if self.window is None else (distance < 0) | (distance >= self.window)
        return self.out(mix(q, k, v, hidden, self.scale).transpose(1, 2).flatten(2))


def mix(q, k, v, hidden, factor):
    return (q @ k.mT * factor).masked_fill(hidden, -torch.inf).softmax(-1) @ v
