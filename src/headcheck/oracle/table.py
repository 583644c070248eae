"""Attention over a table: within each row, and within each column over the labelled rows."""

from __future__ import annotations

from torch import Tensor

from .attention import AttentionLayer, Sight
from .network import Attend


def table_attention(across_rows: AttentionLayer, labelled: int | None) -> Attend:
    def attend(layer: AttentionLayer, table: Tensor, keys: Tensor, values: Tensor, sight: Sight) -> Tensor:
        cells = table.transpose(1, 2) if layer is across_rows else table  # (batch, sequences, length, width)
        x = cells.flatten(0, 1)
        seen = x[:, :labelled] if layer is across_rows else x
        output = layer(x, seen, seen, sight).unflatten(0, cells.shape[:2])
        return output.transpose(1, 2) if layer is across_rows else output

    return attend
