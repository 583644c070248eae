"""Writes what a comparison found as a report like any other."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from ..harness import Crash, Harness
from ..results import CheckResult, Component, Finding, Outcome, Parity, Place, Report, Severity, StagePair, source_key
from . import lines
from .contrasts import Difference, called
from .driving import Driver, Mismatch
from .forcing import Row
from .lineup import Stage

SEVERITIES: dict[str, Severity] = {"shown": "error", "always": "error", "harmless": "warning", "layout": "note"}
UNSURE = "Its weights could be paired only by their shapes, and its numbers then differ. That may be the pairing."


class Ledger:
    def __init__(self, path: str, trusted: str) -> None:
        self.parity = Parity(trusted)
        self.report = Report(path, parity=self.parity)
        self.name = ""

    def about(self, subject: Harness) -> None:
        self.name, self.program = subject.definition.name, subject.recipe.outline.program
        self.report.components = [Component(self.name, subject.kind, subject.definition.place)]

    def check(self, name: str, outcome: Outcome, rule: str, reason: str = "", examples: int = 0) -> str:
        self.report.checks.append(CheckResult(f"compare.{name}", self.name, outcome, rule, reason, examples))
        return f"compare.{name}"

    def unlined(self, reason: str) -> None:
        self.check("lined_up", "unchecked", "The two models can be lined up", reason)

    def broken(self, message: str, place: Place | None) -> None:
        check = self.check("runs", "failed", "It runs", message)
        self.report.findings.append(Finding(None, "error", self.name, place, message, check=check))

    def sizes(self, differences: list[Difference]) -> None:
        wrong = [found for found in differences if SEVERITIES[found.weight] == "error"]
        check = self.check("sizes", "failed" if wrong else "passed", "It takes the trusted model's sizes")
        for found in differences:
            self.finding(found, check)

    def stages(self, rows: list[Row], smallest: str = "") -> None:
        """One finding for each cause, however many blocks it stands in."""
        seen: dict[tuple[str, Place | None], tuple[Finding, list[Row]]] = {}
        self.depth(rows)
        for row in rows:
            name = row.title.replace(", ", ".").replace("'", "").replace(" ", "_").replace("-", "_")
            outcome: Outcome = "failed" if row.differs else "unchecked" if row.unsure else "passed"
            reason = f"{row.title.capitalize()}: {UNSURE}" if outcome == "unchecked" else ""
            check = self.check(name, outcome, f"On the same input, the same numbers: {row.title}", reason)
            for found in row.differences:
                key = found.message, found.mine.place if found.mine and found.weight != "layout" else None
                if key not in seen:
                    seen[key] = self.finding(found, check, smallest * (SEVERITIES[found.weight] == "error")), []
                seen[key][1].append(row)
        for finding, where in seen.values():
            others = len({row.title for row in where}) - 1
            finding.stage = where[0].title + f" (and {others} more)" * bool(others)

    def depth(self, rows: list[Row]) -> None:
        self.parity.stages = [
            StagePair(
                row.title, *_shown(row.mine), *_shown(row.theirs), _finite(row.alone), _finite(row.so_far), row.differs
            )
            for row in rows
        ]

    def driven(self, driver: Driver, mismatch: Mismatch | None) -> None:
        ways = ["padding"] * driver.pads + ["the cache"] * driver.caches
        self.parity.inputs = f"{driver.count} inputs of up to {driver.longest} tokens" + "".join(
            f"{' and' if at else ', with'} {way}" for at, way in enumerate(ways)
        )
        rule = "The whole model gives the same output"
        check = self.check("whole", "failed" if mismatch else "passed", rule, examples=driver.count)
        if mismatch is None or (self.report.findings and any(f.severity == "error" for f in self.report.findings)):
            return
        side = driver.mine
        if mismatch.crash is not None:
            spots = mismatch.crash.spots if isinstance(mismatch.crash, Crash) else []
            found = Difference(
                f"They run, and yours fails: {mismatch.crash}", lines.at(side, spots[-1]) if spots else None, None
            )
        elif mismatch.trial.prefill:
            message = "Without the cache the two agree. With it, they do not. `headcheck check` looks for the slip."
            found = Difference(
                message, lines.mention(side, r"cat\(.*(cache|past)|(cache|past).*cat\(", anywhere=True), None
            )
        else:
            found = Difference(
                f"The outputs differ by {mismatch.gap:.2g} of the largest, though no stage does.", None, None
            )
        self.finding(found, check, str(mismatch.trial))

    def finding(self, found: Difference, check: str, smallest: str = "") -> Finding:
        place = found.mine.place if found.mine else self.report.components[0].place
        finding = Finding(None, SEVERITIES[found.weight], self.name, place, found.message, self.program.line(place))
        finding.check, finding.smallest = check, smallest
        if found.theirs:
            finding.trusted, finding.trusted_code = str(_short(found.theirs.place)), found.theirs.code
        if source_key(place) in self.program.sources:
            self.report.sources[source_key(place)] = self.program.sources[source_key(place)]
        self.report.findings.append(finding)
        return finding

    def finished(self) -> Report:
        """Differences first, in the order of the data."""
        self.report.findings.sort(key=lambda finding: list(SEVERITIES.values()).index(finding.severity))
        return self.report


def any_differs(rows: Iterable[Row]) -> bool:
    return any(row.differs or row.unsure for row in rows)


def _short(place: Place) -> Place:
    return replace(place, file=place.file.replace("\\", "/").rpartition("-packages/")[2])


def _shown(stage: Stage | None) -> tuple[str, str]:
    line = called(stage) if stage else None
    return (str(_short(line.place)), line.code) if line else ("(in PyTorch)" if stage else "", "")


def _finite(gap: float | None) -> float | None:
    return gap if gap is None or math.isfinite(gap) else 1.0
