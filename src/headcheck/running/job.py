"""What a child process is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headcheck.results import Place, Report

if TYPE_CHECKING:
    from headcheck.checking import Options

Key = tuple[str, str]  # (component, check id)


class SetupError(Exception):
    """A child failed before it read any of the learner's code: in our imports, its options or `prepare`."""


@dataclass(frozen=True)
class Job:
    """One implementation to check."""

    path: str | Path
    options: Options | Callable[[], Options]  # a callable is called in the child, so that the caller needs no torch
    seconds: float | None = None  # of processor time, for the whole job, not counting imports
    prepare: Callable[[], None] | None = None  # in each child: after our imports, before the learner's code is read
    finish: Callable[[Report], Report] | None = None  # in the child: on every report that it sends, partial ones too
    examiner: Callable[[Any, Options], Any] | None = None  # given the loaded program, it stands in for `Examination`
    first: frozenset[Key] = frozenset()  # checks to run before the others
    fatal: tuple[Place, ...] = ()  # lines that brought an earlier child down before any check began
    left_out: frozenset[str] = frozenset()  # components not to run, because they brought an earlier child down
