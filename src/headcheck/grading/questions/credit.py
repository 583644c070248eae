"""Turns the runs of one question into its losses, each with a cause, a line and a share of the stages."""

from __future__ import annotations

import math
from collections.abc import Iterator

from headcheck.grading.homework.bank import Standing
from headcheck.grading.homework.causes import FINISH, OTHER_DESIGN, Loss
from headcheck.grading.questions import faults, finish, laws, splicing
from headcheck.grading.questions.answers import Answer, Sitting
from headcheck.grading.questions.laws import Ruling
from headcheck.grading.questions.stages import Script
from headcheck.grading.vocabulary import spelled
from headcheck.guard import guarded

CONSTRUCTOR = 1 / 3  # of the stages
_DESIGN = (OTHER_DESIGN - FINISH) / (1 - FINISH)  # the most stages that a valid design loses
# The faults that give a name to each slip of finish.
_NAMES = {
    "overflow": ("softmax-overflow", "loss-overflow"),
    "unregistered": ("modules-in-plain-list",),
    "input-changed": ("input-mutated",),
    "gradient": ("gradient-cut",),
}


class Credit:
    def __init__(self, sitting: Sitting, answer: Answer) -> None:
        self.sitting, self.answer, self.question, self.work = sitting, answer, sitting.question, sitting.work
        self.standing = sitting.homework.bank.laws.get(self.question.owner, Standing())

    def losses(self) -> list[Loss]:
        if found := list(self._forbidden()):
            return found
        mends = self.work.take_mends(self.sitting.own)
        with guarded(math.inf):
            is_flawed = self.answer.wrong or mends
            scripts = [Script(bout) for bout in self.answer.usual] if is_flawed else []
            wrong = faults.in_stages(self.sitting, scripts) if self.answer.wrong else []
            slips = [] if wrong else self._finish()
        unit = faults.one_stage(scripts)
        found = self._by_the_laws(wrong, slips, scripts)
        for mend in mends:
            stages = 0.0 if mend.is_left_out and wrong else unit  # what the line would have done is charged already
            found.append(self.sitting.loss("typo", mend.message, self.work.place([mend[:2]]), stages=stages))
        if self.answer.borrowed_init:
            message = "Its constructor fails, so the rest was marked with a sound one."
            found.append(self.sitting.loss("constructor", message, stages=CONSTRUCTOR))
        return found

    def _forbidden(self) -> Iterator[Loss]:
        """What the solution does itself cannot be forbidden."""
        bouts, draft = self.answer.bouts, self.work.draft
        key = self.sitting.key.draft
        theirs = (item for bout in bouts for item in bout.expected.caught)
        allowed = {name for name, spot in theirs if key.holder(*spot).partition(".")[0] not in self.sitting.others}
        for name, spot in dict.fromkeys(item for bout in bouts for item in bout.mine.watch.caught):
            if name not in allowed and draft.holder(*spot) in self.sitting.own:
                yield self.sitting.loss(
                    "forbidden", f"It calls {name}, which is forbidden here.", self.work.place([spot])
                )
                return

    def _finish(self) -> list[Loss]:
        brief, found = self.sitting.key.brief(self.question.owner), dict[str, Loss]()
        is_built_here = f"{self.question.owner}.__init__" not in self.sitting.others
        for bout in self.answer.bouts:
            for kind, message in finish.slips(bout, brief):
                of_weights = kind in ("sizes", "bias", "tied", "start", "unregistered")
                if kind not in (*found, *self.question.open) and (is_built_here or not of_weights):
                    found[kind] = self.sitting.loss(kind, message, None, bout)
        return list(found.values())

    def _by_the_laws(self, wrong: list[Loss], slips: list[Loss], scripts: list[Script]) -> list[Loss]:
        """Code that behaves as the solution does obeys the laws as it does. They are asked about all other code."""
        bank, question = self.sitting.homework.bank, self.question
        unseen = set(self.sitting.homework.parts(question)) & set(bank.unreached)
        priced = any(
            cause not in ("missing", "forbidden", "typo") and "line-" not in cause for cause in question.deductions
        )
        runs = any(not bout.outcome.crash for bout in self.answer.usual)
        if not (runs and (wrong or unseen or priced or any(loss.kind in (*_NAMES, "nearly") for loss in slips))):
            return wrong or slips
        ruling = self._ruling()
        findings = [finding for finding in ruling.findings if self.work.holder(finding.place) in self.sitting.own]
        changes = {key: value for key, value in ruling.design.items() if self.standing.design.get(key, value) != value}
        is_valid = ruling.valid and "." not in question.name and not any(b.is_refused for b in self.answer.usual)
        unit, lost = faults.one_stage(scripts), sum(loss.stages for loss in wrong)
        if is_valid and changes:
            return self._other_design(changes, wrong, slips, unit)
        if is_valid and lost > _DESIGN and all(bout.has_its_shape for bout in self.answer.usual):
            message = f"It is valid in itself, and is not what was set. {wrong[0].finding.message}"
            stages = _of_a_design(wrong, 1, unit)
            return [self.sitting.loss("design", message, wrong[0].finding.place, self.answer.wrong[0], stages)]
        if wrong:
            return faults.named(wrong, findings, unit, any(script.is_traced for script in scripts))
        for at, loss in enumerate(slips):
            if finding := next((f for f in findings if f.fault in _NAMES.get(loss.kind, ())), None):
                slips[at] = faults.renamed(loss, finding)
                findings.remove(finding)
        broken = [
            each for each in findings if each.fault in question.deductions or (each.severity == "error" and unseen)
        ]
        return slips + [faults.renamed(self.sitting.loss("law", ""), finding) for finding in broken]

    def _ruling(self) -> Ruling:
        sitting = self.sitting
        if self.question.owner not in sitting.homework.bank.laws:
            return Ruling()
        key, draft, lent = sitting.key, self.work.draft, self.answer.lent
        program = splicing.in_full(draft, key.draft, key.loaded, lent, draft.reach([self.question.owner], lent))
        return laws.judge(program, key.loaded, self.question.name, 4 * sitting.seconds, self.standing.faults)

    def _other_design(
        self, changes: dict[str, str | bool], wrong: list[Loss], slips: list[Loss], unit: float
    ) -> list[Loss]:
        closed = {key: value for key, value in changes.items() if key not in self.question.open}
        if not closed and all(bout.has_its_shape for bout in self.answer.usual):
            return [] if wrong else [loss for loss in slips if loss.kind != "nearly"]
        if not wrong or not closed:
            return wrong or slips
        yours, wanted = (", ".join(f"{k} = {spelled(d[k])}" for k in closed) for d in (closed, self.standing.design))
        stages = _of_a_design(wrong, len(closed), unit)
        message = f"It has {yours}, and the assignment sets {wanted}."
        return [self.sitting.loss("design", message, wrong[0].finding.place, stages=stages)]


def _of_a_design(wrong: list[Loss], choices: int, unit: float) -> float:
    """Another design may share few values with the solution, so each choice costs at most what a known fault does."""
    return min(sum(loss.stages for loss in wrong), _DESIGN, max(unit, faults.CONFIRMED) * max(choices, len(wrong)))
