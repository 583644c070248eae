"""The folder that `headcheck grade` fills: tables and pages, all made afresh from the stored results."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from headcheck.grading import sheets, store
from headcheck.grading.assignment import Assignment
from headcheck.grading.export import pages
from headcheck.grading.files import write_atomically
from headcheck.grading.intake.unpacking import Submission
from headcheck.grading.overrides import Override
from headcheck.grading.store import Result
from headcheck.results import Report

COLUMNS = ("student", "passed", "total", "score", "status", "late", "id", "graded", "notes", "sha256")
_OUR_PAGE = re.compile(r"[\w-]+-[0-9a-f]{8}\.html")


@dataclass
class Row:
    """The little that is kept in memory of each student."""

    submission: Submission
    status: str  # passed, failed, review, overridden or pending
    score: float | None = None
    passed: int | None = None
    graded: str = ""
    notes: list[str] = field(default_factory=list)


@dataclass
class Tally:
    """What the class page shows."""

    rows: list[Row] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)  # students who made each
    failed: Counter[str] = field(default_factory=Counter)  # students who failed each check
    rules: dict[str, str] = field(default_factory=dict)


class Gradebook:
    def __init__(self, folder: Path, assignment: Assignment) -> None:
        self.folder, self.assignment = folder, assignment
        self.tally = Tally()
        self._marks: list[list[object]] = []

    def add(self, submission: Submission, result: Result | None, override: Override | None) -> None:
        """Enter one student, and write their page."""
        row = _row(submission, result, override)
        self.tally.rows.append(row)
        checks = result.report.checks if result else []
        cells = [{"passed": 1, "unchecked": ""}.get(check.outcome, 0) for check in checks]
        self._marks.append([sheets.as_text(submission.student), *(cells or [""] * len(self.assignment.check_ids))])
        if result:
            self._count(result)
            told, lines = self.assignment.cut(result.report), self._score_lines(row, override)
            try:
                page = pages.feedback_page(told, lines)
            except Exception as error:  # findings come from a student's process, and must not cost the class its grades
                page = pages.feedback_page(Report(told.path, checks=told.checks), lines)
                row.notes.append(f"the feedback page lacks its findings ({type(error).__name__} in drawing them)")
            write_atomically(self.folder / "feedback" / _page_name(submission), page)

    def write(self, notes: list[str]) -> None:
        total = len(self.assignment.check_ids)
        write_atomically(
            self.folder / "grades.csv", sheets.encode([COLUMNS, *(_cells(row, total) for row in self.tally.rows)])
        )
        write_atomically(
            self.folder / "checks.csv", sheets.encode([["student", *self.assignment.check_ids], *self._marks])
        )
        links = {
            row.submission.student: _page_name(row.submission) for row in self.tally.rows if row.status != "pending"
        }
        current = set(links.values())
        write_atomically(self.folder / "class.html", pages.class_page(self.assignment, self.tally, links, notes))
        for page in (self.folder / "feedback").glob("*.html"):
            if _OUR_PAGE.fullmatch(page.name) and page.name not in current:
                page.unlink()  # of work that was removed or changed, so it must not be handed back

    def _count(self, result: Result) -> None:
        self.tally.faults.update(
            {each.fault for each in result.report.findings if each.fault and each.severity != "note"}
        )
        failed = [check for check in result.report.checks if check.outcome == "failed"]
        self.tally.failed.update(check.id for check in failed)
        self.tally.rules.update({check.id: check.rule for check in failed if check.rule})

    def _score_lines(self, row: Row, override: Override | None) -> list[str]:
        title, points = self.assignment.title, self.assignment.points
        if row.score is None:
            return [f"{title}: no score yet. Your instructor will review this submission."]
        lines = [f"{title}: {row.score:g} of {points:g} points"]
        return [*lines, f"Set by your instructor. {override.reason}"] if override else lines


def _row(submission: Submission, result: Result | None, override: Override | None) -> Row:
    row = Row(submission, "pending", notes=list(submission.notes))
    if result:
        report = result.report
        row.graded = ", ".join(dict.fromkeys(check.component for check in report.checks if check.component))
        row.notes += result.review + result.flags
        row.status = "review" if result.review else "passed" if report.passed == report.total else "failed"
        if not result.review:
            row.score, row.passed = result.score, report.passed
    if override:
        was = "" if row.score is None else f" (from {row.score:g})"
        row.notes.append(f"overridden{was}: {override.reason}")
        row.score, row.status = override.score, "overridden"
    return row


def _cells(row: Row, total: int) -> list[object]:
    submission = row.submission
    score = "" if row.score is None else f"{row.score:g}"
    texts = (submission.owner.id, row.graded, "; ".join(row.notes))
    late = "yes" if submission.late else ""
    student = sheets.as_text(submission.student)
    return [student, row.passed, total, score, row.status, late, *map(sheets.as_text, texts), submission.sha256]


def _page_name(submission: Submission) -> str:
    return f"{store.file_stem(submission.student)}.html"
