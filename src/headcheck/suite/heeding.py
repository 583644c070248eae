"""Finds the options that change nothing: no line that might use them was passed by, and the result stays the same."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..forms.norm import statistics_of
from ..harness import Case, Harness
from ..harness.calling.arguments import arguments
from ..harness.errors import RUN_FAILURES
from ..harness.text import names
from ..harness.text.flow import Flow
from ..harness.weights import walk
from ..tracing import arrays_in, tensor
from .options import LEFT_AT_NONE, Option, code_of, options_of, with_option


def worth_changing(subject: Harness) -> list[Option]:
    """One value for each name. A window that is left at None has a fault of its own."""
    chosen = (o for o in options_of(subject) if o.role not in LEFT_AT_NONE or o.other is not None)
    return list({option.name: option for option in (*chosen, *_inputs(subject))}.values())


def ignored(subject: Harness) -> list[Option]:
    if "ignored" not in subject.memo.facts:
        suspects = [option for option in worth_changing(subject) if _had_its_chance(subject, option)]
        suspects = [option for option in suspects if option.role != "eps" or not _lacks_an_epsilon(subject)]
        subject.memo.facts["ignored"] = [option for option in suspects if _changes_nothing(subject, option)]
    return subject.memo.facts["ignored"]  # type: ignore[no-any-return]


def result_with(subject: Harness, case: Case, **changes: Any) -> list[Tensor]:
    """All that it returns. Each change is an argument's new value, or a function from its old value to that."""
    unit = subject.build(case)
    inputs = unit.input()
    unit(inputs)
    given = arguments(unit, inputs)[0]
    given |= {name: change(given[name]) if callable(change) else change for name, change in changes.items()}
    with unit.running():
        return [tensor(array) for array in arrays_in(unit.instance.function(**given))]


def _inputs(subject: Harness) -> Iterator[Option]:
    """The axis of a softmax, and the positions of the tokens. A rotation that is handed its tables needs none."""
    unit = subject.build(subject.probe)
    given = arguments(unit, unit.input())[0]
    has_tables = any(array.dtype.is_floating_point for array in map(tensor, arrays_in(unit.instance.given)))
    for name, usual in given.items():
        role = names.role_in(names.ARGUMENTS, name) or ""
        counts = role == "positions" and isinstance(usual, Tensor) and not usual.is_floating_point() and not has_tables
        if (role == "axis" and subject.kind == "softmax") or (counts and (not subject.root or subject.kind == "rope")):
            other = (lambda positions: positions.flip(-1)) if counts else 0
            yield Option(name, usual, other, role, True, Flow(subject.recipe.outline, code_of(subject), name))


def _had_its_chance(subject: Harness, option: Option) -> bool:
    """A switch may choose between two ways to one result, so for a switch any read at all will do."""
    if isinstance(option.other, bool | str) or not option.flow.reads:
        return not option.flow.reads
    unit = subject.build(subject.probe)
    held = [unit.instance.owner, *(member for _, member, _ in walk(unit.instance.owner))]
    ran = {(kind.__name__, "__init__") for member in held for kind in type(member).__mro__}
    ran |= {(call.title, call.code.co_name) for call in unit.trace(unit.input()).calls if call.code}
    return all(
        read.function and (read.definition.name, read.function.name) in ran and not read.may_be_skipped
        for read in option.flow.reads
    )


def _lacks_an_epsilon(subject: Harness) -> bool:
    """That is a fault of its own."""
    anatomy = subject.build(subject.probe).judged().anatomy
    found = [statistics_of(norm, subject.tolerance) for norm in anatomy.norms] if anatomy else []
    return any(statistics and statistics.eps < 1e-15 for statistics in found)


def _changes_nothing(subject: Harness, option: Option) -> bool:
    """At a wide head too: a rotation's first pair turns alike at every base."""
    try:
        for case in (subject.probe, subject.probe.but(head_size=32)):
            before, after = (_result(subject, case, option, changed) for changed in (False, True))
            if len(before) != len(after) or not all(map(torch.equal, before, after)):
                return False
    except RUN_FAILURES:
        return False
    return True


def _result(subject: Harness, case: Case, option: Option, changed: bool) -> list[Tensor]:
    if option.role in ("axis", "positions"):
        return result_with(subject, case, **{option.name: option.other} if changed else {})
    variant = with_option(subject, option.name, option.other if changed else option.usual, option.is_passed)
    if option.role != "dropout":
        return result_with(variant, case)
    with variant.build(case).training():
        torch.manual_seed(0)
        return result_with(variant, case, **dict.fromkeys(subject.signature.having("training"), True))
