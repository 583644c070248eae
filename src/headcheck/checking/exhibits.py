"""What a finding shows of the failing run: its input, the tensors that differ, or the shapes that do not fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ..diagnosis import Cause
from ..diagnosis.parting import Parting
from ..diagnosis.shapes import shapes_of, sizes_of
from ..guard import Timeout, guarded
from ..harness import Crash, Inputs
from ..harness.building.recipe import exact_kernels
from ..harness.errors import DEBUG
from ..results import Comparison, Finding, Table
from ..suite import Mismatch
from ..suite.driving import Attempt, Trial

ROWS, COLUMNS = 4, 4  # the most that are kept of one tensor


def with_exhibits(finding: Finding, cause: Cause, trial: Trial, first: Attempt, smallest: Attempt) -> Finding:
    """`first` is the failure as it was found. The finding stands without them, should they be out of reach."""
    try:
        if isinstance(smallest.error, Crash):
            return _with_shapes(finding, trial, smallest, first)
        if isinstance(smallest.error, Mismatch) and trial.subject.problem is None:
            return _with_tensors(finding, cause, trial, smallest)
    except (Exception, Timeout):
        if DEBUG:
            raise
    return finding


def _with_shapes(finding: Finding, trial: Trial, smallest: Attempt, first: Attempt) -> Finding:
    """Of the runs that stop on this line, the one whose sizes differ most, since axes are named by their lengths."""
    subject, program = trial.subject, trial.subject.recipe.outline.program
    assert isinstance(smallest.error, Crash) and smallest.case is not None
    attempts = [smallest, first]
    if subject.problem is None:
        attempts.append(trial.replay([subject.probe.but(causal=smallest.case.causal, masked=smallest.case.masked)]))
    runs = [(a.error, sizes_of(subject, a.case)) for a in attempts if isinstance(a.error, Crash) and a.case]
    crash, sizes = max((run for run in runs if run[0].spots == runs[0][0].spots), key=lambda run: len(run[1]))
    with guarded(trial.seconds), subject.recipe.running(subject.recipe.dtype):
        return replace(finding, shapes=shapes_of(crash, program, sizes))


def _with_tensors(finding: Finding, cause: Cause, trial: Trial, smallest: Attempt) -> Finding:
    subject, case = trial.subject, smallest.case
    assert case is not None
    with guarded(trial.seconds), exact_kernels():
        parting = cause.tensors(case)
        fed = [subject.build(case).input()]
    if parting is None:
        subject.memo.fed.clear()
        error, fed = trial.replay([case]).error, list(subject.memo.fed)
        if isinstance(error, Mismatch) and error.compared:
            parting = Parting("values that were compared", *error.compared)
    return replace(finding, inputs=list(_inputs(fed)), comparison=parting and _compared(parting))


def _inputs(runs: list[Inputs]) -> Iterator[Table]:
    """All of one run's input and, where the check compares two runs, what was different in the second."""
    first, last = (_named(run) for run in (runs[0], runs[-1])) if runs else ({}, {})
    for name, tensor in first.items():
        other = last.get(name, tensor)
        at = _furthest(tensor, other) if other.shape == tensor.shape else None
        yield _table(name, tensor, at)
        if not torch.equal(tensor, other):
            yield _table(f"then {name}", other, at)


def _named(inputs: Inputs) -> dict[str, Tensor]:
    names = {"x": "x" if inputs.x.is_floating_point() else "tokens", "memory": "source"}
    names = {"x": "queries", "memory": "keys"} if inputs.direct else names
    masks = {f"visible{number + 1 if number else ''}": mask.long() for number, mask in enumerate(inputs.masks.values())}
    return {names.get(role, role): tensor for role, tensor in inputs.streams.items()} | masks


def _compared(parting: Parting) -> Comparison:
    at = _furthest(parting.yours, parting.expected)
    return Comparison(parting.what, _table("yours", parting.yours, at), _table("expected", parting.expected, at))


def _furthest(one: Tensor, other: Tensor) -> list[int]:
    gaps = (one.detach().double() - other.detach().double()).abs().nan_to_num(math.inf).where(one != other, 0.0)
    return [int(index) for index in torch.unravel_index(gaps.argmax(), gaps.shape)]


def _table(name: str, tensor: Tensor, at: list[int] | None = None) -> Table:
    """The corner of its last two axes that holds the entry at an index."""
    shape = list(tensor.shape)
    *outer, row, column = [0] * (2 - len(shape)) + (at or [0] * len(shape))
    row, column = max(row - ROWS + 1, 0), max(column - COLUMNS + 1, 0)
    part = torch.atleast_2d(tensor.detach())[tuple(outer)][row : row + ROWS, column : column + COLUMNS]
    rows = [[number if math.isfinite(number) else str(number) for number in line] for line in part.tolist()]
    return Table(name, shape, [*outer, row, column][-len(shape) :] if shape else [], rows)
