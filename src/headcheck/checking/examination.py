"""One implementation under test: its checks, the outcome of each, and the report so far."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from torch import nn

from ..faults import FAULTS
from ..harness import Blocked, Discovery, Harness, NotApplicable, Unbound, discover, discover_live
from ..harness.building.sizing import LIGHT
from ..harness.errors import Unknown
from ..loading import Program, load, setter_place
from ..loading.live import CellOf, LiveProgram
from ..results import CheckResult, Component, Finding, Gap, Outcome, Report, source_key
from ..suite import Invariant
from ..suite.strategies import EXAMPLES
from .attempts import Attempts
from .findings import crashes_to_come, diverted_writes, finding_of_problem, in_words
from .gaps import gaps_in
from .options import Options
from .training import TrainingChecks
from .verdicts import Verdicts, is_advice

LOADS = "The file loads, and holds a part of a transformer."
NOTHING_FOUND = "No attention, block or model was found in it."


@dataclass(frozen=True, eq=False)
class Check:
    id: str
    component: str
    kind: str
    invariant: Invariant | None = None  # None for "file.loads"
    subject: Harness | None = None


class Examination:
    def __init__(
        self,
        source: str | Path | Program,
        options: Options = Options(),  # noqa: B008
        only: Collection[str] = (),
        discovery: Discovery | None = None,
    ) -> None:
        self.program = source if isinstance(source, Program) else load(source)
        self.path, self.options = self.program.path, options
        self.discovery = discovery or discover(self.program, options.seconds, options.device, options.causal)
        self.subjects = self.discovery.subjects
        if only:
            named = [subject for subject in self.subjects if subject.definition.name in only]
            self.subjects = [
                s for s in self.subjects if s in named or any(s in self.discovery.parts_of(n) for n in named)
            ]
        self.checks = [Check("file.loads", "", "file")] + [
            Check(f"{subject.kind}.{item.short}", subject.name, subject.kind, item, subject)
            for subject in self.subjects
            for item in options.invariants_of(subject.kind)
            if not item.is_note
        ]
        self.training = TrainingChecks(self.program, options, [s.definition for s in self.discovery.subjects], only)
        self.checks += [Check(*check) for check in self.training.checks]
        self.program.coverage.start_over()  # a call that only found out how to call has judged nothing
        self._only, self._gaps = only, (-1, list[Gap]())
        self._attempts = Attempts(str(Path(self.path).absolute()), options)
        self._verdicts = Verdicts(self.discovery, self._attempts, self.path)
        self._results: dict[Check, CheckResult] = {}
        self._shown: dict[Check, list[Finding]] = {}
        self._stopped_by: dict[Check, Finding] = {}

    def run(self, check: Check) -> CheckResult:
        """It first runs whatever the outcome depends on, so the order of calls makes no difference."""
        if self.training.has(check.component, check.id):
            self._results[check] = self.training.run(check.component, check.id)
        if check not in self._results:
            item, subject = check.invariant, check.subject
            outcome, reason = (
                self._loads(check) if item is None or subject is None else self._judge(check, subject, item)
            )
            examples = self._attempts.of(subject, item).examples if item and subject and outcome == "passed" else 0
            self._results[check] = CheckResult(
                check.id, check.component, outcome, item.rule if item else LOADS, reason, examples
            )
        return self._results[check]

    def finish(self) -> Report:
        for check in self.checks:
            self.run(check)
        return self.report()

    def findings_for(self, check: Check) -> list[Finding]:
        if self.training.has(check.component, check.id):
            return self.training.findings_for(check.component, check.id)
        stopped_by = self._stopped_by.get(check) if self._results[check].outcome == "failed" else None
        return self._shown.get(check) or ([stopped_by] if stopped_by else [])

    def report(self) -> Report:
        results = [
            self._results.get(c) or CheckResult(c.id, c.component, "unchecked", reason="not run") for c in self.checks
        ]
        findings = self._findings()
        components = [self._component(subject) for subject in self.subjects]
        gaps = self._not_checked()
        keys = {source_key(place) for place in [*(f.place for f in findings), *(gap.place for gap in gaps)] if place}
        sources = {key: text for key, text in self.program.sources.items() if key in keys}
        report = Report(self.path, components, results, findings, self.discovery.ignored, self.program.not_run, sources)
        return self.training.added_to(replace(report, not_checked=gaps))

    def _not_checked(self) -> list[Gap]:
        program, outline = self.program, self.discovery.outline
        seen = len(program.coverage.ran) + len(program.coverage.built)
        if seen != self._gaps[0]:
            used = [d for subject in self.subjects for d in outline.closure(subject.definition)]
            used += [subject.recipe.factory for subject in self.subjects if subject.recipe.factory]
            used = program.held if isinstance(program, LiveProgram) else used
            self._gaps = seen, gaps_in(program, {definition.node for definition in used}, bool(self._only))
        return self._gaps[1]

    def _loads(self, check: Check) -> tuple[Outcome, str]:
        problems = self.program.problems
        self._shown[check] = [finding_of_problem(p, self.program) for p in problems if p.kind in ("syntax", "raised")]
        if problems:
            return "failed" if self._shown[check] else "unchecked", problems[0].message
        return ("passed", "") if self.subjects or self.training.suffice else ("unchecked", NOTHING_FOUND)

    def _judge(self, check: Check, subject: Harness, item: Invariant) -> tuple[Outcome, str]:
        for needed in self._needs(check, item):
            result = self.run(needed)
            if result.outcome in ("failed", "blocked"):
                if needed in self._stopped_by:
                    self._stopped_by[check] = self._stopped_by[needed]
                return "blocked", result.reason if result.outcome == "blocked" else f"{needed.id} fails"
            if result.outcome == "unchecked" and not isinstance(self._error_of(needed), Unknown):
                return "unchecked", result.reason
        attempt = self._attempts.of(subject, item)
        if item.short == "runs" and attempt.error is None:
            self._shown[check] = self._notes(subject)
        if attempt.error is None:
            return "passed", ""
        if isinstance(attempt.error, (Unbound, Blocked, NotApplicable)):
            if isinstance(attempt.error, NotApplicable) and item.short != "runs":
                return "skipped", str(attempt.error)
            return "blocked" if isinstance(attempt.error, Blocked) else "unchecked", str(attempt.error)
        assert attempt.case is not None
        evidence = (
            f"{attempt.error} ({in_words(subject, attempt.case)})" if subject.problem is None else str(attempt.error)
        )
        if is_advice(item, attempt):
            self._shown[check] = list(filter(None, [self._verdicts.advice_of(subject, item)]))
            if self._verdicts.severity(item.fault) != "error":
                return "passed", ""
            return "failed" if self._shown[check] else "blocked", evidence
        return self._blame(check, subject, evidence)

    def _error_of(self, check: Check) -> Exception | None:
        return self._attempts.done(check.subject, check.invariant).error

    def _blame(self, check: Check, subject: Harness, evidence: str) -> tuple[Outcome, str]:
        own = [verdict.finding for verdict in self._verdicts.errors_of(subject)]
        inherited = [verdict.finding for verdict in self._verdicts.inherited(subject)]
        self._shown[check] = [finding for finding in own if finding.check == check.id]
        errors = [finding for finding in (*self._shown[check], *own, *inherited) if finding.severity == "error"]
        if not errors:  # each is waived
            return "passed", ""
        self._stopped_by[check] = errors[0]
        return ("failed", evidence) if errors[0] in own else ("blocked", f"{errors[0].component} fails")

    def _needs(self, check: Check, item: Invariant) -> list[Check]:
        wanted = () if item.short == "runs" else ("runs", *item.needs)
        return [c for c in self.checks if c.subject is check.subject and c.invariant and c.invariant.short in wanted]

    def _notes(self, subject: Harness) -> list[Finding]:
        notes = [item for item in self.options.invariants_of(subject.kind) if item.is_note]
        found = (
            self._verdicts.advice_of(subject, item)
            for item in notes
            if is_advice(item, self._attempts.of(subject, item))
        )
        return list(filter(None, found))

    def _findings(self) -> list[Finding]:
        """In the order in which to fix them: errors first, and of those the smallest parts first."""
        errors = [verdict.finding for verdicts in self._verdicts.errors.values() for verdict in verdicts]
        advice = [finding for finding in self._verdicts.advice.values() if finding is not None]
        names, faults = ["", *(subject.name for subject in self.discovery.subjects)], list(FAULTS)
        findings = [*self._shown.get(self.checks[0], []), *errors, *advice, *self._changed_settings()]
        findings += diverted_writes(self.program)
        findings += (to_come := crashes_to_come(findings, self.subjects, self.discovery.outline))

        def rank(finding: Finding) -> tuple[int, bool, int, int]:
            fault = faults.index(finding.fault) if finding.fault else len(faults)
            severity, is_read = ("error", "warning", "note").index(finding.severity), finding in to_come
            return severity, is_read, names.index(finding.component), fault

        return [replace(finding, explains=self._explained_by(finding)) for finding in sorted(findings, key=rank)]

    def _explained_by(self, finding: Finding) -> list[tuple[str, str]]:
        stopped = [check for check, cause in self._stopped_by.items() if cause is finding]
        return [(c.component, c.id) for c in stopped if (c.component, c.id) != (finding.component, finding.check)]

    def _changed_settings(self) -> list[Finding]:
        findings = []
        for setter in dict.fromkeys([*self.discovery.undone, *self._attempts.undone]):
            place, fault = setter_place(self.program, setter), "global-state-changed"
            message = f"`torch.{setter}` changes a setting for the whole program. headcheck put it back."
            findings.append(
                Finding(
                    fault, self._verdicts.severity(fault), "", place, message, self.program.line(place) if place else ""
                )
            )
        return findings

    def _component(self, subject: Harness) -> Component:
        parts = self.discovery.parts_of(subject)
        design = self._attempts.design(subject)
        inline = [kind for kind in design.inline if not any(part.kind == kind for part in parts)]
        return Component(
            subject.name, "head" if subject.kind == "additive" else subject.kind, subject.definition.place,
            design.summary, dict(design.values), [part.name for part in parts], inline,
            problem=str(subject.problem) if isinstance(subject.problem, Unbound) else "",
            builder=self.discovery.builders.get(subject.definition, ""),
        )  # fmt: skip


def examine(source: str | Path | Program, options: Options = Options()) -> Report:  # noqa: B008
    return Examination(source, options).finish()


def examine_live(model: nn.Module, options: Options = Options(), cell_of: CellOf = lambda file: None) -> Report:  # noqa: B008
    """Check a model as it is. Only copies of it are run, and a heavy one gets more time and fewer cases."""
    program = LiveProgram(model, cell_of)
    size = sum(parameter.numel() for parameter in model.parameters())
    if size > LIGHT:
        options = replace(options, seconds=options.seconds * (1 + size / 2e7), cases=options.cases or EXAMPLES[:2])
    discovery = discover_live(program, model, options.seconds, options.device)
    report = Examination(program, options, [program.root.name], discovery).finish()
    for finding in report.findings:
        finding.snippet = ""  # it would replay a file, and there is none
    return report
