"""The catalogue of invariants: one list that serves pytest, `headcheck check` and grading alike."""

from __future__ import annotations

import inspect
import runpy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..folders import PROPERTIES
from ..harness import Case, Harness
from ..kinds import KINDS
from .strategies import Cases

EVERY_KIND = KINDS
Property = Callable[[Harness, Case], None]
Machine = Callable[[Harness, Sequence[Case]], Any]  # a Hypothesis state machine, whose `case` holds its steps so far


@dataclass(frozen=True, eq=False)
class Invariant:
    function: Property
    kinds: tuple[str, ...]
    when: Callable[[Harness], object]
    cases: Cases
    needs: tuple[str, ...]
    fault: str | None
    marks: tuple[str, ...]
    machine: Machine | None = None

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def short(self) -> str:
        """What follows the kind in a check's id."""
        return self.name.partition("_")[2]

    @property
    def rule(self) -> str:
        """The first line of its docstring. The rest says why."""
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    @property
    def is_note(self) -> bool:
        """A `note_...` function gives advice. It cannot fail, so it is not counted as a check."""
        return self.name.startswith("note_")


def invariant(
    of: str | Iterable[str],
    when: Callable[[Harness], object] = lambda subject: True,
    cases: Cases = Cases(),  # noqa: B008
    needs: str | Iterable[str] = (),
    fault: str | None = None,
    marks: Iterable[str] = (),
    machine: Machine | None = None,
) -> Callable[[Property], Invariant]:
    """Declare a property of some kinds of component.

    when    the designs of which it is true; for others it is skipped
    needs   checks whose failure makes this one meaningless; every check needs "runs"
    fault   the fault that a mismatch here confirms by itself. If that is a warning, the check still passes
    machine searches for an order of calls that breaks it, after the cases have been tried
    """
    return lambda function: Invariant(function, _tuple(of), when, cases, _tuple(needs), fault, tuple(marks), machine)


def _tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@cache
def catalogue() -> list[Invariant]:
    """Every invariant in properties/, each after those that it needs."""
    files = [runpy.run_path(str(path)) for path in sorted(PROPERTIES.glob("test_*.py"))]
    found = [value for names in files for value in names.values() if isinstance(value, Invariant)]

    def depth(item: Invariant) -> int:
        needed = [other for other in found if other.short in item.needs and set(other.kinds) & set(item.kinds)]
        return 0 if item.short == "runs" else 1 + max(map(depth, needed), default=0)

    return sorted(found, key=lambda item: (depth(item), not item.short.startswith("matches")))


def invariants_of(kind: str, training: bool = False) -> list[Invariant]:
    return [item for item in catalogue() if kind in item.kinds and (training or "training" not in item.marks)]


def check_ids(kind: str) -> list[str]:
    return [f"{kind}.{item.short}" for item in invariants_of(kind) if not item.is_note]
