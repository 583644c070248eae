"""A comparison with a trusted model, as text, and as a plot of the error by depth."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from headcheck.reports import words
from headcheck.reports.terminal import PLAIN, Style, describe
from headcheck.results import Finding, Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GUTTER = 13
_MOST_REMARKS = 4  # warnings and notes
_FLOOR = -9  # the plot of gaps runs from this power of ten to 1
_VERDICTS = {"passed": "MATCH", "failed": "NO MATCH", "unchecked": "NOT COMPARED"}


def render(report: Report, style: Style = PLAIN) -> str:
    return body(report, style) + "\n\n" + closing(report, style)


def body(report: Report, style: Style = PLAIN) -> str:
    """Every difference in full, in the order of the data."""
    assert report.parity is not None
    title = style.paint(f"{report.path} against {report.parity.trusted}", "title")
    head = [style.wrap(text, _GUTTER, f"  {name}") for name, text in facts(report)]
    head += [style.wrap(why, _GUTTER, "  Unchecked") for why in words.unchecked(report).values()]
    shown = sum(finding.severity == "error" for finding in report.findings) + _MOST_REMARKS
    findings = [_finding(finding, style) for finding in report.findings[:shown]]
    if rest := report.findings[shown:]:
        findings.append(f"And {len(rest)} more that change no output. --html and --json hold them all.")
    texts = [words.clean(f"{who}: {text}".replace("\n", "\\n")) for who, text in report.parity.texts.items()]
    remarks = [style.wrap(remark, 0) for remark in report.parity.remarks]
    return "\n\n".join(filter(None, ["\n".join([title, *head]), *findings, "\n".join(texts + remarks)]))


def facts(report: Report) -> list[tuple[str, str]]:
    parity, found = report.parity, []
    assert parity is not None
    if parity.size and report.components:
        found.append(("Compared", f"{report.components[0].name}, with {parity.size}, and the same random weights"))
    if parity.inputs:
        found.append(("Driven", parity.inputs))
    if parity.logit_gap is not None:
        gap = f"the logits differ by up to {parity.logit_gap:.2g} on {parity.logit_tokens} tokens"
        found.append(("Weights", f"with the real ones, at full size, {gap}. The limit is {parity.logit_limit}"))
    return found


def _finding(finding: Finding, style: Style) -> str:
    lines = [describe(finding, style=style)]
    if finding.trusted:
        lines += [words.one_line(f"  Theirs: {finding.trusted}"), words.one_line(f"    {finding.trusted_code}")]
    return "\n".join(lines)


def closing(report: Report, style: Style = PLAIN) -> str:
    assert report.parity is not None
    errors, stages = [f for f in report.findings if f.severity == "error"], report.parity.stages
    first = f", the first in {errors[0].stage.partition(' (')[0]}" if errors and errors[0].stage else ""
    said = {
        "passed": f"all {len(stages)} stages agree" if len(stages) > 1 else "they agree",
        "failed": words.count(len(errors), "difference") + first * (len(errors) > 1),
        "unchecked": "the two could not be lined up in full",
    }[report.status]
    return f"{style.paint(_VERDICTS[report.status], report.status)} {words.one_line(report.path)}: {said}"


def place_of(gap: float) -> float:
    """Along the plot, in per cent."""
    return 100 * (1 - min(math.log10(max(gap, 10.0**_FLOOR)), 0) / _FLOOR)


def draw(report: Report, figure: Figure) -> None:
    assert report.parity is not None
    axes, stages = figure.subplots(), [stage for stage in report.parity.stages if stage.so_far is not None]
    axes.set_title(words.one_line(f"{report.path} against {report.parity.trusted}"), parse_math=False)
    if not stages:
        axes.text(0.5, 0.5, "The two could not be lined up, so nothing was compared.", ha="center")
        axes.set_axis_off()
        return
    axes.semilogy([max(stage.so_far or 0.0, 10.0**_FLOOR) for stage in stages], "o-", markersize=4)
    blocks = [stage.name.partition(",")[0] for stage in stages]
    axes.set_xticks([*map(blocks.index, dict.fromkeys(blocks))], [*dict.fromkeys(blocks)], rotation=40, ha="right")
    axes.set_ylabel("gap, as a share of the stage's largest number")
    axes.yaxis.set_major_formatter("{x:.0e}")
