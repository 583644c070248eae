"""One student's points by question, after the instructor's adjustments and the late penalty."""

from __future__ import annotations

from dataclasses import dataclass

from headcheck.grading.adjustments import LATE, Adjustments
from headcheck.grading.homework import Homework
from headcheck.grading.overrides import Override
from headcheck.reports import words
from headcheck.results import Finding, Report


@dataclass
class Line:
    question: str
    earned: float | None
    points: float
    losses: list[Finding]
    unchecked: str = ""  # why it has no mark of headcheck's
    adjusted: Override | None = None

    @property
    def reasons(self) -> list[str]:
        if self.adjusted:
            return [f"Set by your instructor. {self.adjusted.reason}".strip()]
        return [self.unchecked] if self.unchecked else [reason(loss) for loss in self.losses]


@dataclass
class Scoresheet:
    lines: list[Line]
    late_penalty: float = 0.0  # per cent

    @classmethod
    def of(cls, homework: Homework, marked: Report, late: bool, adjustments: Adjustments) -> Scoresheet:
        lines = []
        for mark, check in zip(marked.marks, marked.checks, strict=True):
            losses = [finding for finding in marked.findings if finding.component == mark.question]
            adjusted, why = adjustments.get(mark.question), check.reason * (mark.earned is None)
            earned = adjusted.score if adjusted else mark.earned
            lines.append(Line(mark.question, earned, mark.points, losses, why, adjusted))
        return cls(lines, adjustments[LATE].score if LATE in adjustments else homework.late_penalty * late)

    @property
    def earned(self) -> float:
        return round(sum(line.earned or 0 for line in self.lines), 2)

    @property
    def score(self) -> float:
        return round(self.earned * (1 - self.late_penalty / 100), 2)

    @property
    def lateness(self) -> str:
        return f"Late: {self.late_penalty:g}% is taken off {self.earned:g} points." * bool(self.late_penalty)

    def still_open(self, review: list[str]) -> list[str]:
        """Of the reasons for a review, those that no adjustment has settled."""
        waiting = {line.unchecked for line in self.lines if line.earned is None}
        return [why for why in review if why in waiting or why not in {line.unchecked for line in self.lines}]


def reason(loss: Finding) -> str:
    cost = f"-{round(loss.cost, 2):g}: " if loss.cost else ""
    return words.one_line(f"{cost}{loss.message}{f' ({loss.place})' if loss.place else ''}")
