"""What changed between two reports on one implementation."""

from __future__ import annotations

from headcheck.reports import words
from headcheck.results import Finding, Report


def failed(report: Report) -> frozenset[tuple[str, str]]:
    return frozenset((check.component, check.id) for check in report.checks if check.outcome == "failed")


def between(before: Report, after: Report) -> list[str]:
    """A line for each finding that was fixed or is new. One is fixed only if its check now passes, not if hidden."""
    old, new = ({_name(finding): finding for finding in report.findings} for report in (before, after))
    passes_now, passed_then = _passed(after), _passed(before)
    lines = []
    for name, finding in old.items():
        check = (finding.component, finding.check)
        still_examined = check in passes_now or (finding.fault and check in failed(after) and _named(after, finding))
        if name not in new and (still_examined or after.status == "passed"):
            lines.append(f"Fixed: {name}")
    for name, finding in new.items():
        if name not in old:
            broke = finding.severity == "error" and (finding.component, finding.check) in passed_then
            lines.append(f"{'Broke' if broke else 'New'}: {name}")
    if after.passed != before.passed:
        lines.append(f"Passing: {words.count(after.passed, 'check')}, from {before.passed}")
    return lines


def _name(finding: Finding) -> str:
    what = finding.fault or finding.check or finding.severity
    return f"{what} in {finding.component}" if finding.component else what


def _passed(report: Report) -> set[tuple[str, str]]:
    return {(check.component, check.id) for check in report.checks if check.outcome == "passed"}


def _named(report: Report, earlier: Finding) -> bool:
    """Whether the check that still fails is put down to other faults, all confirmed, so that this one is gone."""
    causes = [f.fault for f in report.findings if f.component == earlier.component and f.severity == "error"]
    return bool(causes) and all(causes)
