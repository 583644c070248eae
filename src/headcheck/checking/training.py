"""Checks the training parts of one implementation. They stand beside the model, and neither blocks the other."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from ..diagnosis.shapes import shapes_of
from ..faults import FAULTS
from ..guard import Timeout, guarded
from ..harness import Case, Crash, NotApplicable, Unbound
from ..harness.errors import DEBUG
from ..harness.text.outline import Outline
from ..loading import Definition, Program
from ..results import CheckResult, Component, Finding, Outcome, Report, source_key
from ..suite import Invariant
from ..suite.invariant import invariants_of
from ..suite.training import Failure, Search
from ..training import Part, Slip, find, has_a_model
from ..training.finding import LAYERS
from .findings import snippet
from .options import Options

_Key = tuple[str, str]  # a component's name, and a check's id


@dataclass
class _Verdict:
    outcome: Outcome
    reason: str = ""
    examples: int = 0
    finding: Finding | None = None


class TrainingChecks:
    """`model` holds the definitions that are checked as parts of the model."""

    def __init__(
        self, program: Program, options: Options, model: Collection[Definition], only: Collection[str] = ()
    ) -> None:
        self.program, self.options, self._model = program, options, model
        outline = Outline(program)
        self._found = find(outline, options.seconds, model, only)
        self._checks = {
            (part.name, f"{part.kind}.{item.short}"): (part, item)
            for part in self._found.parts
            for item in invariants_of(part.kind)
        }
        self._verdicts: dict[_Key, _Verdict] = {}
        # Whether these parts are all that there is to check, so that they alone can make a pass.
        self.suffice = bool(self._checks) and (bool(only) or not has_a_model(outline, self._found.parts))

    @property
    def checks(self) -> list[tuple[str, str, str, Invariant]]:
        """The id, component, kind and invariant of each."""
        return [(check, name, part.kind, item) for (name, check), (part, item) in self._checks.items()]

    def has(self, component: str, check: str) -> bool:
        return (component, check) in self._checks

    def run(self, component: str, check: str) -> CheckResult:
        verdict, rule = self._verdict((component, check)), self._checks[component, check][1].rule
        return CheckResult(check, component, verdict.outcome, rule, verdict.reason, verdict.examples)

    def findings_for(self, component: str, check: str) -> list[Finding]:
        return list(filter(None, [self._verdict((component, check)).finding]))

    def replay(self, component: str, check: str, case: Case) -> None:
        part, item = self._checks[component, check]
        search = Search(item, part)
        with guarded(self.options.seconds):
            search.replay([case])
        if failure := self._crash_of(part) or search.failure:
            raise AssertionError(f"{item.rule}\n{failure.error}")
        print(f"{check} holds for {component} on this case.")

    def added_to(self, report: Report) -> Report:
        """The model's report with these parts in it. Its checks already include theirs."""
        parts, listed = self._found.parts, self._found.listed
        mine = [v.finding for key in self._checks if (v := self._verdicts.get(key)) and v.finding]
        theirs = list(report.findings)
        for finding in list(mine):
            if same := next((other for other in theirs if self._is_echo(finding, other)), None):
                mine.remove(finding)
                also = [(finding.component, finding.check), *finding.explains]
                theirs[theirs.index(same)] = replace(same, explains=[*same.explains, *also])
        findings = sorted([*theirs, *mine], key=lambda f: ("error", "warning", "note").index(f.severity))
        keys = {source_key(finding.place) for finding in mine if finding.place}
        told = {part.definition.place for part in parts} | {entry.place for entry in listed}
        return replace(
            report,
            components=[*(Component(p.name, p.kind, p.definition.place, p.summary) for p in parts), *report.components],
            findings=findings,
            ignored=[*listed, *(entry for entry in report.ignored if entry.place not in told)],
            sources=report.sources | {key: text for key, text in self.program.sources.items() if key in keys},
        )

    def _is_echo(self, finding: Finding, other: Finding) -> bool:
        """Whether a check of the model has already blamed the small layer that a finding is about."""
        part, place = self._checks[finding.component, finding.check][0], other.place
        if not isinstance(part, LAYERS) or place is None or other.severity != "error":
            return False
        start, node = part.definition.place, part.definition.node
        lines = range(start.line, start.line + (node.end_lineno or 0) - node.lineno + 1)
        inside = source_key(place) == source_key(start) and place.line in lines
        return inside if finding.fault is None else finding.fault == other.fault

    def _verdict(self, key: _Key) -> _Verdict:
        if key not in self._verdicts:
            try:
                self._verdicts[key] = self._blocked(key) or self._judge(key)
            except Timeout:
                self._verdicts[key] = _Verdict("unchecked", f"It took over {self.options.seconds:g} seconds to check.")
            except (Unbound, NotApplicable) as reason:
                self._verdicts[key] = _Verdict("skipped", str(reason))
            except Exception as error:  # ours, not the learner's
                if DEBUG:
                    raise
                reason_ = f"headcheck could not follow this code ({type(error).__name__}: {error})."
                self._verdicts[key] = _Verdict("unchecked", reason_)
        return self._verdicts[key]

    def _blocked(self, key: _Key) -> _Verdict | None:
        part, item = self._checks[key]
        needs = [(part.name, f"{part.kind}.{short}") for short in ("runs", *item.needs) if short != item.short]
        inner = [other for other in self._found.parts if other.kind == part.kind and part.uses(other)]
        for needed in [*needs, *((other.name, key[1]) for other in inner)]:
            verdict = self._verdict(needed)
            if verdict.outcome in ("failed", "blocked"):
                if verdict.finding:
                    verdict.finding.explains.append(key)
                name = needed[1] if needed[0] == part.name else needed[0]
                return _Verdict("blocked", verdict.reason if verdict.outcome == "blocked" else f"{name} fails")
        return None

    def _crash_of(self, part: Part) -> Failure | None:
        return Failure(Case(), self._found.crashes[part]) if part in self._found.crashes else None

    def _judge(self, key: _Key) -> _Verdict:
        (part, item), options = self._checks[key], self.options
        search = Search(item, part)
        with guarded(options.seconds * (10 if options.thorough else 1)):
            if part not in self._found.crashes and item.when(part):  # type: ignore[arg-type]
                search.replay(options.pool)
                search.shrink()
            failure = self._crash_of(part) or search.failure
            if failure is None:
                return (
                    _Verdict("passed", "", search.examples) if search.examples else _Verdict("skipped", search.skipped)
                )
            part.caller.reseed(failure.case.seed)
            finding = self._finding(key, failure, _cause(part, item, failure))
        if finding is None:
            return _Verdict("skipped", "the cause lies in a part of the model, which is checked by itself")
        return _Verdict("failed" if finding.severity == "error" else "passed", str(failure.error), 0, finding)

    def _finding(self, key: _Key, failure: Failure, slip: Slip) -> Finding | None:
        part, item = self._checks[key]
        holder = part.text.outline.holding(slip.spot) if slip.spot else None
        if holder in self._model and holder is not part.definition and part.kind != "backward":
            return None
        place = self.program.place(*slip.spot) if slip.spot else part.definition.place
        fault = FAULTS.get(slip.fault or "")
        message = fault.headline if fault else f"This rule does not hold: {item.rule}"
        crashed = slip.fault == "crash"
        return Finding(
            slip.fault, "note" if slip.fault in self.options.waived else "error", part.name, place,
            message=f"It stops with {failure.error}" if crashed else message,
            code=self.program.line(place),
            check=key[1],
            rule=item.rule,
            smallest="" if part in self._found.crashes else part.in_words(failure.case),
            evidence="" if crashed else str(failure.error),
            confirmed=fault.confirmed if fault else "",
            snippet=snippet(self.program.path, *key, failure.case),
            case=failure.case.as_json(),
            shapes=shapes_of(failure.error, self.program, {}) if isinstance(failure.error, Crash) else None,
        )  # fmt: skip


def _cause(part: Part, item: Invariant, failure: Failure) -> Slip:
    if isinstance(failure.error, Crash):
        return part.crashed(failure.error)
    try:
        return part.blame(item.short, failure.case, item.fault)
    except (Crash, Unbound, NotApplicable):  # a probe of ours, on code that is already known to be wrong
        return Slip(item.fault, None)
