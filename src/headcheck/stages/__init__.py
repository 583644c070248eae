"""Cuts a trace into the stages of a transformer, whatever the classes are called and wherever the code sits.

It knows where a stage begins and ends, and how to measure it. What is valid there is for `forms` to say.

ops, parts                      the kinds of operation, and of part
norms, attention, token_maps    each finds one kind of part; `dissect` calls them in turn
sums, wiring, body              how the parts are joined
owners, products                which token each number belongs to, and which axes a product pairs
core, opaque                    an attention layer's queries, keys, values and weights, in one layout
"""

from .dissect import dissect
from .parts import Anatomy, Attention, Embedding, FeedForward, Norm, Part, Projection, Site
from .sums import Sum
from .wiring import Chain, Step, Wiring, wire

__all__ = [
    "Anatomy", "Attention", "Chain", "Embedding", "FeedForward", "Norm", "Part", "Projection", "Site", "Step", "Sum",
    "Wiring", "dissect", "wire",
]  # fmt: skip
