"""Head: an affine map to the vocabulary, perhaps scaled, soft-capped or followed by a softmax over the vocabulary."""

from __future__ import annotations

from collections.abc import Iterator

from ..stages import Wiring
from ..stages.ops import ACTIVATIONS, LAYOUT, factor, is_bias
from ..tracing import numbers
from .embed import is_usual_scale
from .frame import Frame
from .tolerance import agree
from .verdict import Verdict, broken, lawful, slip

KNOWN = LAYOUT | {"softmax", "log_softmax", "masked_fill", "where"}


def judge(wiring: Wiring, frame: Frame) -> Iterator[Verdict]:
    if wiring.head is None:
        return
    steps = wiring.head_steps
    scaling = [op for op in steps if factor(op) is not None]
    capped = bool(scaling) and any(op.name == "tanh" and op.index < scaling[-1].index for op in steps)
    rest = [op for op in steps if op.name not in KNOWN | ({"tanh", "sigmoid"} if capped or scaling else set())]
    rest = [op for op in rest if op not in scaling and not is_bias(op)]
    squashes = any(op.name == "sigmoid" for op in steps)
    if rest and all(op.name in ACTIVATIONS for op in rest) and frame.kind != "encoder":
        yield broken("head", "Logits must be free to take any value. This step squashes them.", rest[0])
    elif rest:
        yield lawful("head", "Its logits pass through a step of their own", rest)
    elif not (
        capped or squashes or is_usual_scale(wiring.head_scale, wiring.head.source.data.shape[-1], scaling, frame)
    ):
        yield broken("head", "The logits are scaled, but not by the root of the width.", scaling[0])
    for op in (op for op in steps if op.name in ("softmax", "log_softmax")):
        logits, output = numbers(op.inputs[0].data), numbers(op.outputs[0].data)
        axes = [axis for axis in range(logits.ndim) if agree(output, getattr(logits, op.name)(axis), 1e-4)]
        if axes and wiring.head.output.data.shape[-1] not in (logits.shape[axis] for axis in axes):
            yield slip("head", "softmax-wrong-axis", "Its scores for the next token do not sum to 1.", op)
