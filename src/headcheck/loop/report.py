"""Turns the record into a report, and adds the model's own."""

from __future__ import annotations

from dataclasses import replace

from headcheck.faults import FAULTS
from headcheck.guard import current_diversion
from headcheck.loop.code import Code, Spot, is_theirs
from headcheck.loop.figures import figures
from headcheck.loop.judging import RULES, Rule, Slip, Unseen
from headcheck.loop.record import Record
from headcheck.loop.request import LOOP, RUNS, RUNS_RULE, Request
from headcheck.results import CheckResult, Component, Finding, Report, source_key

_SEVERITIES = ("error", "warning", "note")
# Faults of the model that also show in the loop.
_CAUSES = {
    "optimizer-misses-parameters": "modules-in-plain-list",
    "softmax-before-loss": "softmax-before-loss",
    "loss-misaligned": "loss-misaligned",
}


def of_loop(record: Record, code: Code, request: Request) -> Report:
    report, unseen = Report(request.path), []
    _add_ending(report, record, code, request)
    for rule in RULES:
        verdict = rule(record, code)
        report.checks.append(check := CheckResult(f"loop.{rule.__name__}", LOOP, "passed", _words(rule)))
        if isinstance(verdict, Slip):
            report.findings.append(finding := _finding(verdict, check, code, request.strict))
            if finding.severity == "error":
                check.outcome, check.reason = "failed", verdict.evidence
        elif isinstance(verdict, Unseen):
            check.outcome, check.reason = "unchecked" if verdict.vital else "skipped", f"Not seen: {verdict.what}."
            unseen += [verdict.what] * (verdict.matters and not verdict.vital)
    if report.checks[0].outcome == "failed":  # a crash is why the rest was not seen
        report.checks = [replace(c, outcome="blocked") if c.outcome == "unchecked" else c for c in report.checks]
    taken = [step.stack for step in record.steps[-1:]] + [each.stack for each in record.backwards[-1:]]
    spot = next((stack[-1] for stack in taken if stack), Spot(str(code.script), 1, 0))
    report.components.append(Component(LOOP, "loop", code.place(spot), _summary(record)))
    report.findings += _notes(record, code)
    report.training, report.not_run = figures(record, unseen), code.main.passed_over
    return _tidied(report, code.texts())


def with_model(loop: Report, model: Report) -> Report:
    found = {finding.fault for finding in model.findings}
    echoes = [finding for finding in loop.findings if finding.fault and _CAUSES.get(finding.fault, "") in found]
    stopped = {finding.check for finding in echoes}
    checks = [replace(check, outcome="blocked") if check.id in stopped else check for check in loop.checks]
    findings = [finding for finding in loop.findings if finding not in echoes]
    whole = replace(
        loop,
        components=loop.components + model.components,
        checks=checks + [check for check in model.checks if check.component or check.outcome != "passed"],
        findings=findings + [finding for finding in model.findings if finding.component or finding.severity != "note"],
        not_checked=model.not_checked,
    )
    return _tidied(whole, model.sources | loop.sources)


def _words(rule: Rule) -> str:
    return (rule.__doc__ or "").strip()


def _add_ending(report: Report, record: Record, code: Code, request: Request) -> None:
    ending = record.ending
    place = code.place(ending.stack[-1]) if ending.stack else None
    report.checks.append(check := CheckResult(RUNS, LOOP, "passed", RUNS_RULE))
    at = f" It had reached {place}: `{code.line(place)}`" if place else ""
    if ending.kind == "crashed":
        check.outcome, check.reason = "failed", ending.message
        line = code.line(place) if place else ""
        report.findings.append(Finding("crash", "error", LOOP, place, ending.message, line, RUNS, RUNS_RULE))
    elif ending.kind == "prevented" and len(record.steps) > 1:
        report.findings.append(Finding(None, "note", LOOP, place, ending.message, code.line(place) if place else ""))
    elif ending.kind == "prevented":
        check.outcome, check.reason = "unchecked", ending.message + at
    elif ending.kind == "timeout" and len(record.steps) < 2:
        check.outcome, check.reason = "unchecked", request.out_of_time + at
    elif ending.kind == "finished" and not record.steps and not record.backwards:
        check.outcome = "unchecked"
        check.reason = (
            "The script ended without taking a step. Name the one that trains, with its arguments after `--`."
        )


def _finding(slip: Slip, check: CheckResult, code: Code, strict: bool) -> Finding:
    fault = FAULTS.get(slip.fault or "")
    severity = slip.severity or (fault.severity if fault else "error")
    place = code.place(slip.spot) if slip.spot else None
    return Finding(
        slip.fault, "error" if strict and severity == "warning" else severity, LOOP, place,
        message=slip.message or (fault.headline if fault else ""),
        code=code.line(place) if place else "",
        check=check.id,
        rule=check.rule,
        evidence=slip.evidence,
    )  # fmt: skip


def _summary(record: Record) -> str:
    passes = record.steps[-1].passes if record.steps else 0
    stepping = [each.kind for each in record.optimisers if each.steps]
    words = [
        " and ".join(dict.fromkeys(stepping)) or "hand-written updates" * bool(record.steps),
        f"{passes} backward passes to a step" * (passes > 1),
        "next-token targets" * (record.shift == 1),
        "clipped" * any(mark.kind == "clip" for mark in record.marks),
    ]
    return ", ".join(filter(None, words))


def _notes(record: Record, code: Code) -> list[Finding]:
    """What headcheck did that a plain run would not have done."""
    diversion = current_diversion()
    spots = [spot for change in diversion.changes(is_theirs) for spot in change.spots if is_theirs(spot[0])]
    places = [code.place(Spot(*spot, 0)) for spot in spots[:1]]
    notes = [Finding(None, "note", LOOP, place, diversion.summary(is_theirs), code.line(place)) for place in places]
    if record.left_the_gpu:
        notes.append(
            Finding(None, "note", LOOP, None, "The script names a GPU that is not here, so it ran on the CPU.")
        )
    return notes


def _tidied(report: Report, texts: dict[str, str]) -> Report:
    report.findings.sort(key=lambda finding: _SEVERITIES.index(finding.severity))
    keys = {source_key(finding.place) for finding in report.findings if finding.place}
    keys |= {source_key(gap.place) for gap in report.not_checked or []}
    report.sources = {key: text for key, text in texts.items() if key in keys}
    return report
