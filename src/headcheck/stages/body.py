"""Finds where a model's blocks end and a task's own head begins."""

from __future__ import annotations

from ..tracing import Value
from .ops import LAYOUT, is_bias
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
        elif (
            reader is not None
            and reader.name in LAYOUT
            and reader.outputs[0].data.shape == value.data.shape
            and reader.name != "getitem"
        ):
            value = reader.outputs[0]
        else:
            return end
