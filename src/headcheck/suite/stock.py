"""PyTorch's ready-made layers with the code's weights, for the designs that they can express."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from ..forms import agree
from ..harness import Harness, Hollow, Inputs, NotApplicable, Unbound, Unit
from ..kinds import ATTENTIONS
from ..oracle import stock, twin_of
from .design import design_of


def in_stock_layers(unit: Unit) -> Callable[[Inputs], Tensor]:
    """`nn.MultiheadAttention`, or `nn.TransformerEncoderLayer` and its decoder twin, in place of the code."""
    subject = unit.subject
    if "stock" not in subject.memo.facts:
        subject.memo.facts["stock"] = _is_expressible(subject)
    if not subject.memo.facts["stock"]:
        raise NotApplicable("PyTorch's layer cannot express this design")
    return lambda inputs: _run(unit, inputs)


def _run(unit: Unit, inputs: Inputs) -> Tensor:
    try:
        network = twin_of(unit).network
        if unit.subject.kind in ATTENTIONS:
            return stock.multi_head(network.attentions[0], inputs.x, inputs.x, inputs.x, inputs.sights["self"])
        return stock.layers(network, inputs.x, inputs.memory, inputs.sights)
    except (stock.Inexpressible, Unbound, Hollow):
        raise NotApplicable("PyTorch's layer cannot express this design") from None


def _is_expressible(subject: Harness) -> bool:
    """Valid code that differs from the layers at the usual size has made a choice that they do not offer."""
    if design_of(subject).features or subject.recipe.heavy or subject.kind in ("table_block", "vision"):
        return False
    unit = subject.build(subject.probe)
    try:
        theirs = _run(unit, unit.input())
    except (NotApplicable, RuntimeError):
        return False
    return any(v.fails for v in unit.judged().verdicts) or agree(unit(unit.input()), theirs, subject.tolerance)
