"""Checks a question in a kit, which has no solution: by stored results, and by the laws."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from headcheck.grading.homework import Homework, Question
from headcheck.grading.homework.bank import Bank, Call, Standing
from headcheck.grading.homework.causes import Loss
from headcheck.grading.questions import laws, likeness, splicing
from headcheck.grading.questions.drafts import Draft, same_code
from headcheck.grading.questions.key import Key, evaluated
from headcheck.grading.questions.likeness import Plain
from headcheck.grading.questions.splicing import Loaded
from headcheck.grading.questions.staging import Staged
from headcheck.grading.questions.work import Work
from headcheck.grading.vocabulary import spelled
from headcheck.guard import guarded
from headcheck.results import Finding

SEED = 0  # never that of the grades


def public_bank(homework: Homework, key: Key) -> Bank:
    """Results are stored where they depend on no weights and no chance. Elsewhere only their shapes are."""
    calls: dict[str, list[Call]] = {}
    questions = [question for question in homework.without_hidden().questions if not question.tests]
    handed = {name for name in key.given if "." not in name} | {question.owner for question in homework.questions}
    private = {name for name in key.draft.nodes if "." not in name} - handed
    for question in questions:
        for call in homework.calls(question):
            with guarded(splicing.SECONDS):
                staged = Staged(call.code, key.loaded, key.loaded.names, SEED)
                first, second = staged.run(), staged.run(luck=1)
            if call.demand == "same" and not first.crash and not any(f"{name}(" in call.code for name in private):
                fixed = not staged.built and not likeness.gap(first.result, second.result)
                expected = {
                    "shapes": likeness.outline(first.result),
                    "result": _stored(first.result) if fixed else None,
                }
                calls.setdefault(question.name, []).append(replace(call, expected=expected))
    owners = {question.owner for question in questions}
    standings = {name: standing for name, standing in homework.bank.laws.items() if name in owners}
    names = [question.name for question in questions]
    return Bank(seed=SEED, names=names, settings=homework.bank.settings, laws=standings, calls=calls)


def _stored(result: Plain) -> Any:
    if isinstance(result, np.ndarray):
        return {
            "array": [f"{item:.9g}" for item in result.astype(complex if result.dtype.kind == "c" else float).flat],
            "shape": result.shape,
        }
    if isinstance(result, dict):
        return {"dict": {key: _stored(item) for key, item in result.items()}}
    return list(map(_stored, result)) if isinstance(result, list) else result if isinstance(result, str) else None


def _restored(stored: Any) -> Plain:
    if isinstance(stored, dict) and "array" in stored:
        numbers = np.array([complex(item) for item in stored["array"]]).reshape(stored["shape"])
        return numbers if any("j" in item for item in stored["array"]) else numbers.real
    if isinstance(stored, dict):
        return {key: _restored(item) for key, item in stored["dict"].items()}
    return list(map(_restored, stored)) if isinstance(stored, list) else stored


def own_code(homework: Homework, work: Work) -> Loaded:
    return splicing.load(work.draft, work.taps, evaluated(homework.bank.settings))


def _is_anothers(homework: Homework, work: Work, question: Question, finding: Finding) -> bool:
    """Whether it lies in a method of the same class that is a question of its own."""
    holder = work.holder(finding.place)
    return (
        holder != question.name
        and holder.startswith(f"{question.owner}.")
        and ("." in question.name or holder in homework.bank.names)
    )


def losses(homework: Homework, work: Work, question: Question, seconds: float) -> list[Loss]:
    """The first thing that is wrong. It costs the whole question, since no stage can be compared here."""

    def lost(kind: str, message: str, spots: Any = (), call: str = "") -> list[Loss]:
        return [Loss(kind, work.finding(question.name, kind, message, work.place(spots), call), 1.0)]

    name, nodes = question.name, work.draft.nodes
    handed = Draft.read(homework.folder / homework.starter).nodes if homework.starter else {}
    if name not in nodes or (name in handed and same_code(handed[name], nodes[name])):
        return lost("missing", f"{name} is not written yet.")
    for mend in work.take_mends(own for own in nodes if f"{own}.".startswith(f"{name}.")):
        return lost("typo", mend.message, [mend[:2]])
    side = own_code(homework, work)
    for call in homework.bank.calls.get(name, []):
        with guarded(seconds):
            staged = Staged(call.code, side, side.names, SEED, question.forbid)
            outcome = staged.run()
        for banned, spot in staged.watch.caught:
            if f"{work.draft.holder(*spot)}.".startswith(f"{name}."):
                return lost("forbidden", f"It calls {banned}, which is forbidden here.", [spot])
        if outcome.crash:
            return lost("crash", f"It stops with {outcome.crash}.", outcome.crash.spots, call.code)
        shapes, expected = likeness.outline(outcome.result), call.expected
        if shapes != expected["shapes"]:
            return lost("result", f"It returns {shapes}, where {expected['shapes']} is expected.", call=call.code)
        wanted = _restored(expected["result"])
        if wanted is not None and likeness.gap(outcome.result, wanted) > likeness.NEARLY:
            return lost("result", likeness.in_words(outcome.result, wanted), call=call.code)
    if question.owner not in homework.bank.laws:
        return []
    standing = homework.bank.laws.get(question.owner, Standing())
    ruling = laws.judge(side.program, None, name, seconds, standing.faults)
    for finding in ruling.findings:
        if finding.severity == "error" and not _is_anothers(homework, work, question, finding):
            named = replace(finding, component=name, check=question.check_id, cause=finding.fault or "law")
            return [Loss("law", replace(named, explains=[], snippet=""), 1.0)]
    for key, value in ruling.design.items() if "." not in name else ():
        if standing.design.get(key, value) != value and key not in question.open:
            return lost(
                "design", f"It has {key} = {spelled(value)}, and the assignment sets {spelled(standing.design[key])}."
            )
    return []
