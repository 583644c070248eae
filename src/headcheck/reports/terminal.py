"""A report as text: one screen by default, everything when verbose."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from headcheck.reports import training, words
from headcheck.results import Component, Finding, Report

MOST_IN_BRIEF = 6  # entries of any one list, unless verbose

_GUTTER = 13
_COLOURS = {
    "error": "1;31",
    "failed": "1;31",
    "warning": "1;33",
    "unchecked": "1;33",
    "partial": "1;33",
    "note": "1;36",
    "passed": "1;32",
    "title": "1",
}

Rerun = Callable[[Finding], Sequence[str]]


@dataclass(frozen=True)
class Style:
    width: int = 100
    colour: bool = False

    def paint(self, text: str, role: str) -> str:
        text = words.one_line(text)
        return f"\x1b[{_COLOURS[role]}m{text}\x1b[0m" if self.colour else text

    def wrap(self, text: str, indent: int, lead: str = "") -> str:
        """The text under a hanging indent, with `lead` in the margin of its first line."""
        margins = [lead.ljust(indent), *[" " * indent] * text.count("\n")]
        return "\n".join(
            textwrap.fill(
                line,
                max(self.width, 60),
                initial_indent=margin,
                subsequent_indent=" " * indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
            for margin, line in zip(margins, words.clean(text).split("\n"), strict=True)
        )


PLAIN = Style()


def render(report: Report, *, verbose: bool = False, rerun: Rerun | None = None, style: Style = PLAIN) -> str:
    """The whole of it. `rerun` gives the words of the command that shows a finding again."""
    return body(report, verbose=verbose, rerun=rerun, style=style) + "\n\n" + closing(report, style)


def body(report: Report, *, verbose: bool = False, rerun: Rerun | None = None, style: Style = PLAIN) -> str:
    """All but the closing line."""
    blocks = ["\n".join(_header(report, verbose, style)), *_builders(report, verbose, style)]
    findings = report.findings + [
        Finding(None, "error", check.component, None, check.reason, check=check.id, rule=check.rule)
        for check in words.unexplained(report)
    ]
    in_full = len(findings) if verbose else sum(first.severity != "note" for first in findings[:1])
    blocks += [describe(finding, verbose=verbose, rerun=rerun, style=style) for finding in findings[:in_full]]
    if findings[in_full:]:
        blocks.append("\n".join(_briefly(findings[in_full:], "Then" if in_full else "Advice", style)))
    if verbose and report.training and report.training.layers:
        blocks.append(words.clean("\n".join(["By layer:", *training.table(report.training)])))
    if verbose:
        blocks.append("\n".join(_checks(report, style)))
    return "\n\n".join(blocks)


def closing(report: Report, style: Style = PLAIN) -> str:
    verdict = words.verdict(report)
    return f"{style.paint(verdict.upper(), verdict)} {words.one_line(report.path)}: {words.tally(report)}"


def describe(finding: Finding, *, verbose: bool = False, rerun: Rerun | None = None, style: Style = PLAIN) -> str:
    """One finding in full."""
    lines = [_headline(finding, style)]
    if finding.code:
        lines.append(_code(finding.code, 4))
    lines += [style.wrap(text, 2) for text in [finding.message, *words.details(finding)]]
    if verbose and finding.snippet:
        lines += ["  To see it yourself, run this after your code:", _code(finding.snippet, 6)]
    if finding.fault:
        lines.append(f"  More:  headcheck explain {words.one_line(finding.fault)}")
    if rerun:
        lines.append(f"  Rerun: {words.one_line(words.command(rerun(finding)))}")
    return "\n".join(lines)


def _header(report: Report, verbose: bool, style: Style) -> Iterator[str]:
    yield style.paint(report.path, "title")
    rows = {
        "Found": _found(report.components),
        "Watched": training.summary(report.training) if report.training else [],
        "Not seen": [words.sentence(what[0].upper() + what[1:]) for what in report.training.unseen]
        if report.training
        else [],
        "Ignored": _ignored(report, verbose),
        "Unchecked": [f"{name}: {why}" if name else why for name, why in words.unchecked(report).items()],
        "Blocked": _blocked(report),
        "Not run": [f"{left.place or ''}  {left.name} ({left.reason})" for left in report.not_run if verbose],
    }
    for title, entries in rows.items():
        for number, entry in enumerate(entries):
            yield style.wrap(entry, _GUTTER, "" if number else f"  {title}")


def _found(components: list[Component]) -> list[str]:
    pad = min(max((len(component.name) for component in components), default=0), 28)
    kinds = [": ".join(filter(None, [words.KINDS.get(c.kind, c.kind), c.summary])) for c in components]
    return [f"{component.name:<{pad}}  {kind}" for component, kind in zip(components, kinds, strict=True)]


def _blocked(report: Report) -> list[str]:
    """Why checks were blocked, when no failure is on show to say so."""
    if report.status == "failed":
        return []
    reasons = {check.component: check.reason for check in report.checks if check.outcome == "blocked"}
    return _few([f"{name}: {why}" if name else why for name, why in reasons.items()])


def _ignored(report: Report, verbose: bool) -> list[str]:
    if verbose:
        return [f"{entry.name} ({entry.reason})" for entry in report.ignored]
    by_reason: dict[str, list[str]] = {}
    for entry in report.ignored:
        by_reason.setdefault(entry.reason, []).append(entry.name)
    return _few([f"{', '.join(_few(names))} ({reason})" for reason, names in by_reason.items()])


def _few(entries: list[str]) -> list[str]:
    extra = len(entries) - MOST_IN_BRIEF
    return entries if extra <= 1 else [*entries[:MOST_IN_BRIEF], f"and {extra} more"]


def _builders(report: Report, verbose: bool, style: Style) -> list[str]:
    wanting = [component for component in report.components if component.builder]
    blocks = [
        style.wrap(f"To have {component.name} checked, paste this into your file and adjust it:", 2)
        + "\n"
        + _code(component.builder, 6)
        for component in (wanting if verbose else wanting[:1])
    ]
    if len(wanting) > len(blocks):
        blocks.append(style.wrap(f"-v shows the same for {words.listed(c.name for c in wanting[1:])}.", 2))
    return blocks


def _briefly(findings: list[Finding], title: str, style: Style) -> Iterator[str]:
    yield f"{title} (-v shows each in full):"
    for finding in findings[:MOST_IN_BRIEF]:
        yield "  " + _headline(finding, style)
        yield style.wrap(textwrap.shorten(finding.message, 240, placeholder=" ..."), 4)
    if findings[MOST_IN_BRIEF:]:
        yield f"  and {len(findings) - MOST_IN_BRIEF} more"


def _checks(report: Report, style: Style) -> Iterator[str]:
    yield "Checks:"
    for check in report.checks:
        if check.reason != words.NOT_RUN:
            reason = textwrap.shorten(check.reason, 160, placeholder=" ...")
            name = f"{check.component}  {check.id}".strip()
            yield style.wrap(f"{name}: {reason}" if reason else name, _GUTTER, f"  {check.outcome}")


def _headline(finding: Finding, style: Style) -> str:
    return f"{style.paint(words.label(finding), finding.severity)}  {words.one_line(words.where(finding))}".rstrip()


def _code(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.dedent(words.clean(text)).strip("\n"), " " * indent)
