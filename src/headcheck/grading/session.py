"""Run submissions, and turn each report into a result."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from headcheck.grading import store
from headcheck.grading.assignment import AnyAssignment
from headcheck.grading.containment import copying, sandbox
from headcheck.grading.containment.proctor import COPIED, TAMPERED, watched
from headcheck.grading.homework import Homework
from headcheck.grading.intake.unpacking import Submission
from headcheck.grading.store import Basis, Result
from headcheck.results import CheckResult, Finding, Report
from headcheck.running import Job, mishaps, supervise_many
from headcheck.running.child import import_engine
from headcheck.running.process import forks

if TYPE_CHECKING:
    from headcheck.checking import Options

_TIMED_OUT = ("was still running", "too slow to check")  # how the loader, the watchdog and the supervisor all say it


@dataclass(frozen=True)
class Session:
    assignment: AnyAssignment
    seconds: float = 120  # for one submission
    megabytes: int = 2048
    jobs: int = 1
    hidden: tuple[Path, ...] = ()

    def basis(self, submission: Submission) -> Basis:
        limits = {"seconds": self.seconds, "megabytes": self.megabytes}
        return Basis(submission.sha256 or submission.problem, *self._shared, limits)

    def grade(
        self, submissions: list[Submission], on_check: Callable[[CheckResult], None] | None = None
    ) -> Generator[Result, None, None]:
        """Results as they finish. A timeout counts only once it has happened again with the machine to itself."""
        yield from (self._result(each, Report(each.student)) for each in submissions if each.problem)
        slow = []
        for submission, report in self._run([each for each in submissions if not each.problem], self.jobs, on_check):
            if _timed_out(report):
                slow.append(submission)
            else:
                yield self._result(submission, report)
        for submission, report in self._run(slow, 1, on_check):
            yield self._result(submission, report)

    def _run(
        self, submissions: list[Submission], jobs: int, on_check: Callable[[CheckResult], None] | None
    ) -> Iterator[tuple[Submission, Report]]:
        if submissions and forks():
            _warm_up()
        if submissions:
            self.rehearse()
        listener = (lambda _, check: on_check(check)) if on_check else None
        for index, report in supervise_many(map(self._job, submissions), jobs, listener):
            yield submissions[index], report

    def rehearse(self) -> None:
        """Raises AssignmentError if a homework's own solution would lose points."""
        if isinstance(self.assignment, Homework):
            import_engine()
            from headcheck.grading.setting.rehearsal import rehearse

            rehearse(self.assignment)

    def _job(self, submission: Submission) -> Job:
        own = (self.assignment.folder,) if isinstance(self.assignment, Homework) else ()
        box = sandbox.Sandbox(submission.folder.parent, self.megabytes, self.hidden + own)
        job = watched(Job(submission.path, self._options, self.seconds), self.assignment.hand_written, box)
        return self.assignment.equip(job)

    def _result(self, submission: Submission, report: Report) -> Result:
        if submission.problem:
            message = f"This submission was {submission.problem}."
            report.checks = [CheckResult("file.loads", "", "unchecked", reason=message)]
            report.findings = [Finding(None, "error", "", None, message, check="file.loads")]
        flags = [finding.message for finding in report.findings if finding.check == COPIED]
        here, theirs = repr(str(submission.path)), repr(submission.path.name)
        findings = [
            replace(finding, snippet=finding.snippet.replace(here, theirs))
            for finding in report.findings
            if finding.check != COPIED  # for the instructor alone
        ]
        try:
            marked = self.assignment.settle(replace(report, path=submission.student, findings=findings))
        except Exception as error:  # the report comes from the student's process, and may make no sense
            marked = self.assignment.settle(mishaps.unexamined(submission.student, mishaps.describe(error)))
        review = [finding.message for finding in report.findings if finding.check == TAMPERED]
        free = {mark.question for mark in marked.marks if not mark.points}
        review += dict.fromkeys(c.reason for c in marked.checks if c.outcome == "unchecked" and c.component not in free)
        flags += ["timed out twice"] if _timed_out(report) else []
        flags += ["nothing could be loaded"] if not report.components and not review else []
        score = self.assignment.score(marked)
        return Result(submission.student, self.basis(submission), score, marked, sandbox.protection(), review, flags)

    @cached_property
    def _shared(self) -> tuple[str, dict[str, str]]:
        return self.assignment.fingerprint, store.versions()

    @cached_property
    def _options(self) -> Options:
        """One endless loop must leave time for the other components."""
        from headcheck.checking import Options

        return self.assignment.options(Options(seconds=min(Options().seconds, self.seconds / 4)))


def _warm_up() -> None:
    """Do once what every forked child would otherwise do for itself."""
    import_engine()
    for name in ("headcheck.grading.containment.ready_made", "headcheck.grading.containment.tampering"):
        importlib.import_module(name)
    copying.reference_runs()
    sandbox.protection()


def _timed_out(report: Report) -> bool:
    said = [finding.message for finding in report.findings] + [check.reason for check in report.checks]
    return any(sign in text for text in said for sign in _TIMED_OUT)
