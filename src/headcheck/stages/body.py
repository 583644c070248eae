"""Finds where a model's blocks end and a task's own head begins."""

from __future__ import annotations

from ..tracing import Op, Value
from .ops import CASTS, LAYOUT, is_bias
from .parts import Anatomy


def end_of_body(anatomy: Anatomy) -> Value:
    """The last value with a vector for each token: the output of the last block, or of the norm that follows it."""
    last = anatomy.attentions[-1].ops[-1].index if anatomy.attentions else 0
    part = next((part for part in anatomy.feed_forwards if part.ops[0].index > last), None)
    if part is None:
        return anatomy.output
    end = value = part.output
    norms = {norm.source: norm.output for norm in anatomy.norms}
    while True:
        reader = next((op for op in anatomy.ops if value in op.inputs), None)
        if value in norms:
            end = value = norms[value]
        elif reader is not None and reader.name == "add" and not is_bias(reader):
            end = value = reader.outputs[0]
        elif reader is not None and reader.name == "mul" and len(reader.live_inputs) > 1 and end is part.output:
            return anatomy.output  # its last block is not over: the branch is gated before it is joined
        elif reader is not None and (reader.name in CASTS or (reader.name in LAYOUT and _keeps(reader, value))):
            value = reader.outputs[0]
        else:
            return end


def _keeps(op: Op, value: Value) -> bool:
    """Whether a layout leaves each token's vector as it is."""
    return op.name == "unsqueeze" or (op.name != "getitem" and op.outputs[0].data.shape == value.data.shape)
