"""Measures the small parts that stand alone: a position table, a rotation, and additive attention."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from ...forms import Verdict, agree, split_heads, turn
from ...forms.additive import AdditiveLayer, read_additive
from ...forms.embed import sinusoid_of
from ...forms.verdict import broken
from ...stages.ops import is_product
from ...stages.owners import noise
from ...tracing import Array, Replay, Value
from ..calling.arguments import to_ours
from ..calling.inputs import Inputs
from ..errors import Unbound
from ..unit import Unit


def added_table(unit: Unit) -> Tensor:
    """What a position encoding gives each token of each sample: (batch, length, width)."""
    return unit(unit.input().scaled(0))


def returns_its_table(unit: Unit) -> bool:
    return agree(unit(unit.input()), added_table(unit), 1e-9)


def positions_of(unit: Unit) -> Tensor | None:
    """What it should return, if its table is a valid sinusoid: the table, alone or added to its input."""
    table, x = added_table(unit), unit.input().x
    wave = sinusoid_of(table[0], unit.subject.recipe.outline.bases, unit.size.context) if table.any() else None
    if wave is None:
        return None
    right = wave(torch.arange(x.shape[1]), table.shape[-1]).expand_as(table)
    options = [right] + [right + x * x.shape[-1] ** power for power in (0, 0.5) if x.shape == table.shape]
    return next((option for option in options if agree(unit(unit.input()), option, 2e-4)), None)


def turn_verdicts(unit: Unit) -> list[Verdict]:
    """Two tokens, each repeated at every position, stand for a query and a key."""
    inputs = unit.input()
    tokens = noise((2, inputs.x.shape[-1]))
    pair = [inputs.but(x=token.expand_as(inputs.x)) for token in tokens]
    anatomy = unit.judged().anatomy
    steps = turn.turning(anatomy.ops) if anatomy else []

    def repeated(tables: Mapping[Value, Array]) -> tuple[Tensor, Tensor]:
        outputs = [unit(given) for given in pair]
        if tables and anatomy is not None:
            replay = Replay([anatomy.trace.inputs["x"], *tables], [anatomy.output])
            outputs = [to_ours(unit, replay(unit.stream_for(x), *tables.values())[0], x) for x in pair]
        return split_heads(outputs[0], unit.heads), split_heads(outputs[1], unit.heads)

    output = unit(inputs)
    if output.shape != inputs.x.shape or not agree(unit(inputs.scaled(-2)), -2 * output, 10 * unit.subject.tolerance):
        return [broken("turn", "A rotation keeps the shape of its input, and is linear in it. This is not.", None)]
    if not agree(unit(inputs.changed(slice(1, None)))[:, 0], output[:, 0], unit.subject.tolerance):
        return [broken("turn", "A token's result depends on the other tokens.", next(iter(steps), None))]
    return list(turn.judge_pair(repeated, steps, "rope")) if inputs.x.shape[1] > 1 else []


def additive_layer(unit: Unit) -> AdditiveLayer:
    if "additive" not in unit.instance.facts:
        one = unit.at(batch=1, length=1, keys=1, masked=False, magnitude=1.0, seed=1)
        unit.instance.facts["additive"] = read_additive(one.dissect(one.input()))
    if unit.instance.facts["additive"] is None:
        raise Unbound("It is neither dot-product attention nor additive attention in a form that headcheck knows.")
    return unit.instance.facts["additive"]  # type: ignore[no-any-return]


def additive_output(unit: Unit, inputs: Inputs) -> Tensor:
    """Some return only their weights, and leave the averaging to their caller."""
    assert inputs.memory is not None
    weights = additive_layer(unit).weights(inputs.x, inputs.memory, inputs.sights["self"])
    averages = any(is_product(op) or (op.name == "mul" and len(op.live_inputs) == 2) for op in unit.anatomy.ops)
    return weights @ (inputs.memory if inputs.values is None else inputs.values) if averages else weights
