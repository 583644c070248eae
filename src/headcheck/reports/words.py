"""The wording that the terminal and the page share."""

from __future__ import annotations

import os
import shlex
import subprocess
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from headcheck.kinds import ROWS, TRAINING_TITLES
from headcheck.results import CheckResult, Finding, Report

NOT_RUN = "not run"  # the reason of a check that the run never reached

ROUTINE = ("fully-masked-row-nan", "mask-fill-half-overflow")  # notes that nearly all correct code gets

KINDS = {
    **{kind: row.title for kind, row in ROWS.items() if kind != "additive"},  # which is listed as a head
    **TRAINING_TITLES,
    "linear": "linear layer",
    "embedding": "embedding",
    "activation": "activation",
    "dropout": "dropout",
    "loop": "training loop",
}

_UNSAFE = {"Cc", "Cf", "Cs", "Zl", "Zp"}  # control codes, direction overrides, lone surrogates, line separators


def clean(text: str) -> str:
    """The text without anything that could drive a terminal or break an encoder. Newlines stay."""
    return "".join(c for c in text.expandtabs(4) if c == "\n" or unicodedata.category(c) not in _UNSAFE)


def one_line(text: str) -> str:
    return clean(text).replace("\n", " ")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", "?", "!")) else text + "."


def command(words: Sequence[str]) -> str:
    """A command to paste into this platform's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def is_routine(finding: Finding) -> bool:
    return finding.severity == "note" and finding.fault in ROUTINE


def label(finding: Finding) -> str:
    return f"{finding.severity}[{finding.fault}]" if finding.fault else finding.severity


def where(finding: Finding) -> str:
    holder = finding.stage or finding.component
    return ", ".join(filter(None, [str(finding.place or ""), holder and f"in {holder}"]))


def details(finding: Finding) -> list[str]:
    """What stands under a finding's message, a line each."""
    smallest = finding.smallest and f"Smallest input: {sentence(finding.smallest)}"
    lines = [
        "" if finding.message.endswith(finding.rule) else f"Broken rule: {sentence(finding.rule)}",
        f"{smallest} {finding.evidence}".strip(),
        finding.confirmed and f"Confirmed: {sentence(finding.confirmed)}",
    ]
    if finding.explains:
        names = listed(component or "the file" for component, _ in finding.explains)
        lines.append(f"Also explains {count(len(finding.explains), 'other check')} in {names}.")
    return [line for line in lines if line]


def unexplained(report: Report) -> list[CheckResult]:
    """The failed checks that no finding accounts for."""
    told = {(finding.component, finding.check) for finding in report.findings}
    told.update(key for finding in report.findings for key in finding.explains)
    told_of = {finding.component for finding in report.findings if finding.severity == "error"}
    failed = (check for check in report.checks if check.outcome == "failed")
    return [check for check in failed if (check.component, check.id) not in told and check.component not in told_of]


def unchecked(report: Report) -> dict[str, str]:
    """Why each component, or the file (""), was not fully checked."""
    reasons = {component.name: component.problem for component in report.components if component.problem}
    for check in report.checks:
        if check.outcome == "unchecked" and check.reason != NOT_RUN:
            reasons.setdefault(check.component, check.reason)
    if not reasons and not report.components and report.status == "unchecked":
        reasons[""] = "No part of a transformer was found. Put your code in a class or a function, and run again."
    return reasons


def verdict(report: Report) -> str:
    """The status in a word. A run that only left checks out, as with pytest's -k, is partial."""
    return "partial" if report.status == "unchecked" and not unchecked(report) and _not_run(report) else report.status


def tally(report: Report) -> str:
    outcomes = Counter(check.outcome for check in report.checks)
    severities = Counter(finding.severity for finding in report.findings if not is_routine(finding))
    others = {
        "failed": outcomes["failed"],
        "blocked": outcomes["blocked"],
        "unchecked": outcomes["unchecked"] - _not_run(report),
        NOT_RUN: _not_run(report),
    }
    remarks = [f"{number} {word}" for word, number in others.items() if number]
    remarks += [count(severities[severity], severity) for severity in ("warning", "note") if severities[severity]]  # type: ignore[index]
    passed = f"{report.passed} of {count(report.total, 'check')} passed"
    return f"{passed} ({', '.join(remarks)})" if remarks else passed


def _not_run(report: Report) -> int:
    return sum(check.outcome == "unchecked" and check.reason == NOT_RUN for check in report.checks)
