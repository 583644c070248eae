"""Causal attention in one class, with a stored mask and dropout: what the reference has no place to plant."""

import torch
import torch.nn.functional as F
from torch import nn


class CausalSelfAttention(nn.Module):
    def __init__(self, width, heads, context, dropout=0.1):
        super().__init__()
        self.heads, self.size, self.rate = heads, width // heads, dropout
        self.query = nn.Linear(width, heads * self.size)
        self.key = nn.Linear(width, heads * self.size)
        self.value = nn.Linear(width, heads * self.size)
        self.out = nn.Linear(heads * self.size, width)
        self.register_buffer("past", torch.ones(context, context).tril())

    def forward(self, x, padding_mask=None):
        batch, length, _ = x.shape
        q = self.query(x).view(batch, length, self.heads, self.size).transpose(1, 2)
        k = self.key(x).view(batch, length, self.heads, self.size).transpose(1, 2)
        v = self.value(x).view(batch, length, self.heads, self.size).transpose(1, 2)
        scores = q @ k.transpose(-2, -1) / self.size**0.5
        scores = scores.masked_fill(self.past[:length, :length] == 0, -torch.inf)
        if padding_mask is not None:
            scores = scores.masked_fill(padding_mask[:, None, None, :], -torch.inf)
        weights = F.softmax(scores, dim=-1)
        weights = F.dropout(weights, self.rate, self.training)
        mixed = weights @ v
        merged = mixed.transpose(1, 2).reshape(batch, length, -1)
        return self.out(merged)
