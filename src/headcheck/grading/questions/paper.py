"""One submission's answers to all the questions. It stands where `Examination` does, with a check for each question."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from headcheck.checking import Check, Options
from headcheck.grading.homework import Homework, Question
from headcheck.grading.homework.causes import Loss, priced
from headcheck.grading.questions import practice, splicing, tests
from headcheck.grading.questions.answers import Sitting
from headcheck.grading.questions.credit import Credit
from headcheck.grading.questions.drafts import Draft, stubs_in
from headcheck.grading.questions.key import Key, key_of
from headcheck.grading.questions.work import Work
from headcheck.guard import Timeout
from headcheck.harness import Crash, Unbound
from headcheck.harness.errors import DEBUG
from headcheck.loading.loops import open_loops
from headcheck.loading.problems import Refused
from headcheck.reports.words import NOT_RUN
from headcheck.results import CheckResult, Component, Finding, Place, Report, source_key
from headcheck.running import mishaps


class Paper:
    def __init__(self, homework: Homework, path: str | Path, options: Options = Options()) -> None:  # noqa: B008
        self.homework, self.path, self.key = homework, str(path), key_of(homework)
        self.seconds = options.seconds / 4  # for one call
        self._refusal = ""
        try:
            draft = Draft.read(path)
            refusals = [p.message for source in draft.sources for p in source.problems if not source.text]
            self._refusal = refusals[0] if refusals and not draft.nodes else ""
        except (Refused, RecursionError) as refusal:
            draft, self._refusal = Draft(Path(path), []), str(refusal)
        self.work = Work(draft, self.key.draft.nodes if self.key else homework.bank.names)
        self._questions = {question.name: question for question in homework.questions}
        self.checks = [
            Check(each.check_id, each.name, "question") for each in sorted(homework.questions, key=self._rank)
        ]
        self._results: dict[str, CheckResult] = {}
        self._findings: dict[str, list[Finding]] = {}

    def _rank(self, question: Question) -> tuple[bool, int]:
        """Parts before what is made of them, so that a helper's typo is charged where it first matters."""
        draft = self.key.draft if self.key else self.work.draft
        return bool(question.tests), len(draft.reach([question.owner]) & draft.nodes.keys())

    def run(self, check: Check) -> CheckResult:
        question = self._questions[check.component]
        try:
            findings = priced(self._losses(question), question.points, question.deductions)
            result = CheckResult(check.id, question.name, "failed" if findings else "passed")
            result.reason = findings[0].message if findings else ""
        except Exception as error:
            if DEBUG and not isinstance(error, Unbound):
                raise
            reason = str(error) if isinstance(error, Unbound) else mishaps.describe(error)
            findings, result = [], CheckResult(check.id, question.name, "unchecked", reason=reason)
        if findings and not question.tests:
            self.work.wrong |= {question.name, *self.homework.parts(question)}
        self._results[check.id], self._findings[check.id] = result, findings
        return result

    def findings_for(self, check: Check) -> list[Finding]:
        return self._findings[check.id]

    def finish(self) -> Report:
        for check in self.checks:
            self.run(check)
        return self.report()

    def report(self) -> Report:
        draft, questions = self.work.draft, self.homework.questions
        places = {q.name: draft.place_of(q.name) if q.name in draft.nodes else Place("", 1) for q in questions}
        waiting = {q.check_id: CheckResult(q.check_id, q.name, "unchecked", reason=NOT_RUN) for q in questions}
        findings = [finding for question in questions for finding in self._findings.get(question.check_id, [])]
        keys = {source_key(finding.place) for finding in findings if finding.place}
        return Report(
            self.path,
            [Component(name, "question", place) for name, place in places.items()],
            list((waiting | self._results).values()),
            findings,
            sources={key: text for key, text in self.work.sources.items() if key in keys},
        )

    def _losses(self, question: Question) -> list[Loss]:
        if self._refusal:
            raise Unbound(self._refusal)
        try:
            if question.tests:
                return self._by_tests(question)
            if self.key is None:
                return practice.losses(self.homework, self.work, question, self.seconds)
            return self._by_the_solution(question, self.key)
        except Unbound as refusal:
            missing = refusal.__cause__
            if not isinstance(missing, ImportError) or str(missing.name).partition(".")[0] not in question.forbid:
                raise
            place = self.work.place(Crash(missing, lambda file: True).spots)
            message = f"It uses {missing.name}, which is forbidden here."
            return [Loss("forbidden", self.work.finding(question.name, "forbidden", message, place))]
        except Timeout as timeout:
            return [self._endless(question, timeout)]

    def _by_the_solution(self, question: Question, key: Key) -> list[Loss]:
        draft, name = self.work.draft, question.name
        inherits = name in draft.nodes and "." not in name and self._inherits(name)
        mended = {draft.holder(mend.file, mend.line) for mend in self.work.mends}
        parts = [part for part in self.homework.parts(question) if part not in mended]
        unwritten = [part for part in parts if key.is_untouched(draft, part) or stubs_in(draft.nodes[part])]
        if unwritten == self.homework.parts(question) and not inherits:
            message = f"{name} is not written yet." if name in draft.nodes else f"{name} was not found."
            return [Loss("missing", self.work.finding(name, "missing", message))]
        sitting = Sitting(self.homework, key, self.work, question, self.seconds)
        return Credit(sitting, sitting.answer()).losses()

    def _inherits(self, name: str) -> bool:
        """Whether a class may have its methods from a base other than nn.Module."""
        bases = getattr(self.work.draft.nodes[name], "bases", [])
        own = any(f"{name}.{method}" in self.work.draft.nodes for method in ("forward", "__call__"))
        return not own and any(
            getattr(base, "attr", getattr(base, "id", "")) not in ("Module", "object") for base in bases
        )

    def _endless(self, question: Question, timeout: Timeout) -> Loss:
        draft = self.work.draft
        spots = Crash(timeout, lambda file: draft.source_at(file) is not None).spots
        loops = {str(source.path): open_loops(source.tree) for source in draft.sources}
        if not any(first <= line <= last for file, line in spots for first, last in loops[file]):
            raise Unbound(mishaps.slow_message(self.seconds, self.work.place(spots)))
        message = "It never ends: it was stopped inside this loop."
        return Loss("crash", self.work.finding(question.name, "crash", message, self.work.place(spots)), 1.0)

    def _by_tests(self, question: Question) -> list[Loss]:
        homework, text = self.homework, self.homework.contents[question.tests.partition("::")[0]]
        names = self._for_tests(text.decode("utf-8", "replace"))
        stems = ["submission", *(Path(name).stem for name in (homework.solution, homework.starter) if name)]
        given = self.key.loaded.modules if self.key else {}
        tally = tests.run(question.tests, text, {**given, **dict.fromkeys(stems, names)}, 4 * self.seconds)
        if tally.timeout:
            raise tally.timeout
        if not tally.count and not tally.failures:
            raise Unbound(f"{question.tests} holds no test that runs.")
        share = 1 / max(tally.count, len(tally.failures))
        failures = tally.failures.items()
        return [
            Loss("tests", self.work.finding(question.name, "tests", f"{t} fails: {why}"), share) for t, why in failures
        ]

    def _for_tests(self, text: str) -> dict[str, Any]:
        """Each definition that the tests name is the student's, with the solution's other parts inside it."""
        key, work = self.key, self.work
        if key is None:
            return practice.own_code(self.homework, work).names
        asked = {name.partition(".")[0] for name in self.homework.bank.asked}
        given = {name for name in key.given | asked if "." not in name and name in key.loaded.names}
        names = {name: value for name, value in key.loaded.names.items() if name not in asked}
        for name in sorted(name for name in asked if name in text):
            lent = given - {name}
            side = splicing.load(work.draft, work.taps, key.settings, key.loaded, lent, work.draft.reach([name], lent))
            names[name] = side.names.get(name, _unwritten)
        return names


def _unwritten(*_: object, **__: object) -> None:
    raise NotImplementedError("it is not written yet")
