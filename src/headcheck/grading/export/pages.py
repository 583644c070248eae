"""A page for each student, and one for the class."""

from __future__ import annotations

import statistics
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from headcheck.faults import FAULTS
from headcheck.reports import html, words
from headcheck.results import Report

if TYPE_CHECKING:
    from headcheck.grading.assignment import Assignment
    from headcheck.grading.export.gradebook import Tally

BINS = 10
COMMONEST = 8


def feedback_page(told: Report, score_lines: list[str]) -> str:
    """The page of `headcheck check --html`, under the score."""
    score, *remarks = map(words.clean, score_lines)
    banner = Markup("<h1>{}</h1><p>{}</p>").format(score, " ".join(remarks))
    return html.page([told]).replace("<body>", f"<body>\n{banner}", 1)


def class_page(assignment: Assignment, tally: Tally, links: dict[str, str], notes: list[str]) -> str:
    scores = [row.score for row in tally.rows if row.score is not None]
    bins = Counter(min(int(score * BINS / assignment.points + 1e-9), BINS - 1) for score in scores)
    step = assignment.points / BINS
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent / "templates", Path(html.__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("class.html").render(
        assignment=assignment,
        rows=tally.rows,
        statuses=sorted(Counter(row.status for row in tally.rows).items()),
        median=statistics.median(scores) if scores else None,
        mean=statistics.fmean(scores) if scores else None,
        bins=[(f"{at * step:g}\u2013{(at + 1) * step:g}", bins[at]) for at in range(BINS)],
        tallest=max(bins.values(), default=1),
        faults=[(FAULTS[name], count) for name, count in _commonest(tally.faults) if name in FAULTS],
        checks=[(name, tally.rules.get(name, ""), count) for name, count in _commonest(tally.failed)],
        links=links,
        notes=notes,
    )
    return words.clean(page)


def _commonest(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:COMMONEST]
