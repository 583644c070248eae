"""A text classifier made of library layers, which finds its padding by the pad id."""

import torch
import torch.nn.functional as F
from torch import nn


class Classifier(nn.Module):
    def __init__(self, vocab_size, context, width, heads, classes=5, pad_id=0):
        super().__init__()
        self.pad_id = pad_id
        self.tokens = nn.Embedding(vocab_size, width)
        self.places = nn.Parameter(torch.zeros(context, width))
        self.layer = nn.TransformerEncoderLayer(width, heads, 2 * width, 0.0, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, ids):
        padding = ids == self.pad_id
        x = self.tokens(ids) + self.places[: ids.shape[1]]
        x = self.layer(x, src_key_padding_mask=padding)
        pooled = x.masked_fill(padding[..., None], 0.0).sum(1) / (~padding).sum(1, keepdim=True)
        return self.head(F.dropout(pooled, 0.1, self.training))
