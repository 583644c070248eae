"""A report of whatever a file holds becomes one result for each check that the assignment lists."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from headcheck.grading.marking.choosing import Choice, Selection, choose
from headcheck.grading.vocabulary import HAND_WRITTEN, KINDS, PINS, spelled
from headcheck.results import NOT_CALLED, CheckResult, Component, Finding, Ignored, Outcome, Report

if TYPE_CHECKING:
    from headcheck.grading.assignment import Assignment

MISSING = "assignment.components"  # `Finding.check` of a required kind that is not there
CUT_SHORT = ("The time ran out.", "The run was stopped by a crash.")  # unchecked, but by the student's doing
_WORST_FIRST = ("failed", "blocked", "unchecked", "passed")
_SELF_CONTAINED = ("norm", "feed_forward")  # kinds that no other component is a piece of


def needs_review(marked: Report) -> bool:
    """Whether headcheck, and not the student, may be the reason for a lost mark."""
    return any(check.outcome == "unchecked" for check in marked.checks)


def mark(assignment: Assignment, report: Report) -> Report:
    """The marked report with every finding, as the instructor sees it."""
    marker = _Marker(assignment, report)
    selection = choose(assignment.components, report.components, marker.merit)
    checks = _with_a_failure(marker.checks(selection))
    graded = {component.name: component for choice in selection.values() for component in choice.components}
    used = {"", *graded, *(part for component in graded.values() for part in component.parts)}
    findings = [finding for finding in report.findings if finding.component in used]
    if report.components:  # otherwise the file's own finding says why nothing is there
        findings += _own_findings(checks, selection)
    if all(check.outcome == "passed" for check in checks):  # an error that costs no mark does not fail the work
        findings = [replace(each, severity="warning") if each.severity == "error" else each for each in findings]
    drafts = [
        Ignored(component.name, _why_not_graded(component, selection), component.place)
        for component in report.components
        if component.name not in used
    ]
    components = [component for component in report.components if component.name in used]
    return replace(report, components=components, checks=checks, findings=findings, ignored=report.ignored + drafts)


class _Marker:
    def __init__(self, assignment: Assignment, report: Report) -> None:
        self.assignment, self.report = assignment, report
        self.results = {(check.component, check.id): check for check in report.checks}
        self.borrowers = {finding.component for finding in report.findings if finding.check == HAND_WRITTEN}

    def merit(self, selection: Selection) -> float:
        return sum(self.assignment.weight(check.id) for check in self.checks(selection) if check.outcome == "passed")

    def checks(self, selection: Selection) -> list[CheckResult]:
        barred = self._barred(selection)
        checks = []
        for check_id in self.assignment.check_ids:
            kind, _, key = check_id.partition(".")
            if kind == "design":
                checks.append(self._pin(key, selection, barred))
                continue
            choice = selection[kind]
            results = [self._result(check_id, component, choice, barred) for component in choice.components]
            checks.append(_worst(results) if results else self._missing(check_id))
        return checks

    def _barred(self, selection: Selection) -> set[str]:
        """The smallest graded components that hold each use of ready-made code."""
        graded = [component for choice in selection.values() for component in choice.components]
        barred = set()
        for name in self.borrowers:
            holders = [component for component in graded if name in (component.name, *component.parts)]
            barred |= {holder.name for holder in holders if not any(other.name in holder.parts for other in holders)}
        return barred

    def _result(self, check_id: str, component: Component, choice: Choice, barred: set[str]) -> CheckResult:
        if component.name in barred:
            return CheckResult(check_id, component.name, "failed", reason="it uses ready-made code")
        if choice.inline:
            return self._inline(check_id, component)
        runs = self._recorded(component, f"{component.kind}.runs")
        result = self._recorded(component, check_id)
        if result.outcome != "skipped":
            return result
        if runs.outcome == "passed":
            return replace(result, outcome="passed", reason="does not apply to this valid design")
        return replace(result, outcome="unchecked" if runs.outcome == "unchecked" else "blocked", reason=runs.reason)

    def _recorded(self, component: Component, check_id: str) -> CheckResult:
        result = self.results.get((component.name, check_id))
        if result is None:
            return CheckResult(check_id, component.name, "unchecked", reason="this headcheck has no such check")
        return (
            replace(result, outcome="blocked")
            if result.outcome == "unchecked" and result.reason in CUT_SHORT
            else result
        )

    def _inline(self, check_id: str, holder: Component) -> CheckResult:
        """It earns as its holder's equivalence check does, unless only a slip in another part stands in the way."""
        own = [self._recorded(holder, check.id) for check in self.report.checks if check.component == holder.name]
        applying = [check for check in own if check.outcome != "skipped"]
        whole = next((check for check in applying if ".matches" in check.id), applying[0])
        faulty = {finding.component for finding in self.report.findings if finding.severity == "error"}
        sound = holder.name not in faulty and any(".is_wired" in c.id and c.outcome == "passed" for c in own)
        if sound and faulty & set(holder.parts) and check_id.startswith(_SELF_CONTAINED):
            return CheckResult(
                check_id, holder.name, "passed", f"Written inside {holder.name}, which has no fault of its own."
            )
        return replace(whole, id=check_id, rule=f"Written inside {holder.name}, so it earns as {whole.id} does.")

    def _missing(self, check_id: str) -> CheckResult:
        """Zero, unless the work may be there and headcheck could not tell."""
        report = self.report
        if listed := [entry for entry in report.ignored if entry.reason.startswith(f"{check_id.partition('.')[0]}, ")]:
            told = max(listed, key=lambda entry: NOT_CALLED in entry.reason)  # the others are not written yet
            outcome: Outcome = "unchecked" if NOT_CALLED in told.reason else "blocked"
            return CheckResult(check_id, "", outcome, reason=f"{told.name}: {told.reason}")
        loads = self.results.get(("", "file.loads"))
        if loads and loads.outcome == "unchecked":
            return CheckResult(check_id, "", "unchecked", reason=loads.reason)
        if any(component.problem for component in report.components):
            return CheckResult(check_id, "", "unchecked", reason="headcheck did not recognise it in this work")
        return CheckResult(check_id, "", "blocked", reason=f"no {KINDS[check_id.partition('.')[0]]} was found")

    def _pin(self, key: str, selection: Selection, barred: set[str]) -> CheckResult:
        check_id, accepted = f"design.{key}", self.assignment.design[key]
        rule = f"The assignment asks for {key} = {' or '.join(map(spelled, accepted))}."
        choices = [selection[kind] for kind in PINS[key].read_from if kind in selection]
        components = [component for choice in choices for component in choice.components]
        running = [
            component
            for component in components
            if component.name not in barred and self._recorded(component, f"{component.kind}.runs").outcome == "passed"
        ]
        deciding = [component for component in running if key in component.design]
        if not deciding:
            return CheckResult(check_id, "", "blocked", rule, "no working component shows this choice")
        for component in deciding:
            if component.kind == deciding[0].kind and component.design[key] not in (*accepted, "switch"):
                reason = f"{component.name} has {key} = {spelled(component.design[key])}."
                return CheckResult(check_id, component.name, "failed", rule, reason)
        return CheckResult(check_id, deciding[0].name, "passed", rule)


def _with_a_failure(checks: list[CheckResult]) -> list[CheckResult]:
    """A slip in a helper that is not graded itself only blocks checks. The first of those then stands for it."""
    if any(check.outcome in ("failed", "unchecked") for check in checks):
        return checks
    first = next((check for check in checks if check.outcome == "blocked" and check.component), None)
    return [replace(check, outcome="failed") if check is first else check for check in checks]


def _worst(results: list[CheckResult]) -> CheckResult:
    return min(results, key=lambda result: _WORST_FIRST.index(result.outcome))


def _own_findings(checks: list[CheckResult], selection: Selection) -> list[Finding]:
    """What only the assignment can object to: a missing component, and a design other than the one pinned."""
    findings = []
    lost = {check.id.partition(".")[0] for check in checks if check.outcome == "blocked"}
    if absent := [KINDS[kind] for kind in KINDS if kind in lost and not selection[kind].components]:
        message = f"The assignment asks for these, and none was found: {', '.join(absent)}."
        findings.append(Finding(None, "error", "", None, message, check=MISSING))
    places = {component.name: component.place for choice in selection.values() for component in choice.components}
    for check in checks:
        if check.id.startswith("design.") and check.outcome == "failed":
            message = f"{check.rule} {check.reason}"
            findings.append(Finding(None, "error", check.component, places[check.component], message, check=check.id))
    return findings


def _why_not_graded(component: Component, selection: Selection) -> str:
    if component.kind not in selection:
        return "the assignment does not ask for it"
    return f"not graded: {' and '.join(other.name for other in selection[component.kind].components)} is graded instead"
