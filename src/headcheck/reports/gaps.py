"""What was not checked, in words."""

from __future__ import annotations

from headcheck.reports import words
from headcheck.results import Gap, Report

_MOST_NAMES = 6


def summary(report: Report, width: int) -> str:
    """One line, with as many names as fit."""
    hint = " (see -v)" if report.not_checked else ""
    lines = [f"Not checked: {in_words(report, names)}{hint}." for names in range(_MOST_NAMES, -1, -1)]
    return next((line for line in lines if len(line) <= width), lines[-1])


def in_words(report: Report, most_names: int = _MOST_NAMES) -> str:
    gaps = report.not_checked or []
    names = [gap.name for gap in gaps if gap.extent == "definition"]
    names += [f"some of {name}" for name in words.unchecked(report) if name and name not in names]
    if not gaps and not names:
        return "nothing; the checks ran every class and function in full" if report.components else "all of it"
    shown, others = names[:most_names], len(names[most_names:])
    lines = sum(gap.last_line - gap.place.line + 1 for gap in gaps if gap.extent == "lines")
    branches = sum(gap.extent == "branch" for gap in gaps)
    counts = [
        words.count(others, "more definition" if shown else "definition") * bool(others),
        words.count(lines, "line") * bool(lines),
        f"{branches} branch{'es' * (branches > 1)}" * bool(branches),
    ]
    return words.listed(filter(None, [*shown, *counts]))


def where(gap: Gap) -> str:
    return str(gap.place) + f"-{gap.last_line}" * (gap.last_line > gap.place.line)
