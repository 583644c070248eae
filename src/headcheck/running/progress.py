"""What the parent knows of one job, pieced together from the events of one child or of several in turn."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headcheck.reports import serial
from headcheck.reports.words import NOT_RUN
from headcheck.results import CheckResult, Finding, Outcome, Place, Report, source_key
from headcheck.running import mishaps
from headcheck.running.job import Key

LOADING: Key = ("", mishaps.LOADS)


class Progress:
    def __init__(self, path: str) -> None:
        self.path = path
        self.running = LOADING
        self.left_out: frozenset[str] = frozenset()
        self.fatal: tuple[Place, ...] = ()
        self._latest = mishaps.unexamined(path, NOT_RUN)
        self._results: dict[Key, CheckResult] = {}
        self._kept: list[Finding] = []  # crashes, and what was found in the components that are now left out
        self._files: mishaps.Files = {}
        self._sources: dict[str, str] = {}
        self._loops: set[Place] = set()  # the lines inside loops that need never end

    def take(self, event: dict[str, Any]) -> CheckResult | None:
        """Note an event, and give its result if that is news. Raises ValueError or KeyError if it is malformed."""
        kind = event["event"]
        if kind == "files":
            self._files = serial.convert(event["files"], mishaps.Files)
            self._sources = serial.convert(event["sources"], dict[str, str])
            self._loops = set(serial.convert(event.get("loops", []), list[Place]))
        elif kind == "start":
            self.running = serial.convert([event["component"], event["id"]], Key)
        elif kind == "result":
            result: CheckResult = serial.convert(event["check"], CheckResult)
            known = _key(result) in self._results
            self._results[_key(result)] = result
            return None if known else result
        elif kind == "fault":
            self.give_up(serial.convert(event["message"], str))
        elif kind in ("report", "done"):
            self._take_report(serial.from_data(event["report"]))
        else:
            raise ValueError(f"unknown event {kind!r}")
        return None

    def _take_report(self, report: Report) -> None:
        """A report overrules the single results before it, since `finish` has seen it."""
        self._latest = report
        settled = (check for check in report.checks if check.reason != NOT_RUN)
        self._results.update({_key(check): check for check in settled if check.component not in self.left_out})

    def crash(self, fault: str | None, message: str, trace: str) -> None:
        """Fail the running check, and block all that would only bring the next child down too."""
        component, check_id = self.running
        place = next(self._places(trace), None)
        if self.running == LOADING and self._files and place:
            self.fatal += (place,)
        self._leave_out(component)
        finding = Finding(fault, "error", component, place, message, self._line(place), check_id)
        self._kept.append(finding)
        for check in self._latest.checks:
            if _key(check) == self.running:
                self._settle(check, "failed", message)
            elif _key(check) not in self._results and check.component in self.left_out:
                self._settle(check, "blocked", f"{component or 'The file'} stopped the run.")
                finding.explains.append(_key(check))

    def is_looping(self, trace: str) -> bool:
        return not self._loops.isdisjoint(self._places(trace))

    def too_slow(self, seconds: float, trace: str) -> str:
        """Leave the running component unchecked, with all that is built on it. Gives the reason."""
        reason = mishaps.slow_message(seconds, next(self._places(trace), None))
        self._leave_out(self.running[0])
        for check in self._latest.checks:
            if _key(check) not in self._results and check.component in self.left_out:
                self._settle(check, "unchecked", reason)
        return reason

    def _places(self, trace: str) -> Iterator[Place]:
        return mishaps.places_in(trace, self._files, Path(self.path))

    def _leave_out(self, component: str) -> None:
        self.left_out |= {component} | {whole.name for whole in self._latest.components if component in whole.parts}
        self._kept += [f for f in self._latest.findings if f.component in self.left_out and f not in self._kept]

    def give_up(self, reason: str) -> None:
        """Say why the checks that have no result will get none."""
        waiting = [check for check in self._latest.checks if _key(check) not in self._results]
        for check in waiting or self._latest.checks[:1]:
            if waiting or self._results[_key(check)].outcome == "passed":  # a run cut short is never green
                self._settle(check, "unchecked", reason)

    def report(self) -> Report:
        latest = self._latest
        findings = self._kept + [finding for finding in latest.findings if finding not in self._kept]
        return dataclasses.replace(
            latest,
            path=self.path,
            checks=[self._results.get(_key(check), check) for check in latest.checks],
            findings=sorted(findings, key=lambda finding: finding.severity != "error") if self._kept else findings,
            sources={**self._sources, **latest.sources} if self._kept else latest.sources,
        )

    def _settle(self, check: CheckResult, outcome: Outcome, reason: str) -> None:
        self._results[_key(check)] = dataclasses.replace(check, outcome=outcome, reason=reason)

    def _line(self, place: Place | None) -> str:
        if place is None:
            return ""
        lines = self._sources.get(source_key(place), "").split("\n")
        return "".join(lines[place.line - 1 : place.line]).strip()


def _key(check: CheckResult) -> Key:
    return check.component, check.id
