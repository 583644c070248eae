"""A block for tables, where every cell is a token. Rows and columns have no order, so there are no positions."""

import torch
from torch import Tensor, nn

from ..attention import MultiHeadAttention
from ..block import FeedForward, LayerNorm


class TableBlock(nn.Module):
    """Attention across columns, then across rows, then a feed-forward.

    The first `n_train` rows are labelled examples. The rest are to be predicted, and no other row may read them.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = LayerNorm(width)
        self.across_columns = MultiHeadAttention(width, heads, causal=False)
        self.norm2 = LayerNorm(width)
        self.across_rows = MultiHeadAttention(width, heads, causal=False)
        self.norm3 = LayerNorm(width)
        self.feed_forward = FeedForward(width)

    def forward(self, table: Tensor, n_train: int) -> Tensor:  # (batch, rows, columns, width) -> the same
        batch, rows, columns, width = table.shape
        x = table.reshape(batch * rows, columns, width)  # each row is a sequence of its cells
        x = x + self.across_columns(self.norm1(x))

        x = x.view(batch, rows, columns, width).transpose(1, 2).reshape(batch * columns, rows, width)  # each column
        labelled = torch.arange(rows, device=table.device) < n_train  # (keys,)
        x = x + self.across_rows(self.norm2(x), labelled)

        x = x.view(batch, columns, rows, width).transpose(1, 2)  # (batch, rows, columns, width)
        return x + self.feed_forward(self.norm3(x))
