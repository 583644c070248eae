"""Holds one definition to headcheck's own laws, which name a fault and tell a valid design from a wrong one."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from headcheck.checking import Examination, Options
from headcheck.grading.homework.bank import ENTRIES
from headcheck.grading.questions.splicing import Loaded, lending
from headcheck.harness.errors import DEBUG
from headcheck.loading import Program
from headcheck.results import Finding, Report
from headcheck.suite.strategies import EXAMPLES


@dataclass
class Ruling:
    findings: list[Finding] = field(default_factory=list)  # errors and warnings
    design: dict[str, str | bool] = field(default_factory=dict)
    valid: bool = False  # it is a kind that headcheck knows, and passes every check


def label(finding: Finding) -> str:
    return finding.fault or finding.check


def _ruling(report: Report, name: str, excused: Collection[str] = ()) -> Ruling:
    def is_about(component: str) -> bool:
        return component.partition(".")[0] == name

    findings = [each for each in report.findings if is_about(each.component) and each.severity != "note"]
    findings = [finding for finding in findings if label(finding) not in excused]
    outcomes = {check.outcome for check in report.checks if is_about(check.component)}
    valid = "passed" in outcomes and "unchecked" not in outcomes and all(f.severity != "error" for f in findings)
    design = next((component.design for component in report.components if component.name == name), {})
    return Ruling(findings, design, valid)


def judge(program: Program, lender: Loaded | None, name: str, seconds: float, excused: Collection[str] = ()) -> Ruling:
    """The stored calls have been tried already, so two cases are enough here. A method gets the checks that name it."""
    owner, _, method = name.partition(".")
    try:
        with lending(lender):
            examination = Examination(program, Options(seconds=seconds, cases=EXAMPLES[:2]), only=[owner])
            for check in examination.checks:
                is_its_own = method in (*ENTRIES, "step") or method in check.component + check.id
                if check.component.partition(".")[0] == owner and is_its_own:
                    examination.run(check)
            report = examination.report()
    except Exception:  # the marks then rest on the solution alone
        if DEBUG:
            raise
        return Ruling()
    return _ruling(report, owner, excused)
