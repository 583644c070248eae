"""An encoder-decoder whose halves are built apart and handed in. styles.toml rewrites it."""

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, input_dim, hid_dim, heads, context):
        super().__init__()
        self.words = nn.Embedding(input_dim, hid_dim)
        self.positions = nn.Embedding(context, hid_dim)
        self.layer = nn.TransformerEncoderLayer(hid_dim, heads, 2 * hid_dim, 0.0, batch_first=True)

    def forward(self, src, src_padding=None):
        x = self.words(src) + self.positions(torch.arange(src.shape[1]))
        return self.layer(x, src_key_padding_mask=src_padding)


class Decoder(nn.Module):
    def __init__(self, output_dim, hid_dim, heads, context):
        super().__init__()
        self.words = nn.Embedding(output_dim, hid_dim)
        self.positions = nn.Embedding(context, hid_dim)
        self.layer = nn.TransformerDecoderLayer(hid_dim, heads, 2 * hid_dim, 0.0, batch_first=True)
        self.head = nn.Linear(hid_dim, output_dim)

    def forward(self, tgt, memory, memory_padding=None):
        x = self.words(tgt) + self.positions(torch.arange(tgt.shape[1]))
        future = torch.ones(tgt.shape[1], tgt.shape[1], dtype=torch.bool).triu(1)
        return self.head(self.layer(x, memory, future, memory_key_padding_mask=memory_padding))


class Seq2Seq(nn.Module):
    def __init__(self, encoder, decoder):
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def forward(self, src, tgt):
        return self.decoder(tgt, self.encoder(src))
