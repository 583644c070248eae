"""Finds the code that an experiment runs on: the learner's where it can serve, and else the reference."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from ..folders import REFERENCE
from ..guard import current_diversion, guarded
from ..harness import Blocked, Crash, Harness, Hollow, NotApplicable, Unbound, discover
from ..harness.building.recipe import exact_kernels
from ..harness.errors import DEBUG
from ..kinds import ATTENTIONS
from ..loading import Program, load
from ..reports import words
from ..results import Place
from ..suite.sized import Lacks
from .specimens import Reference, Specimen

T = TypeVar("T")
SECONDS = 20.0  # to find out how one component is called


class Stopped(Exception):
    """The experiment cannot go on. The message names the cause and the next step."""

    status = 1  # the learner's code fails


class Unusable(Stopped):
    status = 3  # it may well be right, but headcheck cannot use it


class Refused(Stopped):
    status = 2  # what was asked for makes no sense


@dataclass(frozen=True)
class Need:
    """What an experiment runs on."""

    noun: str
    kinds: Sequence[str]  # the best first
    file: str  # of the reference


ATTENTION = Need("attention function or class", ATTENTIONS, "attention.py")
MODEL = Need("GPT or encoder", ("gpt", "encoder"), "gpt.py")


@dataclass(frozen=True)
class Made(Generic[T]):
    value: T
    by: str  # whose code made it


class Workshop:
    def __init__(self, path: str | Path | None = None, component: str | None = None) -> None:
        self.path = None if path is None else str(path)
        self.subjects: list[Harness] = []
        self._reasons: list[str] = []  # for each use of the reference
        if path is None:
            return
        program = load(path)
        for problem in program.problems[:1]:
            kind = Stopped if problem.kind in ("syntax", "raised") else Unusable
            raise kind(f"{path} does not load{_at(problem.place)}. {words.sentence(problem.message)}")
        found = discover(program, SECONDS).subjects
        if not found:
            raise Unusable(f"No attention, block or model was found in {path}. Name the file that holds yours.")
        self.subjects = [subject for subject in found if component in (None, subject.definition.name)]
        if not self.subjects:
            names = words.listed(subject.definition.name for subject in found)
            raise Refused(f"{path} has no component called {component}. It has {names}.")

    @property
    def notes(self) -> list[str]:
        notes = [f"{why}, so the reference stands in where that is needed." for why in dict.fromkeys(self._reasons)]
        programs = {subject.recipe.outline.program for subject in self.subjects}
        return notes + [said for program in programs if (said := current_diversion().summary(program.owns))]

    @property
    def check_command(self) -> str:
        return words.command(["headcheck", "check", self.path or str(REFERENCE)])

    def run(self, need: Need, work: Callable[[Specimen], T], stand_in: bool = True) -> Made[T]:
        """Code that lacks a switch or a size gives way to the reference. Code that fails stops the experiment."""
        candidates = _best_first(self.subjects, need)
        reasons = []
        for subject in candidates:
            try:
                return Made(_quietly(work, Specimen(subject)), subject.name)
            except Lacks as lack:
                reasons.append(f"{subject.name} {lack}")
            except (NotApplicable, Unbound) as error:
                reasons.append(f"{subject.name} cannot be used ({str(error).rstrip('.')})")
            except (Crash, Hollow, Blocked) as error:
                if not (isinstance(error, Crash) and error.refusal and subject.problem is None):
                    raise Stopped(f"{failure(subject, error)} For the cause, run: {self.check_command}") from None
                reasons.append(f"{subject.name} refuses this size")
        if self.path is not None:
            reason = reasons[0] if reasons else f"{self.path} has no {need.noun}"
            if not stand_in:
                raise Unusable(f"{reason}. To see what was found in it, run: {self.check_command}")
            self._reasons.append(reason)
        reference = Reference(_best_first(_reference(need.file), need)[0])
        return Made(_quietly(work, reference), reference.name)


def failure(subject: Harness, error: Exception) -> str:
    program: Program = subject.recipe.outline.program
    spots = error.spots if isinstance(error, Crash) else []
    return f"{subject.name} fails{_at(program.place(*spots[-1]) if spots else None)}: {words.sentence(str(error))}"


def _at(place: Place | None) -> str:
    return f" at {place}" if place else ""


def _best_first(subjects: list[Harness], need: Need) -> list[Harness]:
    """Within a kind, the outermost comes first."""
    fitting = [subject for subject in reversed(subjects) if subject.kind in need.kinds]
    return sorted(fitting, key=lambda subject: need.kinds.index(subject.kind))


@cache
def _reference(file: str) -> list[Harness]:
    return discover(load(REFERENCE / file), math.inf).subjects


def _quietly(work: Callable[[Specimen], T], specimen: Specimen) -> T:
    """There is no time limit: an endless loop has shown itself by now, and training takes as long as it is asked to."""
    if specimen.subject.problem is not None:
        raise specimen.subject.problem
    try:
        with guarded(math.inf), exact_kernels():
            return work(specimen)
    except (Stopped, Crash, Hollow, Blocked, NotApplicable, Unbound):
        raise
    except Exception as error:  # ours, not the learner's
        if DEBUG:
            raise
        raise Unbound(f"headcheck could not follow this code: {type(error).__name__}: {error}") from error
