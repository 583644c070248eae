"""Find the parts of a transformer in a trace, whatever the classes are called and wherever the code sits."""

from .dissect import dissect
from .parts import Anatomy, Attention, Embedding, FeedForward, Norm, Part, Projection, Site
from .sums import Sum
from .wiring import Chain, Step, Wiring, wire

__all__ = [
    "Anatomy", "Attention", "Chain", "Embedding", "FeedForward", "Norm", "Part", "Projection", "Site", "Step", "Sum",
    "Wiring", "dissect", "wire",
]  # fmt: skip
