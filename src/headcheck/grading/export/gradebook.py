"""The folder that `headcheck grade` fills: tables and pages, all made afresh from the stored results."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from headcheck.grading import sheets, store
from headcheck.grading.adjustments import Adjustments
from headcheck.grading.assignment import AnyAssignment
from headcheck.grading.export import pages
from headcheck.grading.export.scoresheet import Scoresheet
from headcheck.grading.files import write_atomically
from headcheck.grading.homework import Homework
from headcheck.grading.intake.unpacking import Submission
from headcheck.grading.overrides import Override
from headcheck.grading.store import Result
from headcheck.results import Finding, Report

COLUMNS = ("student", "passed", "total", "score", "status", "late", "id", "graded", "notes", "sha256")
FEWEST_FOR_A_DOUBT = 4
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
    by_question: dict[str, float | None] = field(default_factory=dict)


@dataclass
class Tally:
    """What the class page shows."""

    rows: list[Row] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)  # students who made each
    failed: Counter[str] = field(default_factory=Counter)  # students who failed each check
    rules: dict[str, str] = field(default_factory=dict)
    # By question and cause: each student who lost points to it, with their finding.
    causes: dict[tuple[str, str], dict[str, Finding]] = field(default_factory=lambda: defaultdict(dict))

    def doubts(self) -> list[str]:
        """Where a third of a class fails one call for no named fault, that call may ask for more than was set."""
        failing: dict[tuple[str, str], set[str]] = defaultdict(set)
        for (question, _), students in self.causes.items():
            for student, loss in students.items():
                failing[question, loss.smallest].add(student)
        return [
            f"{len(students)} students on {question}: {call}"
            for (question, call), students in failing.items()
            if call and len(students) >= max(len(self.rows) / 3, FEWEST_FOR_A_DOUBT)
        ]


class Gradebook:
    def __init__(self, folder: Path, assignment: AnyAssignment) -> None:
        self.folder, self.assignment = folder, assignment
        self.tally = Tally()
        self._marks: list[list[object]] = []

    def add(
        self,
        submission: Submission,
        result: Result | None,
        override: Override | None,
        adjustments: Adjustments | None = None,
    ) -> None:
        """Enter one student, and write their page."""
        sheet = shown = None
        if result and isinstance(self.assignment, Homework):
            sheet, shown = (
                Scoresheet.of(self.assignment, report, submission.late, adjustments or {})
                for report in (result.report, self.assignment.cut(result.report))
            )
        row = _row(submission, result, override, sheet)
        self.tally.rows.append(row)
        checks = result.report.checks if result else []
        cells = [{"passed": 1, "unchecked": ""}.get(check.outcome, 0) for check in checks]
        self._marks.append([sheets.as_text(submission.student), *(cells or [""] * len(self.assignment.check_ids))])
        if result:
            self._count(result, sheet)
            told, lines = self.assignment.cut(result.report), self._score_lines(row, override)
            try:
                page = pages.feedback_page(told, lines, shown)
            except Exception as error:  # findings come from a student's process, and must not cost the class its grades
                page = pages.feedback_page(Report(told.path, checks=told.checks), lines, shown)
                row.notes.append(f"the feedback page lacks its findings ({type(error).__name__} in drawing them)")
            write_atomically(self.folder / "feedback" / _page_name(submission), page)

    def write(self, notes: list[str]) -> None:
        total = len(self.assignment.check_ids)
        questions = [each.name for each in self.assignment.questions] if isinstance(self.assignment, Homework) else []
        headings = [sheets.as_text(name + " (question)" * (name.casefold() in COLUMNS)) for name in questions]
        rows = ([*_cells(row, total), *(_number(row.by_question.get(q)) for q in questions)] for row in self.tally.rows)
        write_atomically(self.folder / "grades.csv", sheets.encode([[*COLUMNS, *headings], *rows]))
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

    def _count(self, result: Result, sheet: Scoresheet | None) -> None:
        if sheet:
            for loss in (loss for line in sheet.lines if not line.adjusted for loss in line.losses):
                brief = Finding(None, "error", "", loss.place, loss.message[:300], loss.code[:200], cost=loss.cost)
                brief.smallest = "" if loss.fault else loss.smallest[:300]
                self.tally.causes[loss.component, loss.cause].setdefault(result.student, brief)
            return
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


def _row(submission: Submission, result: Result | None, override: Override | None, sheet: Scoresheet | None) -> Row:
    row = Row(submission, "pending", notes=list(submission.notes))
    if result:
        report = result.report
        row.graded = ", ".join(dict.fromkeys(check.component for check in report.checks if check.component))
        review = sheet.still_open(result.review) if sheet else result.review
        is_full = all((x.earned or 0) >= x.points for x in sheet.lines) if sheet else report.passed == report.total
        row.notes += review + result.flags
        row.status = "review" if review else "passed" if is_full else "failed"
        if not review:
            row.score, row.passed = sheet.score if sheet else result.score, report.passed
    if sheet:
        row.by_question = {line.question: line.earned for line in sheet.lines}
        row.notes += [f"{line.question} adjusted: {line.adjusted.reason}" for line in sheet.lines if line.adjusted]
        row.notes += [f"late: {sheet.late_penalty:g}% off {sheet.earned:g}"] * bool(sheet.late_penalty)
    if override:
        was = "" if row.score is None else f" (from {row.score:g})"
        row.notes.append(f"overridden{was}: {override.reason}")
        row.score, row.status = override.score, "overridden"
    return row


def _cells(row: Row, total: int) -> list[object]:
    submission = row.submission
    texts = (submission.owner.id, row.graded, "; ".join(row.notes))
    late = "yes" if submission.late else ""
    student = sheets.as_text(submission.student)
    return [
        student,
        row.passed,
        total,
        _number(row.score),
        row.status,
        late,
        *map(sheets.as_text, texts),
        submission.sha256,
    ]


def _number(score: float | None) -> str:
    return "" if score is None else f"{score:g}"


def _page_name(submission: Submission) -> str:
    return f"{store.file_stem(submission.student)}.html"
