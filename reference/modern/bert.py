"""A BERT-style encoder: with no causal mask, every token reads the whole text, left and right."""

import torch
from torch import Tensor, nn

from ..block import Block, LayerNorm


def over_keys(mask: Tensor | None) -> Tensor | None:  # (batch, keys) -> (batch, 1, 1, keys)
    """Line a padding mask up with the scores: it hides the same keys from every head and every query."""
    return None if mask is None else mask[:, None, None, :]


class BertEncoder(nn.Module):
    """Normalised embeddings, then post-norm blocks. It gives a vector for each token; a task adds its own head."""

    def __init__(
        self, vocab_size: int, context: int, width: int, heads: int, layers: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(vocab_size, width)
        self.position_embedding = nn.Embedding(context, width)
        self.embedding_norm = LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(width, heads, dropout, causal=False, pre_norm=False) for _ in range(layers))

    def forward(
        self,
        tokens: Tensor,  # (batch, length)
        mask: Tensor | None = None,  # (batch, length); True = may attend, False = padding
    ) -> Tensor:  # (batch, length, width)
        positions = torch.arange(tokens.shape[1], device=tokens.device)  # (length,)
        x = self.dropout(self.embedding_norm(self.token_embedding(tokens) + self.position_embedding(positions)))
        for block in self.blocks:
            x = block(x, over_keys(mask))
        return x
