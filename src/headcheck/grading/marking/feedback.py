"""How much a student is told. Every output for a student is made from a report that was cut here."""

from __future__ import annotations

from dataclasses import replace

from headcheck.results import CheckResult, Finding, Report

# Told at every level, since they concern the terms of the assignment and give no answer away.
_TERMS = ("file.", "assignment.", "design.", "rules.")


def cut(marked: Report, level: str) -> Report:
    """verdict: which checks passed. hint: also the broken rule and the smallest input. full: the diagnosis."""
    if level == "full":
        return marked
    findings = [
        finding if _about_terms(finding) else _hint(finding)
        for finding in marked.findings
        if _about_terms(finding) or (level == "hint" and finding.severity == "error")
    ]
    return replace(marked, checks=[_bare(check, level) for check in marked.checks], findings=findings)


def _bare(check: CheckResult, level: str) -> CheckResult:
    if check.outcome == "unchecked" or check.id.startswith(_TERMS):
        return check
    reason = f"The check {check.id} fails." if check.outcome == "failed" else ""
    return replace(check, reason=reason, rule=check.rule if level == "hint" else "")


def _about_terms(finding: Finding) -> bool:
    return not finding.component or finding.check.startswith(_TERMS)


def _hint(finding: Finding) -> Finding:
    message = f"This rule does not hold: {finding.rule}" if finding.rule else f"The check {finding.check} fails."
    return Finding(None, "error", finding.component, None, message, check=finding.check, smallest=finding.smallest)
