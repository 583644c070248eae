"""Finds the causes of a component's failures, once, with those of its parts found first."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..diagnosis import Cause, Scene, diagnose, locate
from ..faults import FAULTS
from ..guard import Timeout, guarded
from ..harness import Discovery, Harness
from ..harness.building.recipe import exact_kernels
from ..results import Finding, Severity
from ..suite import Invariant, Mismatch
from ..suite.driving import Attempt
from ..suite.laws import laws_in
from .attempts import Attempts
from .exhibits import with_exhibits
from .findings import finding_of


@dataclass
class Verdict:
    cause: Cause
    finding: Finding


def is_advice(item: Invariant, attempt: Attempt) -> bool:
    """Whether this failure is no more than a warning or a note."""
    return item.fault is not None and FAULTS[item.fault].severity != "error" and type(attempt.error) is Mismatch


class Verdicts:
    def __init__(self, discovery: Discovery, attempts: Attempts, path: str) -> None:
        self.discovery, self.attempts, self.path, self.options = discovery, attempts, path, attempts.options
        self.errors: dict[Harness, list[Verdict]] = {}
        self.advice: dict[tuple[Harness, str], Finding | None] = {}

    def errors_of(self, subject: Harness) -> list[Verdict]:
        if subject not in self.errors:
            failed = self._failures(subject)
            laws = [item for item in failed if item in laws_in(self.options.laws)]  # no fault of ours explains these
            ours = {item: attempt for item, attempt in failed.items() if item not in laws}
            causes = self._diagnose(subject, ours) if ours else []
            causes += [Cause(None, Scene(subject, {}).own_spot, checks=(law.short,)) for law in laws]
            self.errors[subject] = [Verdict(cause, self._finding(subject, cause, failed)) for cause in causes]
        return self.errors[subject]

    def inherited(self, subject: Harness) -> list[Verdict]:
        return [verdict for part in self.discovery.parts_of(subject) for verdict in self.errors_of(part)]

    def advice_of(self, subject: Harness, item: Invariant) -> Finding | None:
        """None where a part of the subject already has this advice."""
        assert item.fault is not None
        if (subject, item.fault) not in self.advice:
            parts = [part for part in self.discovery.parts_of(subject) if part.kind in item.kinds]
            finding = None
            if not any(is_advice(item, self.attempts.of(part, item)) for part in parts):
                with guarded(self.options.seconds), exact_kernels():
                    cause = Cause(item.fault, locate(item.fault, Scene(subject, {})), checks=(item.short,))
                finding = self._finding(subject, cause, {item: self.attempts.of(subject, item)})
            self.advice[subject, item.fault] = finding
        return self.advice[subject, item.fault]

    def severity(self, fault: str | None) -> Severity:
        if fault in self.options.waived:
            return "note"
        severity = FAULTS[fault].severity if fault else "error"
        return (
            "error" if fault in self.options.as_errors or (self.options.strict and severity == "warning") else severity
        )

    def _failures(self, subject: Harness) -> dict[Invariant, Attempt]:
        """Checks that name a fault are tried even behind a failure, so that one slip does not hide another."""
        failed: dict[Invariant, Attempt] = {}
        stopped: set[str] = set()
        for item in self.options.invariants_of(subject.kind):
            if item.is_note or stopped.intersection(item.needs) or (failed and subject.problem):
                stopped.add(item.short)
            elif (attempt := self.attempts.of(subject, item)).failed and not is_advice(item, attempt):
                failed[item] = attempt
                stopped.add(item.short)
        return failed

    def _diagnose(self, subject: Harness, failed: dict[Invariant, Attempt]) -> list[Cause]:
        parts = {part: [verdict.cause for verdict in self.errors_of(part)] for part in self.discovery.parts_of(subject)}
        scene = Scene(subject, {item.short: attempt for item, attempt in failed.items()}, parts)
        try:
            with guarded(3 * self.options.seconds), exact_kernels():
                return diagnose(scene)
        except Timeout:
            return [Cause(None, scene.own_spot)]

    def _finding(self, subject: Harness, cause: Cause, failed: dict[Invariant, Attempt]) -> Finding:
        by_name = {item.short: item for item in failed}
        item = next((by_name[name] for name in cause.checks if name in by_name), next(iter(failed)))
        attempt, trial = failed[item], self.attempts.trial(subject, item)
        for start in (cause.case, attempt.case) if subject.problem is None else ():
            if start is not None and (smallest := trial.shrink(start, cause.shows)).failed:
                attempt = smallest
                break
        if attempt.case is not None and subject.problem is None and isinstance(attempt.error, Mismatch):
            with guarded(self.options.seconds), exact_kernels():
                seen = cause.shows(attempt.case)
            if isinstance(seen, str) and item.short.startswith(("matches", "is_wired")):  # of this stage, not the first
                attempt = replace(attempt, error=Mismatch(seen))
        finding = finding_of(cause, self.severity(cause.fault), subject, item, attempt, self.path)
        if item in laws_in(self.options.laws):
            finding.snippet = ""  # `replay` knows only the built-in checks
        is_shown = finding.severity == "error" and not item.marks  # a check with a mark trains, and is slow to repeat
        return with_exhibits(finding, cause, trial, failed[item], attempt) if is_shown else finding
