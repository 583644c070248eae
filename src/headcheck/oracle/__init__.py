"""What the learner's code should compute: PyTorch's own operations, on the learner's weights."""

from .attention import AttentionLayer, Sight, Style, merge_heads, split_heads
from .layers import ACTIVATIONS, FeedForwardLayer, Linear, NormLayer
from .network import EmbeddingLayer, Network, Stack, Sublayer
from .positions import LearnedPositions, Rope, Sinusoid
from .tolerance import agree, tolerance_for

__all__ = [
    "ACTIVATIONS", "AttentionLayer", "EmbeddingLayer", "FeedForwardLayer", "LearnedPositions", "Linear", "Network",
    "NormLayer", "Rope", "Sight", "Sinusoid", "Stack", "Style", "Sublayer", "agree", "merge_heads", "split_heads",
    "tolerance_for",
]  # fmt: skip
