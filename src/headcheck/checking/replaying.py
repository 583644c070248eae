"""Runs one check on one case: what a finding's snippet calls."""

from __future__ import annotations

from pathlib import Path

from ..harness import Case
from ..suite.driving import Trial
from ..suite.invariant import check_ids, invariants_of
from .examination import Examination


def replay(path: str | Path, component: str, check: str, case: Case) -> None:
    """Raise AssertionError, with the rule and the numbers, if the check fails on this case."""
    examination = Examination(path)
    if examination.training.has(component, check):
        return examination.training.replay(component, check, case)
    subject = next((subject for subject in examination.subjects if subject.name == component), None)
    if subject is None:
        raise LookupError(f"{path} has no component {component!r}. `headcheck check` lists those that it has.")
    item = next((item for item in invariants_of(subject.kind, True) if f"{subject.kind}.{item.short}" == check), None)
    if item is None:
        raise LookupError(f"{component} has no check {check!r}. Its checks are: {', '.join(check_ids(subject.kind))}.")
    attempt = Trial(item, subject, examination.options.seconds).replay([case])
    if attempt.error is not None:
        raise AssertionError(f"{item.rule}\n{attempt.error}")
    print(f"{check} holds for {component} on this case.")
