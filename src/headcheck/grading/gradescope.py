"""What `run_autograder` does inside Gradescope's container: grade submission/ into results/results.json."""

from __future__ import annotations

import json
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from headcheck.grading.assignment import Assignment, load_assignment
from headcheck.grading.export.scoresheet import Scoresheet
from headcheck.grading.files import write_atomically
from headcheck.grading.homework import Homework
from headcheck.grading.intake import unpacking
from headcheck.grading.session import Session
from headcheck.reports import terminal, words
from headcheck.results import CheckResult, Component, Place, Report

# Gradescope's defaults are 768 MB, half a CPU and ten minutes by the clock, after which the score is 0.
MEGABYTES = 450
SECONDS = 120
DEADLINE = 520  # by the clock, however little of the CPU we were given
_OUT_OF_TIME = "The time ran out before this check."
_REVIEW = "This score is provisional: headcheck could not judge all of this work. Ask your instructor to review it."


class _Deadline(BaseException):
    """Like Ctrl-C, it must pass whatever catches errors."""


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    if sys.platform == "win32":  # only when an autograder is tried at home
        yield
        return

    def ring(*_: object) -> None:
        raise _Deadline

    previous = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def run(root: Path) -> None:
    assignment = load_assignment(root / "source" / "assignment.toml")
    so_far = Report("submission")

    def publish(marked: Report, output: str, review: list[str]) -> None:
        if isinstance(assignment, Homework):
            content = by_question(assignment, marked, output, review, _is_late(root / "submission_metadata.json"))
        else:
            content = results(assignment, marked, output, review)
        write_atomically(root / "results" / "results.json", json.dumps(content))

    def note(check: CheckResult | None = None) -> None:
        """If the run is cut short, what was earned so far stands."""
        if check:
            so_far.checks.append(check)
            if check.component and all(check.component != known.name for known in so_far.components):
                so_far.components.append(Component(check.component, check.id.partition(".")[0], Place("", 1)))
        marked, reached = assignment.mark(so_far), {check.id for check in so_far.checks}
        marked.checks = [
            each if each.id in reached or each.outcome == "passed" else replace(each, reason=_OUT_OF_TIME)
            for each in marked.checks
        ]
        publish(marked, f"The time ran out. {_REVIEW}", ["the run did not finish"])

    note()
    session = Session(assignment, SECONDS, MEGABYTES, hidden=(root,))
    try:
        with tempfile.TemporaryDirectory() as work, _within(DEADLINE):
            submission = unpacking.unpack_one(root / "submission", Path(work).resolve())
            with closing(session.grade([submission], note)) as graded:
                [result] = graded
    except _Deadline:
        return note()
    told = assignment.cut(result.report)
    print(f"Protection: {result.protection}")
    said = [] if isinstance(assignment, Homework) else [terminal.body(told), assignment.score_line(told)]
    publish(
        told, "\n\n".join([*submission.notes, *said[:1], *([_REVIEW] if result.review else said[1:])]), result.review
    )


def _is_late(metadata: Path) -> bool:
    """By the latest due date that it states, since a student may have an extension."""
    try:
        data = json.loads(metadata.read_text("utf-8"))
        dates = [(holder.get("assignment") or {}).get("due_date") for holder in (data, *data.get("users", []))]
        return datetime.fromisoformat(data["created_at"]) > max(map(datetime.fromisoformat, filter(None, dates)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False


def by_question(homework: Homework, told: Report, output: str, review: list[str], late: bool) -> dict[str, Any]:
    """All that is said of a hidden question stands in its own row. Gradescope then hides the total too."""
    sheet, tests = Scoresheet.of(homework, told, late, {}), []
    for question, line in zip(homework.questions, sheet.lines, strict=True):
        details = [terminal.describe(loss) for loss in line.losses if loss.code or loss.smallest]
        tests.append(
            {
                "name": words.one_line(question.name),
                "score": line.earned or 0,
                "max_score": line.points,
                "status": "failed" if line.reasons else "passed",
                "output": words.clean("\n\n".join(["\n".join(line.reasons), *details])),
                "output_format": "text",
                "visibility": "after_published" if question.hidden else "visible",
            }
        )
    lateness = [f"Late: {sheet.late_penalty:g}% is taken off the score."] * bool(sheet.late_penalty)
    return _whole(sheet.score, "\n\n".join([output, *lateness]).strip(), review, tests)


def results(assignment: Assignment, told: Report, output: str, review: list[str]) -> dict[str, Any]:
    tests = []
    for check in told.checks:
        worth, passed = round(assignment.worth([check.id]), 4), check.outcome == "passed"
        tests.append(
            {
                "name": check.id,
                "score": worth if passed else 0,
                "max_score": worth,
                "status": "passed" if passed else "failed",
                "output": words.clean(
                    check.rule if passed else f"{check.rule}\n{check.outcome} {check.reason}".strip()
                ),
                "output_format": "text",
                "visibility": "visible",
            }
        )
    return _whole(assignment.score(told), output, review, tests)


def _whole(score: float, output: str, review: list[str], tests: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "score": score,
        "output": words.clean(output),
        "output_format": "text",
        "extra_data": {"review": list(map(words.clean, review))},
        "tests": tests,
    }


if __name__ == "__main__":
    run(Path.cwd())
