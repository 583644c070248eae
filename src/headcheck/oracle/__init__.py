"""A plain design's twin: PyTorch's own layers, reading the learner's weights.

It serves the comparison with `nn.MultiheadAttention` and `nn.TransformerEncoderLayer`, the benchmarks and the labs.
It decides no verdict on a design that those layers cannot express.
"""

from .attention import AttentionLayer, Style
from .layers import FeedForwardLayer, Linear, NormLayer
from .network import EmbeddingLayer, Network, Stack, Sublayer
from .positions import LearnedPositions, Rope
from .twin import Twin, twin_of

__all__ = [
    "AttentionLayer", "EmbeddingLayer", "FeedForwardLayer", "LearnedPositions", "Linear", "Network", "NormLayer",
    "Rope", "Stack", "Style", "Sublayer", "Twin", "twin_of",
]  # fmt: skip
