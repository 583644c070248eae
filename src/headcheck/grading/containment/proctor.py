"""The hooks that run in a submission's own process, before and after the student's code."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from headcheck.grading.containment import copying
from headcheck.grading.containment.sandbox import Sandbox
from headcheck.results import Finding, Report
from headcheck.running import Job

if TYPE_CHECKING:
    from headcheck.grading.containment.ready_made import ReadyMade
    from headcheck.grading.containment.tampering import Seal

TAMPERED = "rules.untouched"  # `Finding.check` where torch or the suite was patched
COPIED = "rules.original"


class Proctor:
    """With no sandbox, as in `check`, it watches only what is scored."""

    def __init__(self, path: str | Path, hand_written: bool, sandbox: Sandbox | None = None) -> None:
        self.path, self.hand_written, self.sandbox = path, hand_written, sandbox
        self._ready_made: ReadyMade | None = None
        self._seal: Seal | None = None

    def prepare(self) -> None:
        from headcheck.grading.containment.ready_made import ReadyMade
        from headcheck.grading.containment.tampering import Seal

        if self.sandbox:
            self.sandbox.enter()
            self._seal = Seal()
        if self.hand_written:
            self._ready_made = ReadyMade(self.path).__enter__()  # until the process ends

    @cached_property
    def _copied(self) -> list[str]:
        """Not in `prepare`: a failure there is taken for the machine's, and stops the whole class."""
        return copying.copied(Path(self.path)) if self.sandbox else []

    def finish(self, report: Report) -> Report:
        if self._ready_made:
            report = self._ready_made.annotate(report)
        copies = f"near-copy of {', '.join(self._copied)}"
        remarks = [Finding(None, "note", "", None, copies, check=COPIED)] if self._copied else []
        if self._seal and (names := self._seal.broken()):
            message = f"The code replaced {', '.join(names[:5])}, so its checks cannot be trusted."
            remarks.append(Finding(None, "warning", "", None, message, check=TAMPERED))
        return replace(report, findings=remarks + report.findings)


def watched(job: Job, hand_written: bool, sandbox: Sandbox | None = None) -> Job:
    proctor = Proctor(job.path, hand_written, sandbox)
    return replace(job, prepare=proctor.prepare, finish=proctor.finish)
