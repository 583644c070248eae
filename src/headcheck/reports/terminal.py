"""A report as text: one screen by default, everything when verbose."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from headcheck.reports import exhibits, gaps, training, words
from headcheck.results import Component, Finding, Mark, Report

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

    def advise(self, text: str) -> str:
        """A sentence that ends in a colon and a command. The command is kept whole, so that it can be pasted."""
        text = words.one_line(text)
        said, _, command = text.partition(": ")
        return text if len(text) <= self.width else f"{self.wrap(said + ':', 0)}\n  {command}"


PLAIN = Style()


def render(report: Report, *, verbose: bool = False, rerun: Rerun | None = None, style: Style = PLAIN) -> str:
    """The whole of it. `rerun` gives the words of the command that shows a finding again."""
    return body(report, verbose=verbose, rerun=rerun, style=style) + "\n\n" + closing(report, style)


def body(report: Report, *, verbose: bool = False, rerun: Rerun | None = None, style: Style = PLAIN) -> str:
    """All but the closing line."""
    blocks = ["\n".join(_header(report, verbose, style)), *_builders(report, verbose, style)]
    findings = [finding for finding in report.findings if verbose or not words.is_routine(finding)] + [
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
    if report.not_checked is not None:
        blocks.append("\n".join(_not_checked(report, verbose, style)))
    return "\n\n".join(blocks)


def closing(report: Report, style: Style = PLAIN) -> str:
    verdict = words.verdict(report)
    rest = f" {words.one_line(report.path)}: {words.tally(report)}"
    if len(verdict + rest) > style.width:
        rest = "\n  (".join(rest.rsplit(" (", 1)) if rest.endswith(")") else rest
    return style.paint(verdict.upper(), verdict) + rest


def describe(finding: Finding, *, verbose: bool = False, rerun: Rerun | None = None, style: Style = PLAIN) -> str:
    """One finding in full."""
    lines = [_headline(finding, style)]
    if finding.code:
        lines.append(_code(finding.code, 4))
    lines += [style.wrap(text, 2) for text in [finding.message, *words.details(finding)]]
    lines += [f"  {line}" for line in exhibits.lines(finding, max(style.width, 60) - 2)]
    if verbose and finding.snippet:
        lines += ["  To see it yourself, run this after your code:", _code(finding.snippet, 6)]
    if finding.fault:
        lines.append(f"  More:  headcheck explain {words.one_line(finding.fault)}")
    if rerun:
        lines.append(f"  Rerun: {words.one_line(words.command(rerun(finding)))}")
    return "\n".join(lines)


def _header(report: Report, verbose: bool, style: Style) -> Iterator[str]:
    yield style.paint(report.path, "title")
    yield from _marks(report.marks) if report.marks else _found(report.components, style)
    rows = {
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


def _marks(marks: list[Mark]) -> Iterator[str]:
    pad = max(len(mark.question) for mark in marks)
    for mark in marks:
        earned = "?" if mark.earned is None else f"{mark.earned:g}"
        yield words.one_line(f"  {mark.question:<{pad}}  {earned:>6} of {mark.points:g}")


def _found(components: list[Component], style: Style) -> Iterator[str]:
    """Two columns. A long design wraps within its own."""
    pad = min(max((len(component.name) for component in components), default=0), 28)
    for number, component in enumerate(components):
        lead = ("" if number else "  Found").ljust(_GUTTER) + words.one_line(component.name) + "  "
        design = ": ".join(filter(None, [words.KINDS.get(component.kind, component.kind), component.summary]))
        yield style.wrap(design, _GUTTER + pad + 2, lead)


def _not_checked(report: Report, verbose: bool, style: Style) -> Iterator[str]:
    if not verbose or not report.not_checked:
        yield words.one_line(gaps.summary(report, style.width))
        return
    yield "Not checked:"
    for gap in report.not_checked:
        yield "  " + style.wrap(f"{gaps.where(gap)}  {gap.name}: {gap.reason}", 6).lstrip()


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
        yield "  " + _headline(finding, style, 2)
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


def _headline(finding: Finding, style: Style, indent: int = 0) -> str:
    """The place goes on a line of its own where both do not fit, and is never broken, so that editors can link it."""
    label, where = words.label(finding), words.one_line(words.where(finding))
    below = "\n" + " " * (indent + 2)
    between = "  " if indent + len(label) + 2 + len(where) <= style.width else below
    if len(below + where) > style.width + 1:
        where = f",{below}in ".join(where.rsplit(", in ", 1))
    return f"{style.paint(label, finding.severity)}{between}{where}".rstrip()


def _code(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.dedent(words.clean(text)).strip("\n"), " " * indent)
