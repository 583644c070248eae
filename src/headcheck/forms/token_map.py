"""Token map: any map of one token that is not affine. It may be plain, gated, or a mixture of experts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import torch

from ..stages import FeedForward
from ..stages.ops import ARITHMETIC, CONTRACTIONS, LAYOUT, flowing_into, is_affine, is_projection
from ..stages.owners import treats_rows_alone
from ..tracing import Op, numbers
from . import experts
from .activations import ACTIVATIONS
from .frame import Frame
from .verdict import Verdict, broken, lawful, new_in, slip

KNOWN = LAYOUT | ARITHMETIC | CONTRACTIONS | {"relu", "gelu", "silu", "sigmoid", "tanh", "softmax", "mean", "sum"}
KEEPS_TOKENS = KNOWN - {"cat", "getitem", "setitem", "narrow", "unfold"}  # with these, mixing tokens is no design


def judge(part: FeedForward, frame: Frame) -> Iterator[Verdict]:
    if part.ranking is not None:
        yield from experts.judge(part, frame)
    elif not treats_rows_alone(part.source, [part.output]):
        if new := new_in(part.ops, KEEPS_TOKENS) or [op for op in part.ops if _reads_columns(op, part)]:
            yield lawful("token map", "It has a layer that mixes tokens without attention", new)
        else:
            mixing = next(op for op in part.ops if not treats_rows_alone(part.source, op.outputs[:1]))
            yield broken("token map", "From this step on, a token's result depends on other tokens.", mixing)
        return
    for down in [] if _ends_in_a_gate(part) else part.downs:
        yield from _activation_slips(part, flowing_into([down.source], {part.source}), down.ops[0])


def _ends_in_a_gate(part: FeedForward) -> bool:
    """Its last layers are the two halves of a gate, and their product bends."""
    products = (op for op in part.ops if op.name == "mul" and len(op.live_inputs) == 2)
    gates = (op for op in products if op.inputs[0].data.shape == op.inputs[1].data.shape)
    several = len(part.downs) > 1 and part.ranking is None
    return several and any(op.index > down.ops[0].index for op in gates for down in part.downs[-1:])


def _reads_columns(op: Op, part: FeedForward) -> bool:
    return is_projection(op) and op is part.ops[0] and op.live_inputs[0].data.shape[-1] != part.source.data.shape[-1]


def _activation_slips(part: FeedForward, hidden: list[Op], down: Op) -> Iterator[Verdict]:
    bends = [op for op in hidden if not is_affine(op)]
    if not bends and part.output.data.shape[-1] == part.source.data.shape[-1]:
        late = [op for op in part.ops if op.index > down.index and not is_affine(op) and len(op.live_inputs) == 1]
        if late and part.ranking is None:
            yield slip("token map", "ffn-activation-last", "Nothing bends between its two layers.", late[0])
        else:
            yield slip("token map", "ffn-activation-missing", "Its two layers are one affine map.", down)
    elif part.down is not None and activation_of(part) is None:
        names = {op.name for op in hidden}
        adds = [
            op
            for op in hidden
            if op.name in ("add", "sub") and len(op.live_inputs) == 2 and op.outputs[0] is part.down.source
        ]
        if (
            names & {"tanh", "erf"}
            and names <= ARITHMETIC | LAYOUT | CONTRACTIONS | {"tanh", "erf"}
            and _is_like_gelu(hidden)
        ):
            yield broken(
                "token map", "This is written like GELU, and is neither the exact one nor the tanh form.", bends[0]
            )
        elif adds and len(part.ups) == 2 and any(up.output in adds[0].inputs for up in part.ups):
            yield broken("token map", "A gate is added to the other branch here. It should multiply it.", adds[0])


def _is_like_gelu(hidden: list[Op]) -> bool:
    cubes = any(op.name == "pow" and op.args[1:] == (3,) for op in hidden)
    gains = any(value.learned for op in hidden if not is_affine(op) or op.name == "mul" for value in op.inputs)
    return (cubes or any(op.name == "erf" for op in hidden)) and not gains and sum(map(is_projection, hidden)) == 1


def activation_of(part: FeedForward) -> tuple[str, int] | None:
    """Its name and, of the two halves of a gated feed-forward, the one that is activated."""
    down = part.down or next(iter(part.downs), None)
    if down is None:
        return None
    feeding = flowing_into([down.source], {part.source})
    hidden = numbers(down.source.data).flatten()
    ups = [numbers(up.output.data) for up in part.ups if up.ops[0] in feeding]
    ups = list(ups[0].chunk(2, -1)) if len(ups) == 1 and ups[0].numel() == 2 * len(hidden) else ups
    if not 0 < len(ups) < 3 or not len(hidden) or any(up.numel() != len(hidden) for up in ups):
        return None
    errors, scale = {}, max(1.0, float(hidden.abs().max()))
    for (name, activate), gate in product(ACTIVATIONS.items(), range(len(ups))):
        expected = activate(ups[gate]) * (ups[1 - gate] if len(ups) == 2 else 1.0)
        errors[name, gate] = float((expected.flatten() - hidden).nan_to_num(torch.inf).abs().max())
        if errors[name, gate] < 1e-6 * scale:
            return name, gate
    best = min(errors, key=lambda choice: errors[choice])
    return best if errors[best] < (1e-3 if down.source.data.itemsize > 2 else 5e-2) * scale else None


def is_gated(part: FeedForward) -> bool:
    widths = [down.source.data.shape[-1] for down in part.downs[:1]]
    feeding = flowing_into([down.source for down in part.downs[:1]], {part.source})
    return sum(up.output.data.shape[-1] for up in part.ups if up.ops[0] in feeding) == 2 * sum(widths) > 0
