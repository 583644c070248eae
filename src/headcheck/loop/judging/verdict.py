"""What a rule can say, other than that it holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from headcheck.loop.code import Code, Spot
from headcheck.loop.record import Record
from headcheck.results import Severity


@dataclass(frozen=True)
class Slip:
    fault: str | None
    spot: Spot | None
    evidence: str
    message: str = ""  # in place of the catalogue's headline
    severity: Severity | None = None  # in place of the catalogue's, where it rests on a guess


@dataclass(frozen=True)
class Unseen:
    what: str  # completes "Not seen: ..."
    matters: bool = True  # False where the rule does not apply to this script
    vital: bool = False  # the run cannot pass without it


Verdict = Slip | Unseen | None
Rule = Callable[[Record, Code], Verdict]

NO_STEPS = Unseen("a step", matters=False)


def innermost(*stacks: tuple[Spot, ...] | None) -> Spot | None:
    """The last line of the first of these that has any."""
    return next((stack[-1] for stack in stacks if stack), None)


def learns(record: Record) -> bool:
    """If not, that is the one thing to say about its gradients."""
    return any(step.fed for step in record.steps)
