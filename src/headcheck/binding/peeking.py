"""What the properties want to know of an attention layer's insides, though the code returns none of it."""

from __future__ import annotations

import ast

import torch
from torch import Tensor

from ..anatomy import Attention
from ..anatomy.ops import EXPONENTIALS, constants, is_product, number
from ..oracle import merge_heads, split_heads
from ..tracing import Op, tensor
from .errors import Hollow, NotApplicable
from .inputs import Inputs
from .observing import masks_after_softmax, observe, weights_of_part
from .subject import Subject
from .syntax import nodes, word
from .unit import Unit


def attention_weights(unit: Unit, inputs: Inputs) -> Tensor:
    """The weights that the code mixes its values with, (batch, heads, queries, keys), though it never returns them."""
    if unit.subject.weightless:
        return _by_marked_values(unit, inputs)
    seen = observe(unit, inputs)[0]
    weights = weights_of_part(seen.part, seen.observation) if seen.part else None
    if weights is None:
        raise NotApplicable("its attention weights are never held in one tensor")
    return weights


def _by_marked_values(unit: Unit, inputs: Inputs) -> Tensor:
    """Give each key a value that is 1 in a channel of its own. The output is then the weights."""
    assert inputs.values is not None
    batch, _, keys, size = split_heads(inputs.values, unit.heads).shape
    marks = torch.eye(keys, keys + -keys % size, dtype=torch.float64).expand(batch, unit.heads, -1, -1)
    outputs = [split_heads(unit(inputs.but(values=merge_heads(some))), unit.heads) for some in marks.split(size, -1)]
    return torch.cat(outputs, -1)[..., :keys]


def _looked_at(unit: Unit) -> Attention | None:
    """The first attention layer, on the subject's probe with all its masks. Its steps are the same at every size."""
    subject = unit.subject
    if subject.steps is None:
        probed = subject.build(subject.probe.but(causal=True, masked=True))
        try:
            subject.steps = probed.dissect(probed.input()).attentions[:1]
        except Hollow:
            subject.steps = []
    return next(iter(subject.steps), None)


def renormalises(unit: Unit) -> bool:
    part = _looked_at(unit)
    return part is not None and masks_after_softmax(part)


def dropout_on_scores(unit: Unit) -> Op | None:
    part = _looked_at(unit)
    steps = part.sites[0].between if part else []
    first = next((at for at, op in enumerate(steps) if op.name in EXPONENTIALS), 0)
    return next((op for op in steps[:first] if op.name == "dropout"), None)


def filling(unit: Unit) -> tuple[float, Op | None]:
    """The number that stands in for a hidden score, and the step that puts it there."""
    part = _looked_at(unit)
    steps = [op for site in (part.sites if part else []) for op in (site.scores, *site.between)]
    found = [(0.0, None)]
    for op in (op for op in steps if op.name in ("masked_fill", "where", "add", "setitem", "sdpa", "baddbmm")):
        numbers = [number(given) for given in (*op.args[1:], *op.kwargs.values())]
        numbers += [float(tensor(table.data).min()) for table in constants(op) if "float" in str(table.data.dtype)]
        found += [(fill, op) for fill in numbers if fill is not None and fill < -10]  # type: ignore[misc]
    return max(found[1:] or found, key=lambda pair: pair[0])


def mask_fill(unit: Unit) -> float:
    return filling(unit)[0]


def mixed_and_values(unit: Unit, inputs: Inputs) -> tuple[Tensor, Tensor]:
    """The output with its projection set to pass everything through, and the values that it averages."""
    if unit.subject.weightless:
        assert inputs.values is not None
        return unit(inputs), inputs.values
    layer = unit.network.attentions[0]
    values = layer.project(inputs.x, inputs.x, inputs.x)[2].detach()
    if layer.out is None:
        return unit(inputs), values
    shown = min(layer.out.index.shape)
    with unit.changed_weights():
        layer.out.write(torch.eye(*layer.out.index.shape), 0.0)
        return unit.afresh(inputs)[..., :shown], values[..., :shown]


def works_in_tiles(subject: Subject) -> bool:
    """Whether it steps through its keys, and holds nothing that limits their number."""
    loops = [node for node in nodes(subject.definition.node) if isinstance(node, ast.Call) and word(node) == "range"]
    tiled = subject.signature.having("tile") or any(len(loop.args) == 3 for loop in loops)
    limited = subject.signature.having("parent") or (subject.varies("context") and subject.definition.is_class)
    return subject.weightless and bool(tiled) and not limited


def additive_weights(unit: Unit) -> Tensor:
    """What the values are multiplied by, or else what is returned: (batch, queries, keys)."""
    case, anatomy = unit.case, unit.dissect(unit.input())
    mixing = [op for op in anatomy.ops if is_product(op) or (op.name == "mul" and len(op.live_inputs) == 2)]
    made = [value for value in (mixing[-1].inputs if mixing else [anatomy.output]) if "x" in value.origins]
    if not made or made[-1].size != case.batch * case.length * case.keys:
        raise NotApplicable("its attention weights are never held in one tensor")
    return tensor(made[-1].data).double().reshape(case.batch, case.length, case.keys)
