"""Reports as one self-contained page, with no script and nothing to fetch."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from headcheck.faults import FAULTS
from headcheck.reports import exhibits, gaps, parity, training, words
from headcheck.results import CheckResult, Finding, Gap, Heatmaps, Report, source_key

CONTEXT = 7  # lines of source on each side of a finding's own
LARGEST_MAP = 32  # rows and columns
NEGLIGIBLE = 1e-6

_BLUE, _RED = "31,95,191", "208,42,42"


@dataclass(frozen=True)
class _Cell:
    value: float | None
    background: str = ""
    dark: bool = False
    leak: bool = False  # weight where there should be none


def page(reports: Iterable[Report]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        words=words, faults=FAULTS, excerpt=_excerpt, python=_python, panels=_panels, grouped=_by_component
    )
    environment.globals.update(training=training, exhibits=exhibits, gaps=gaps, parity=parity, shaded=_shaded)
    token_colours = "\n".join(HtmlFormatter(style="xcode").get_token_style_defs(".code"))
    return words.clean(environment.get_template("page.html").render(reports=list(reports), token_colours=token_colours))


def _python(code: str) -> list[Markup]:
    """The code as highlighted lines. Pygments escapes it."""
    marked = highlight(words.clean(code), PythonLexer(stripnl=False), HtmlFormatter(nowrap=True))
    return [Markup(line) for line in marked.removesuffix("\n").split("\n")]


def _excerpt(report: Report, finding: Finding) -> list[tuple[int, Markup]]:
    """The numbered lines around a finding."""
    if finding.place is None:
        return []
    line = finding.place.line
    source = report.sources.get(source_key(finding.place))
    if source is None:
        return list(enumerate(_python(finding.code), line)) if finding.code else []
    return list(enumerate(_python(source), 1))[max(line - 1 - CONTEXT, 0) : line + CONTEXT]


def _shaded(report: Report) -> dict[str, list[tuple[int, Markup, Gap | None]]]:
    """Each text that has a gap, as numbered lines with the gap that each is in. Lines far from any are left out."""
    texts = {}
    for key, source in report.sources.items():
        inside = [gap for gap in report.not_checked or [] if source_key(gap.place) == key]
        at = {line: gap for gap in inside for line in range(gap.place.line, gap.last_line + 1)}
        near = {line + step for line in at for step in range(-CONTEXT, CONTEXT + 1)}
        if inside:
            lines = enumerate(_python(source), 1)
            texts[key.replace("#", ", cell ")] = [(n, line, at.get(n)) for n, line in lines if n in near]
    return texts


def _by_component(report: Report) -> dict[str, list[CheckResult]]:
    checks: dict[str, list[CheckResult]] = {}
    for check in report.checks:
        checks.setdefault(check.component, []).append(check)
    return checks


def _panels(maps: Heatmaps) -> dict[str, list[list[_Cell]]]:
    """Their weights, the expected ones and the difference, which is drawn to its own scale."""
    pairs = [
        [(_finite(mine), _finite(right)) for mine, right in zip(row[:LARGEST_MAP], right_row, strict=False)]
        for row, right_row in zip(maps.theirs[:LARGEST_MAP], maps.expected, strict=False)
    ]
    gaps = [[None if mine is None or right is None else mine - right for mine, right in row] for row in pairs]
    widest = max((abs(gap) for row in gaps for gap in row if gap), default=0)
    return {
        "Yours": [[_cell(mine, leak=right == 0 and abs(mine or 0) > NEGLIGIBLE) for mine, right in r] for r in pairs],
        "Expected": [[_cell(right) for _, right in row] for row in pairs],
        "Difference": [[_cell(gap, full=max(widest, 0.01), up=_RED, down=_BLUE) for gap in row] for row in gaps],
    }


def _cell(value: float | None, *, full: float = 1, up: str = _BLUE, down: str = _RED, leak: bool = False) -> _Cell:
    if value is None:
        return _Cell(None)
    depth = min(abs(value) / full, 1) ** 0.6  # small weights must still show
    return _Cell(value, f"rgba({up if value >= 0 else down},{depth:.2f})", depth > 0.65, leak)


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
