"""What each kind of component should return: the oracle's answer, with the code's weights and in its design."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..anatomy.ops import is_product
from ..oracle import AttentionLayer, merge_heads, split_heads
from ..oracle.network import Attend
from ..oracle.table import table_attention
from .errors import NotApplicable
from .inputs import Inputs
from .reading import read_additive

if TYPE_CHECKING:
    from .unit import Unit


def expected(unit: Unit, inputs: Inputs) -> Tensor:
    usual = _bare_attention if unit.subject.weightless else _network
    return FORMULAS.get(unit.subject.kind, usual)(unit, inputs)


def _require_wiring(unit: Unit) -> None:
    if unit.wiring.lost_at is not None and len(unit.anatomy.sublayers) > 1:
        raise NotApplicable("its parts are joined in no valid way")


def _network(unit: Unit, inputs: Inputs, attend: Attend = AttentionLayer.__call__) -> Tensor:
    _require_wiring(unit)
    return inputs.without_padding(unit.network(inputs.x, inputs.memory, inputs.values, inputs.sights, attend))


def _bare_attention(unit: Unit, inputs: Inputs) -> Tensor:
    assert inputs.memory is not None and inputs.values is not None
    layer = AttentionLayer(unit.heads, style=unit.subject.choices.styles["self"])
    return layer(inputs.x, inputs.memory, inputs.values, inputs.sights["self"])


def _rotation(unit: Unit, inputs: Inputs) -> Tensor:
    positions = inputs.options.get("offset", 0) + torch.arange(inputs.x.shape[1])
    return merge_heads(unit.subject.choices.rope(split_heads(inputs.x, unit.heads), positions))


def _with_positions(unit: Unit, inputs: Inputs) -> Tensor:
    choices, x = unit.choices, inputs.x
    adds = choices.input_scale >= 0
    width = x.shape[-1] if adds else unit(inputs).shape[-1]
    table = choices.sinusoid(torch.arange(x.shape[1]), width).expand(len(x), -1, -1)
    return table + x * width ** (choices.input_scale / 2) if adds else table


def _additive(unit: Unit, inputs: Inputs) -> Tensor:
    """Some return only their weights, and leave the averaging to their caller."""
    layer = unit.instance.additive = unit.instance.additive or read_additive(unit.anatomy)
    assert inputs.memory is not None
    weights = layer.weights(inputs.x, inputs.memory, inputs.sights["self"])
    averages = any(is_product(op) or (op.name == "mul" and len(op.live_inputs) == 2) for op in unit.anatomy.ops)
    return weights @ (inputs.memory if inputs.values is None else inputs.values) if averages else weights


def _table(unit: Unit, inputs: Inputs) -> Tensor:
    _require_wiring(unit)
    across_rows = unit.network.attentions[not unit.subject.choices.rows_first]
    return _network(unit, inputs, table_attention(across_rows, inputs.options.get("n_train")))


FORMULAS: dict[str, Callable[[Unit, Inputs], Tensor]] = {
    "softmax": lambda unit, inputs: inputs.x.softmax(-1),
    "rope": _rotation,
    "positions": _with_positions,
    "additive": _additive,
    "table_block": _table,
}
