"""Runs one question's calls on a student's code, with the solution's version of everything else in place."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from headcheck.grading.homework import Homework, Question
from headcheck.grading.homework.bank import Call
from headcheck.grading.homework.causes import Loss
from headcheck.grading.questions import mending, splicing
from headcheck.grading.questions.bouts import Bout, Ring
from headcheck.grading.questions.drafts import same_code, words
from headcheck.grading.questions.key import Key
from headcheck.grading.questions.work import Work
from headcheck.guard import guarded
from headcheck.harness import Unbound
from headcheck.results import Place

MOST_TYPOS = 3


@dataclass
class Answer:
    ring: Ring
    bouts: list[Bout]
    lent: set[str]
    borrowed_init: bool = False  # its own constructor fails

    @property
    def usual(self) -> list[Bout]:
        return [bout for bout in self.bouts if bout.call.demand == "same"]

    @property
    def wrong(self) -> list[Bout]:
        return [bout for bout in self.usual if not bout.agrees]

    @property
    def merit(self) -> tuple[int, int]:
        return -len(self.wrong), -sum(bout.outcome.crash is not None for bout in self.usual)


class Sitting:
    def __init__(self, homework: Homework, key: Key, work: Work, question: Question, seconds: float) -> None:
        self.homework, self.key, self.work, self.question, self.seconds = homework, key, work, question, seconds
        self.calls = homework.calls(question)
        self.others = key.others(homework, question)
        self._roots = {question.owner} | {word for call in self.calls for word in words(ast.parse(call.code))}
        self._withheld = key.built_on(question.owner) - self._roots  # they hold the solution's answer to this question

    @property
    def own(self) -> set[str]:
        """The student's definitions that make up this answer, helpers included."""
        reached = self.work.draft.reach([self.question.owner], stop=self.others) - self.others
        return {name for name in self.work.draft.nodes if name.partition(".")[0] in reached} - self.others

    def loss(
        self, kind: str, message: str, place: Place | None = None, bout: Bout | None = None, stages: float = 0.0
    ) -> Loss:
        return Loss(
            kind, self.work.finding(self.question.name, kind, message, place, bout.call.code if bout else ""), stages
        )

    def answer(self) -> Answer:
        """Raises Unbound if it cannot be run here, and Timeout."""
        best = self._best()
        for _ in range(MOST_TYPOS):
            crashes = (bout.outcome.crash for bout in best.wrong if bout.outcome.crash)
            found = next(
                filter(None, (mending.without_typo(self.work.draft, c, self.key.imports) for c in crashes)), None
            )
            if found is None or self.work.draft.holder(found[1].file, found[1].line) not in self.own:
                break
            self.work.draft = found[0]
            self.work.mends.append(found[1])
            best = self._best()
        init = f"{self.question.owner}.__init__"
        if init in self.key.draft.nodes and init not in self.others and all(bout.mine.crash for bout in best.usual):
            other = self._tried(self.others | {init})
            return replace(other, borrowed_init=True) if other.merit > best.merit else best
        return best

    def _best(self) -> Answer:
        answers, refusals = list[Answer](), list[Unbound]()
        for lent in self._loans(answers):
            try:
                if not answers or self._tried(lent, [answers[0].wrong[0].call]).merit > (
                    -1,
                    -bool(answers[0].wrong[0].outcome.crash),
                ):
                    answers.append(self._tried(lent))
            except Unbound as refusal:
                refusals.append(refusal)
            if answers and not answers[-1].wrong:
                break
        if not answers or (refusals and answers[0].wrong and answers[0].merit[1]):
            raise refusals[0]
        return max(answers, key=lambda answer: answer.merit)

    def _loans(self, answers: list[Answer]) -> Iterator[set[str]]:
        """Parts may agree among themselves in a way of their own, as a forward pass does with its backward pass on what
        it keeps. So the student's own parts get a turn too: first the sound ones of the same class, then the other
        sound ones, and after a crash all of them."""
        draft, seen = self.work.draft, []
        unwritten = {name for name in self.others if self.key.is_untouched(draft, name)}
        unsound = unwritten | (self.others & self.work.wrong)
        outside = {name for name in self.others if not name.startswith(f"{self.question.owner}.")}
        first = [unsound | outside] * self._has_own_constructor()
        for lent in (self.others, *first, unsound, unwritten):
            reached = draft.reach(self._roots, stop=lent)
            used = {name for name in lent if name.rpartition(".")[2] in reached or "." in name}
            crashes = all(answer.merit[1] for answer in answers)
            if used not in seen and (crashes or (lent is not unwritten and self._is_coupled())):
                seen.append(used)
                yield lent

    def _is_coupled(self) -> bool:
        """Whether its numbers may depend on how the student wrote something else."""
        key, nodes = self.key, self.work.draft.nodes
        handed = (name for name in self.others & key.given & nodes.keys() if "." not in name)
        asked = {name.partition(".")[0] for name in self.homework.bank.asked}
        is_changed = any(not same_code(nodes[name], key.draft.nodes[name]) for name in handed if name not in asked)
        return is_changed or self._has_own_constructor() or any("kept = " in call.code for call in self.calls)

    def _has_own_constructor(self) -> bool:
        """Its attributes may have other names than the solution's, or the same names and another meaning."""
        nodes, init = self.work.draft.nodes, f"{self.question.owner}.__init__"
        return init in self.others & nodes.keys() and not same_code(nodes[init], self.key.draft.nodes[init])

    def _tried(self, lent: set[str], calls: list[Call] | None = None) -> Answer:
        key, draft, lent = self.key, self.work.draft, lent - self._withheld
        needed = draft.reach(self._roots, stop=lent)
        bound = {word for source in draft.sources for node in source.tree.body for word in _bound(node)}
        handed = set(key.imports) & _imported(key) - bound  # a line of the skeleton that was lost
        side = splicing.load(draft, self.work.taps, key.settings, key.loaded, lent | handed, needed)
        if self.question.owner not in side.names:
            side.names[self.question.owner] = _undefined(side, self.question.owner)
        ring = Ring(key, side, self.homework.bank.seed, self.question.forbid, self.others, self.seconds)
        ring.settled, ring.is_probe = f"{self.question.owner}.__init__" in lent, calls is not None
        with guarded(math.inf):
            return Answer(ring, [Bout(ring, call) for call in calls or self.calls], lent | handed)


def _bound(node: ast.stmt) -> list[str]:
    names = (part for part in ast.walk(node) if isinstance(part, ast.alias))
    return (
        []
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
        else [a.asname or a.name.partition(".")[0] for a in names]
    )


def _imported(key: Key) -> set[str]:
    return {name for node in key.starter.sources[0].tree.body for name in _bound(node)} if key.starter else set()


def _undefined(side: splicing.Loaded, name: str) -> object:
    """What stands for a definition whose own statement failed."""
    problem = next((d.problem for d in side.program.definitions if d.name == name and d.problem), None)
    if problem and problem.kind in ("missing-import", "refused"):
        raise Unbound(problem.message)

    def fail(*_: object, **__: object) -> None:
        raise RuntimeError(problem.message if problem else f"{name} could not be defined")

    return fail
