"""Hands one run of a unit to the judge, with what the run was given and asked for."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from ..forms import Bare, Frame, merge_heads, split_heads
from ..forms.scores import learns_distances
from ..judge import Judgement
from ..kinds import ATTENTIONS, BLOCKS
from ..stages import Anatomy
from ..tracing import Trace
from .calling.inputs import Inputs
from .errors import Hollow, Unbound
from .text import names

if TYPE_CHECKING:
    from .harness import Harness
    from .unit import Unit

ROLES = ("self", "cross", "encoder")


def judge(unit: Unit, inputs: Inputs) -> Judgement:
    subject, case = unit.subject, unit.case
    try:
        anatomy = unit.dissect(inputs)
    except Hollow:  # a function's steps may be past following. It is then measured from outside
        if not subject.weightless:
            raise
        anatomy = None
    outline = subject.recipe.outline
    frame = Frame(
        kind="cross" if is_named_cross(subject) else subject.kind,
        batch=len(inputs.x),
        heads=case.heads,
        width=inputs.x.shape[-1] if inputs.x.ndim == 3 and not subject.is_model else case.width,
        context=unit.size.context,
        time_first=subject.signature.layout in ("sequence first", "heads second"),
        sights={} if subject.kind == "table_block" else inputs.sights,
        rows={role: inputs.rows(role) for role in ROLES},
        tolerance=subject.tolerance,
        factors=partial(outline.origins.settings, factors=True),
        settings=outline.origins.settings,
        bases=outline.bases,
        relative=_is_relative(subject, anatomy.trace if anatomy else None),
        patches=any(names.setting_role(name) == "patch" for name in outline.vocabulary(subject.definition)),
        handed=("x", "memory", "memory" if inputs.values is None else "values") if inputs.direct else None,
        bare=_bare(unit, inputs, anatomy) if subject.weightless and subject.kind == "attention" else None,
    )
    return Judgement(anatomy, frame, subject.is_model, subject.is_model or subject.kind in BLOCKS)


def is_named_cross(subject: Harness) -> bool:
    """It attends to another sequence, none of which is the future."""
    named = subject.kind in ATTENTIONS and names.matches("(?!.*(causal|self|masked)).*cross.*", subject.definition.name)
    return named and bool(subject.signature.having("key", "memory"))


def _is_relative(subject: Harness, trace: Trace | None) -> bool:
    """A part may be handed its bias, and cross-attention has none, so it is asked of the whole model."""
    root = subject.root or subject
    if "relative" not in root.memo.facts:
        said = root.recipe.outline.vocabulary(root.definition)
        root.memo.facts["relative"] = any(names.matches(".*(bucket|rel(ative)?.*bias).*", name) for name in said)
    return bool(root.memo.facts["relative"]) or (trace is not None and learns_distances(trace))


def _bare(unit: Unit, inputs: Inputs, anatomy: Anatomy | None) -> Bare:
    if inputs.memory is None or inputs.values is None:
        raise Unbound("It has no weights and takes no values of their own, and headcheck has no form for that.")
    drops = anatomy is None or any(op.name == "dropout" and op.kwargs["active"] for op in anatomy.ops)
    run = unit.without_dropout if drops else unit.afresh

    def in_heads(output: Tensor) -> Tensor:
        if output.ndim != 3 or output.shape[:2] != inputs.x.shape[:2] or output.shape[2] != inputs.values.shape[2]:  # type: ignore[union-attr]
            raise Hollow(f"It returns the shape {tuple(output.shape)}, and not one vector for each query.")
        return split_heads(output.detach(), unit.heads)

    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return in_heads(run(inputs.but(x=merge_heads(query), memory=merge_heads(key), values=merge_heads(value))))

    query, key, value = (split_heads(x.detach(), unit.heads) for x in (inputs.x, inputs.memory, inputs.values))
    return Bare(query, key, value, in_heads(unit.output_of(anatomy, inputs) if anatomy else run(inputs)), attend)
