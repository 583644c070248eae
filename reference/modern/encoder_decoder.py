"""The 2017 transformer: an encoder reads the source, and a decoder writes the target while consulting it."""

from torch import Tensor, nn

from ..attention import MultiHeadAttention, attention, merge_heads, split_heads
from ..block import Block, FeedForward, LayerNorm
from .bert import over_keys
from .positions import SinusoidalPositions


class CrossAttention(nn.Module):
    """The target asks and the source answers: queries come from `x`, and keys and values from `memory`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"A width of {width} cannot be split evenly among {heads} heads.")
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(
        self,
        x: Tensor,  # (batch, queries, width)
        memory: Tensor,  # (batch, keys, width)
        mask: Tensor | None = None,  # broadcasts to (batch, heads, queries, keys); True = may attend
    ) -> Tensor:  # (batch, queries, width)
        q = split_heads(self.query(x), self.heads)  # (batch, heads, queries, head size)
        k = split_heads(self.key(memory), self.heads)  # (batch, heads, keys, head size)
        v = split_heads(self.value(memory), self.heads)
        output, _ = attention(q, k, v, mask)
        return self.out(merge_heads(output))


class DecoderBlock(nn.Module):
    """Three post-norm residual steps: read the target so far, consult the whole source, work on each token."""

    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(width, heads, causal=True)
        self.norm1 = LayerNorm(width)
        self.cross_attention = CrossAttention(width, heads)
        self.norm2 = LayerNorm(width)
        self.feed_forward = FeedForward(width)
        self.norm3 = LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        x: Tensor,  # (batch, target length, width)
        memory: Tensor,  # (batch, source length, width)
        memory_mask: Tensor | None = None,  # broadcasts to (batch, heads, target length, source length)
    ) -> Tensor:  # (batch, target length, width)
        x = self.norm1(x + self.dropout(self.self_attention(x)))
        x = self.norm2(x + self.dropout(self.cross_attention(x, memory, memory_mask)))
        return self.norm3(x + self.dropout(self.feed_forward(x)))


class EncoderDecoder(nn.Module):
    """Source and target share a vocabulary. Padding at the target's end needs no mask: it lies in the future."""

    def __init__(self, vocab_size: int, width: int, heads: int, layers: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(vocab_size, width)
        self.positions = SinusoidalPositions()
        self.dropout = nn.Dropout(dropout)
        self.encoder = nn.ModuleList(Block(width, heads, dropout, causal=False, pre_norm=False) for _ in range(layers))
        self.decoder = nn.ModuleList(DecoderBlock(width, heads, dropout) for _ in range(layers))
        self.head = nn.Linear(width, vocab_size)

    def forward(
        self,
        source: Tensor,  # (batch, source length)
        target: Tensor,  # (batch, target length)
        source_mask: Tensor | None = None,  # (batch, source length); True = may attend, False = padding
    ) -> Tensor:  # logits (batch, target length, vocab size)
        return self.decode(target, self.encode(source, source_mask), source_mask)

    def encode(self, source: Tensor, source_mask: Tensor | None = None) -> Tensor:  # -> (batch, source length, width)
        x = self.dropout(self.positions(self.token_embedding(source)))
        for block in self.encoder:
            x = block(x, over_keys(source_mask))
        return x

    def decode(self, target: Tensor, memory: Tensor, source_mask: Tensor | None = None) -> Tensor:  # -> logits
        x = self.dropout(self.positions(self.token_embedding(target)))  # (batch, target length, width)
        for block in self.decoder:
            x = block(x, memory, over_keys(source_mask))
        return self.head(x)
