"""Run the learner's code once and keep the graph of what it computed, with the line of every step."""

from .graph import Array, Call, Op, Replay, Spot, Trace, Value, ancestors, arrays_in, like, numbers, tensor
from .numpy_ops import Traced
from .recorder import record

__all__ = [
    "Array",
    "Call",
    "Op",
    "Replay",
    "Spot",
    "Trace",
    "Traced",
    "Value",
    "ancestors",
    "arrays_in",
    "like",
    "numbers",
    "record",
    "tensor",
]
