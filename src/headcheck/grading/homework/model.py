"""A homework, and how a report of its questions becomes a score."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headcheck.grading.errors import AssignmentError
from headcheck.grading.homework.bank import Bank, Call, target
from headcheck.grading.marking.marks import CUT_SHORT
from headcheck.results import CheckResult, Finding, Mark, Report

if TYPE_CHECKING:
    from collections.abc import Callable

    from headcheck.checking import Options
    from headcheck.running import Job


@dataclass(frozen=True)
class Question:
    name: str  # "softmax", "GPT" or "GPT.generate"; any name, if it has `tests`
    points: float
    hidden: bool = False
    forbid: tuple[str, ...] = ()
    open: tuple[str, ...] = ()
    deductions: dict[str, float] = field(default_factory=dict)
    calls: tuple[str, ...] = ()  # the instructor's own, beside the stored ones
    tests: str = ""  # "tests.py" or "tests.py::test_name"

    @property
    def check_id(self) -> str:
        return f"question.{self.name}"

    @property
    def owner(self) -> str:
        """The top-level definition that it is, or is a method of."""
        return self.name.partition(".")[0]


@dataclass(frozen=True)
class Homework:
    title: str
    folder: Path = field(compare=False, repr=False)
    solution: str  # empty in a kit
    starter: str
    questions: tuple[Question, ...]
    bank: Bank
    contents: dict[str, bytes] = field(repr=False)  # of its files of code, by their path from `folder`
    feedback: str = "full"
    late_penalty: float = field(default=0.0, repr=False)  # per cent of the score
    packages: tuple[str, ...] = field(default=(), repr=False)

    hand_written = False  # here that key is short for a list of forbidden calls

    @property
    def points(self) -> float:
        return round(sum(question.points for question in self.questions), 2)

    @property
    def check_ids(self) -> list[str]:
        return [question.check_id for question in self.questions]

    @cached_property
    def fingerprint(self) -> str:
        """Of all that a stored result depends on. The late penalty is applied afterwards."""
        digests = {name: hashlib.sha256(content).hexdigest() for name, content in self.contents.items()}
        return hashlib.sha256(repr((self, digests)).encode()).hexdigest()

    def parts(self, question: Question) -> list[str]:
        """The functions and methods that a question asks for. A class has those that no other question claims."""
        claimed = {other.name for other in self.questions}
        methods = [name for name in self.bank.asked if name.startswith(f"{question.name}.") and name not in claimed]
        return methods or [question.name]

    def calls(self, question: Question) -> list[Call]:
        targets = dict.fromkeys(map(target, self.parts(question)))
        return [call for name in targets for call in self.bank.calls.get(name, [])] + list(map(Call, question.calls))

    def with_cases(self, path: Path) -> Homework:
        raise AssignmentError("This assignment needs no --cases: it is graded on other numbers than its kit holds.")

    def options(self, base: Options) -> Options:
        return replace(base, strict=False, thorough=False, training=False, database=None, seed=0)

    def equip(self, job: Job) -> Job:
        """The job, set to mark these questions."""
        return replace(job, prepare=partial(_prepare, self, job.prepare), examiner=partial(_paper, self))

    def mark(self, report: Report) -> Report:
        return self.cut(self.settle(report))

    def settle(self, report: Report) -> Report:
        """One result and one mark for each question, also where the run was cut short."""
        checks, marks = [], []
        findings = [finding for finding in report.findings if not finding.component]
        results = {check.id: check for check in report.checks}
        for question in self.questions:
            check = results.get(question.check_id) or _unreached(question, report)
            if check.outcome == "unchecked" and check.reason in CUT_SHORT:
                check = replace(check, outcome="blocked")
            losses = _losses(question, check, report.findings)
            earned = round(max(question.points - sum(loss.cost or 0 for loss in losses), 0), 2)
            marks.append(Mark(question.name, None if check.outcome == "unchecked" else earned, question.points))
            checks.append(check)
            findings += losses
        return replace(report, checks=checks, findings=findings, marks=marks)

    def cut(self, report: Report) -> Report:
        """verdict: the points. hint: also the call that fails. full: also the fault, its line and the numbers."""
        if self.feedback == "full":
            return report
        findings = [self._less(finding) if finding.cause else finding for finding in report.findings]
        checks = [check if check.outcome == "unchecked" else replace(check, reason="") for check in report.checks]
        return replace(report, checks=checks, findings=findings, sources={})

    def _less(self, finding: Finding) -> Finding:
        if finding.cause in ("missing", "forbidden", "typo"):  # these give no answer away
            return finding
        bare = Finding(None, "error", finding.component, None, "It is not right yet.", check=finding.check)
        return replace(bare, cost=finding.cost, smallest=finding.smallest * (self.feedback == "hint"))

    def without_hidden(self) -> Homework:
        return replace(self, questions=tuple(question for question in self.questions if not question.hidden))

    def score(self, marked: Report) -> float:
        return round(sum(mark.earned or 0 for mark in marked.marks), 2)

    def score_line(self, marked: Report) -> str:
        if waiting := [mark.question for mark in marked.marks if mark.earned is None and mark.points]:
            return f"No score yet on {self.title}: {', '.join(waiting)} could not be checked."
        kind = "Score" if self.solution else "Practice score"
        return f"{kind} on {self.title}: {self.score(marked):g} of {self.points:g} points."


def _unreached(question: Question, report: Report) -> CheckResult:
    """The run ended before it had any questions."""
    first = next((check for check in report.checks if check.outcome != "passed"), None)
    outcome = first.outcome if first else "unchecked"
    return CheckResult(question.check_id, question.name, outcome, reason=first.reason if first else "not run")


def _losses(question: Question, check: CheckResult, findings: list[Finding]) -> list[Finding]:
    """A finding with no cost of its own is that of a crash, which costs the question."""
    own = [finding for finding in findings if finding.component == question.name]
    if check.outcome == "unchecked":
        return []
    if check.outcome != "passed" and not own:
        own = [Finding(None, "error", question.name, None, check.reason, check=check.id)]
    crashes = [finding for finding in own if finding.cost is None or not 0 <= finding.cost < math.inf]
    return [replace(crashes[0], cause="crash", cost=question.points)] if crashes else own


def _prepare(homework: Homework, then: Callable[[], None] | None) -> None:
    """The solution is read before the sandbox shuts it out."""
    from headcheck.grading.questions.key import key_of

    key_of(homework)
    if then:
        then()


def _paper(homework: Homework, program: Any, options: Options) -> Any:
    from headcheck.grading.questions.paper import Paper

    return Paper(homework, program.path, options)
