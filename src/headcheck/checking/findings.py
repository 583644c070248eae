"""Turns a cause into a finding: its line, the smallest input that shows it, and code that shows it again."""

from __future__ import annotations

from dataclasses import asdict

from ..diagnosis import Cause
from ..faults import FAULTS
from ..guard import current_diversion
from ..harness import Case, Harness
from ..harness.text.doomed import doomed_lines
from ..harness.text.outline import Outline
from ..loading import Problem, Program
from ..results import Finding, Severity
from ..suite import Invariant, Mismatch
from ..suite.driving import Attempt


def finding_of(
    cause: Cause, severity: Severity, subject: Harness, item: Invariant, attempt: Attempt, path: str
) -> Finding:
    program = subject.recipe.outline.program
    place = program.place(*cause.spot) if cause.spot else subject.definition.place
    fault = FAULTS.get(cause.fault or "")
    check = f"{subject.kind}.{item.short}"
    case = attempt.case if subject.problem is None else None
    evidence = str(attempt.error) if isinstance(attempt.error, Mismatch) or not cause.message else ""
    return Finding(
        cause.fault, severity, subject.name, place,
        message=cause.message or (fault.headline if fault else f"This rule does not hold: {item.rule}"),
        code=program.line(place),
        check="" if item.is_note else check,
        rule=item.rule,
        smallest=in_words(subject, case) if case else "",
        evidence=evidence * (evidence != cause.message),
        confirmed=cause.confirmed or (fault.confirmed if fault else ""),
        snippet=snippet(path, subject.name, check, case or subject.probe),
        heatmaps=cause.heatmaps,
        case=(case or subject.probe).as_json(),
    )  # fmt: skip


def finding_of_problem(problem: Problem, program: Program) -> Finding:
    code = program.line(problem.place) if problem.place else ""
    fault = "crash" if problem.kind in ("syntax", "raised") else None
    return Finding(fault, "error" if fault else "note", "", problem.place, problem.message, code, "file.loads")


def crashes_to_come(findings: list[Finding], subjects: list[Harness], outline: Outline) -> list[Finding]:
    """The lines that wait behind a crash, in the components that do not run. They never change a status."""
    if not any(finding.fault == "crash" and finding.severity == "error" for finding in findings):
        return []
    program, seen, found = outline.program, {finding.place for finding in findings}, []
    working = {used for subject in subjects if subject.runs for used in outline.closure(subject.definition)}
    for subject in (subject for subject in subjects if not subject.runs):
        for definition in (used for used in outline.closure(subject.definition) if used not in working):
            working.add(definition)
            for spot, message in doomed_lines(outline, definition):
                if (place := program.place(*spot)) not in seen:
                    seen.add(place)
                    said = f"This line will stop too, once it is reached. {message}"
                    found.append(Finding("crash", "error", subject.name, place, said, program.line(place)))
    return found


def diverted_writes(program: Program) -> list[Finding]:
    """One note for all that the code did to files, at the first line that did."""
    diversion = current_diversion()
    spots = [spot for change in diversion.changes(program.owns) for spot in change.spots if program.owns(spot[0])]
    places = [program.place(*spot) for spot in spots[:1]]
    return [Finding(None, "note", "", place, diversion.summary(program.owns), program.line(place)) for place in places]


def in_words(subject: Harness, case: Case) -> str:
    def count(number: int, thing: str) -> str:
        return f"{number} {thing}{'s' * (number != 1)}"

    kind = subject.kind
    if kind == "softmax":
        return f"{count(case.length * case.batch, 'row')} of {count(case.keys, 'score')}"
    has_heads = kind not in ("norm", "feed_forward", "moe", "positions", "head") and (
        not subject.weightless or "heads" in subject.signature.layout
    )
    words = [
        count(case.batch, "sample") * (case.batch > 1),
        f"{count(case.length, 'row')}, {count(case.keys, 'column')}"
        if kind == "table_block"
        else "an image of {1} by {2}".format(*subject.signature.image)
        if subject.signature.image
        else count(case.length, "token"),
        count(case.keys, "source token") * (kind in ("decoder_block", "encoder_decoder")),
        f"head size {case.head_size}" if subject.weightless and kind != "positions" else f"width {case.width}",
        f"head size {case.head_size}" * (kind == "head" and case.heads > 1),
        count(case.heads, "head") * (has_heads and (kind != "attention" or subject.weightless)),
        count(case.layers, "layer") * subject.is_model,
        "causal" * (case.causal and subject.causal == "switch"),
        _mask_in_words(subject, case) * case.masked,
        f"token {case.repeats[0]} repeated" if case.repeats else "",
        f"scores near {case.peak:g}" * (case.peak != Case().peak),
        _calls_in_words(case.calls or ()) * bool(subject.cache),
    ]
    return ", ".join(filter(None, words))


def _mask_in_words(subject: Harness, case: Case) -> str:
    if case.gaps:
        return "with padding between real tokens"
    if case.padding and any(form.is_padding for form in subject.masks):
        return f"padded by {', '.join(map(str, [*case.padding, *[0] * case.batch][: case.batch]))}"
    return "with a mask"


def _calls_in_words(calls: tuple[int, ...]) -> str:
    return " then ".join(f"feed {tokens}" if tokens else "reset" for tokens in calls)


def snippet(path: str, component: str, check: str, case: Case) -> str:
    plain = asdict(Case())
    given = ", ".join(f"{name}={value!r}" for name, value in asdict(case).items() if value != plain[name])
    call = f"headcheck.replay({path!r}, {component!r}, {check!r}, case)"
    return f"import headcheck\n\ncase = headcheck.Case({given})\n{call}"
