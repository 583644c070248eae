"""Attention in a sliding window, with a cache that forgets the keys which have left it."""

import torch
from torch import nn


class WindowedAttention(nn.Module):
    def __init__(self, width, heads, window=3):
        super().__init__()
        self.heads, self.window = heads, window
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, cache=None):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if cache is not None:
            k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
        places = torch.arange(k.shape[2])
        distance = places[-x.shape[1] :, None] - places
        scores = (q @ k.mT / k.shape[-1] ** 0.5).masked_fill((distance < 0) | (distance >= self.window), -torch.inf)
        output = self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        return output, (k[:, :, 1 - self.window :], v[:, :, 1 - self.window :])
