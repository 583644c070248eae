"""What a classifier returns. The other checks stop at its last block, where each token still has a vector."""

from __future__ import annotations

import torch
from torch import Tensor

from ..harness import Crash, Harness, Inputs, NotApplicable, Unit
from ..harness.text import names
from ..stages.norms import SPREADS
from ..stages.ops import LAYOUT, LIBRARY_NORMS, flowing_into, is_projection
from ..tracing import Op, numbers
from .compare import require

BATCHES = (2, 6, 8, 9)
CLIPS = ("relu", "gelu", "silu")


def returned(unit: Unit, inputs: Inputs) -> Tensor:
    try:
        return numbers(unit.output_in(unit.run(inputs)[0]))
    except Crash as crash:
        raise NotApplicable("its head does not take this size") from crash


def by_sample(unit: Unit) -> tuple[Unit, int]:
    """The unit with a batch that is unlike the result's other sizes, and the result's axis for the samples."""
    usual = returned(unit, unit.input())
    if not torch.equal(usual, returned(unit, unit.input())):
        raise NotApplicable("its head draws random numbers")
    batch = next(size for size in (*BATCHES, 1 + max(usual.shape)) if size not in (*usual.shape, unit.case.batch))
    unit = unit.at(batch=batch)
    shape = returned(unit, unit.input()).shape
    require(shape != usual.shape or usual.numel() == 1, f"Its result has the shape {tuple(shape)}, whatever the batch.")
    if shape.count(batch) != 1:
        raise NotApplicable("its result has no axis for the samples")
    return unit, shape.index(batch)


def head_steps(unit: Unit) -> list[Op]:
    """From the last block to the result."""
    anatomy = unit.anatomy
    result = anatomy.trace.value_of(unit.output_in(anatomy.trace.result))
    return [op for op in flowing_into([result] if result else []) if op.index > anatomy.output.age]


def first_head_layer(unit: Unit) -> Op | None:
    return next(filter(is_projection, head_steps(unit)), None)


def head_has_a_norm(unit: Unit) -> bool:
    """It may stand after the pooling, or between the head's layers."""
    return any(op.name in LIBRARY_NORMS | SPREADS for op in head_steps(unit))


def picks_by_id(unit: Unit) -> bool:
    """Whether its head looks for a token, such as the one that ends the text."""
    return any(not value.is_real for op in head_steps(unit) for value in op.inputs)


def clipped_scores(unit: Unit) -> Op | None:
    """An activation after the layer that gives one score for each class."""
    given = unit.instance.build.supplier.given
    steps = [op for op in head_steps(unit) if op.name not in LAYOUT | {"softmax", "log_softmax", "add"}]
    classes = [value for name, (_, value) in given.items() if names.setting_role(name) == "classes" and value != 1]
    clips = len(steps) > 1 and steps[-1].name in CLIPS and is_projection(steps[-2])
    return steps[-1] if clips and steps[-1].outputs[0].data.shape[-1] in classes else None


def active_dropout(subject: Harness) -> Op | None:
    """The first that is on in eval mode, in the code as a user would build it."""
    unit = subject.untouched(subject.probe)
    return next((op for op in unit.trace(unit.input()).ops if op.name == "dropout" and op.kwargs["active"]), None)
