"""What is known about one fault, and the ways of confirming one that many faults share."""

from __future__ import annotations

from dataclasses import dataclass, replace

from headcheck.results import Severity

BY_FORMULA = "the formula with this slip reproduces your output"
BY_WIRING = "a trace of the run shows your parts joined in this way"


@dataclass(frozen=True)
class Fault:
    """One entry of the catalogue. The id is public: add new ones freely, and never rename one."""

    id: str
    headline: str  # stands alone in a report
    why: str  # what it does to training
    fix: str  # how to think about it
    confirmed: str = BY_FORMULA  # completes "Confirmed: ..."
    severity: Severity = "error"
    group: str = ""


def group(title: str, *faults: Fault) -> list[Fault]:
    """The faults, filed under one heading."""
    return [replace(fault, group=title) for fault in faults]
