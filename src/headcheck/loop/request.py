"""What `headcheck run` was asked to do, in values that need no torch."""

from __future__ import annotations

from dataclasses import dataclass

from headcheck.results import CheckResult, Finding, Place, Report

LOOP = "the loop"  # the component that its checks belong to
RUNS, RUNS_RULE = "loop.runs", "The script runs."
SECONDS = 300


@dataclass(frozen=True)
class Request:
    path: str
    arguments: tuple[str, ...] = ()
    steps: int | None = None
    seconds: float = SECONDS  # to wait for a step
    strict: bool = False
    checks_model: bool = True

    @property
    def out_of_time(self) -> str:
        return (
            f"The script was stopped after {self.seconds:g} seconds without a step. Give it less data or a smaller "
            "model, or wait longer with --timeout."
        )

    def unfinished(self, reason: str) -> Report:
        """The report on a run of which nothing is known."""
        return Report(self.path, checks=[CheckResult(RUNS, "", "unchecked", RUNS_RULE, reason)])

    def crashed(self, message: str, place: Place | None, line: str = "") -> Report:
        finding = Finding("crash", "error", "", place, message, line, RUNS, RUNS_RULE)
        return Report(self.path, checks=[CheckResult(RUNS, "", "failed", RUNS_RULE, message)], findings=[finding])
