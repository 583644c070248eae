"""What `run_autograder` does inside Gradescope's container: grade submission/ into results/results.json."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from headcheck.grading import intake
from headcheck.grading.assignment import Assignment, load_assignment
from headcheck.grading.files import write_atomically
from headcheck.grading.session import Session
from headcheck.reports import terminal
from headcheck.results import CheckResult, Component, Place, Report

# Gradescope's defaults are 768 MB and ten minutes. A timeout is tried twice.
MEGABYTES = 450
SECONDS = 240
_REVIEW = "This score is provisional: headcheck could not judge all of this work. Ask your instructor to review it."


def run(root: Path) -> None:
    assignment = load_assignment(root / "source" / "assignment.toml")
    so_far = Report("submission")

    def publish(marked: Report, output: str, review: list[str]) -> None:
        write_atomically(root / "results" / "results.json", json.dumps(results(assignment, marked, output, review)))

    def note(check: CheckResult | None = None) -> None:
        """If the container is killed, what was earned so far stands."""
        if check:
            so_far.checks.append(check)
            if check.component and all(check.component != known.name for known in so_far.components):
                so_far.components.append(Component(check.component, check.id.partition(".")[0], Place("", 1)))
        publish(assignment.mark(so_far), _REVIEW, ["the run did not finish"])

    note()
    with tempfile.TemporaryDirectory() as work:
        submission = intake.unpack_one(root / "submission", Path(work).resolve())
        [result] = Session(assignment, SECONDS, MEGABYTES, hidden=(root,)).grade([submission], note)
    told = assignment.cut(result.report)
    print(f"Protection: {result.protection}")
    publish(
        told, f"{terminal.body(told)}\n\n{_REVIEW if result.review else assignment.score_line(told)}", result.review
    )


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
                "output": check.rule if passed else f"{check.rule}\n{check.outcome} {check.reason}".strip(),
                "output_format": "text",
                "visibility": "visible",
            }
        )
    return {
        "score": assignment.score(told),
        "output": output,
        "output_format": "text",
        "extra_data": {"review": review},
        "tests": tests,
    }


if __name__ == "__main__":
    run(Path.cwd())
