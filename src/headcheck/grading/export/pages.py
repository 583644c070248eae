"""A page for each student, and one for the class."""

from __future__ import annotations

import statistics
from collections import Counter
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from headcheck.faults import FAULTS
from headcheck.grading.homework import Homework, causes, rubric
from headcheck.reports import html, words
from headcheck.results import Report

if TYPE_CHECKING:
    from headcheck.grading.assignment import AnyAssignment
    from headcheck.grading.export.gradebook import Tally
    from headcheck.grading.export.scoresheet import Scoresheet

BINS = 10
COMMONEST = 8


def feedback_page(told: Report, score_lines: list[str], sheet: Scoresheet | None = None) -> str:
    """The page of `headcheck check --html`, under the score and the points by question."""
    score, *remarks = map(words.clean, score_lines)
    banner = words.clean(_template("banner.html").render(score=score, remarks=" ".join(remarks), sheet=sheet))
    return html.page([told]).replace("<body>", f"<body>\n{banner}", 1)


def class_page(assignment: AnyAssignment, tally: Tally, links: dict[str, str], notes: list[str]) -> str:
    scores = [row.score for row in tally.rows if row.score is not None]
    bins = Counter(min(int(score * BINS / assignment.points + 1e-9), BINS - 1) for score in scores)
    step = assignment.points / BINS
    page = _template("class.html").render(
        assignment=assignment,
        rows=tally.rows,
        statuses=sorted(Counter(row.status for row in tally.rows).items()),
        median=statistics.median(scores) if scores else None,
        mean=statistics.fmean(scores) if scores else None,
        bins=[(f"{at * step:g}\u2013{(at + 1) * step:g}", bins[at]) for at in range(BINS)],
        tallest=max(bins.values(), default=1),
        faults=[(FAULTS[name], count) for name, count in _commonest(tally.faults) if name in FAULTS],
        checks=[(name, tally.rules.get(name, ""), count) for name, count in _commonest(tally.failed)],
        questions=_by_question(assignment, tally) if isinstance(assignment, Homework) else [],
        links=links,
        notes=notes,
    )
    return words.clean(page)


def _by_question(homework: Homework, tally: Tally) -> list[dict[str, Any]]:
    """Each question's causes, the commonest first, with the line of the rubric that would settle each."""
    found = []
    for question in homework.questions:
        earned = [mark for row in tally.rows if (mark := row.by_question.get(question.name)) is not None]
        groups = [
            {"cause": cause, "title": causes.title(cause), "students": students}
            for (name, cause), students in sorted(tally.causes.items(), key=lambda item: (-len(item[1]), item[0]))
            if name == question.name
        ]
        mean = statistics.fmean(earned) if earned else 0.0
        found.append({"question": question, "mean": mean, "header": rubric.header(question.name), "groups": groups})
    return found


@cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader([Path(__file__).parent / "templates", Path(html.__file__).parent])
    options: dict[str, Any] = {"undefined": jinja2.StrictUndefined, "trim_blocks": True}
    return jinja2.Environment(loader=loader, autoescape=True, **options).get_template(name)


def _commonest(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:COMMONEST]
