"""Finds which of the solution's steps a student's code gets right, where its result is wrong.

A stage is an expression of the solution that makes new numbers. It is right if those numbers, or any that are made from
them, appear in the student's run. Past the first that does not, the solution's numbers are put into the student's run,
at whichever expression lets it go on. So a slip costs its own stage, and not all that follow.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from headcheck.grading.questions import likeness
from headcheck.grading.questions.bouts import Bout
from headcheck.grading.questions.likeness import Digests
from headcheck.grading.questions.taps import Event, Site, Tape, Turn

MOST_RUNS = 120  # for one call


@dataclass
class Slip:
    theirs: int  # the site in the solution whose value had to be put in
    mine: Site
    stages: set[int]  # that, and the stages on the way to it
    is_gap: bool  # the student's value there was right, so a step may be missing after it


@dataclass
class Account:
    right: set[int] = field(default_factory=set)
    slips: list[Slip] = field(default_factory=list)
    on_its_way: bool = False  # some of the solution's values appear, if only counts or masks
    is_whole: bool = False  # with its slips put right, the result is the solution's


@dataclass
class _Run:
    tape: Tape
    found: set[Event]  # of the solution's
    agrees: bool


class Script:
    """The solution's run of one call."""

    def __init__(self, bout: Bout) -> None:
        self.bout, key = bout, bout.ring.key
        tape = bout.ring.tape(key.loaded)
        known = Digests(map(likeness.digest, bout.theirs.run(tape).given))
        self.milestones: list[Event] = []
        stages: dict[int, bool] = {}  # by site: whether it makes a plain number
        for event in tape.events:
            site = key.loaded.taps.sites[event.turn[0]]
            if event.digest not in known and (site.works or event.parents):
                self.milestones.append(event)
                is_given = (site.owner, site.statement) in key.given_statements
                if site.works and event.alone and _tells(event) and not is_given:
                    stages[event.turn[0]] = not event.is_tensor and not event.numbers.ndim
            known.add(event.digest)
        self.stages = {site for site, is_plain in stages.items() if not is_plain} or set(stages)
        self.is_traced = False  # to slips that account for the whole of the student's result
        self._runs_left, self._values = 0, known

    def account(self) -> Account:
        """A value can appear by coincidence, and then vouches for stages that are wrong. So where more than one stage
        is lost, a shorter account is sought that takes nothing on trust."""
        start = self._try({})
        best = self._account(start, trusting=True)
        unseen = _vouched(filter(_tells, start.found), ()) - start.found
        if len(self.stages - best.right) > 1 and any(event.turn[0] in self.stages for event in unseen):
            other = self._account(start, trusting=False)
            best = other if other.is_whole and len(other.right) > len(best.right) else best
        self.is_traced = best.is_whole
        return best

    def _account(self, run: _Run, trusting: bool) -> Account:
        forced: dict[Turn, Event] = {}
        account, self._runs_left = Account(), MOST_RUNS if trusting else MOST_RUNS // 3
        account.on_its_way = any(len(np.unique(event.numbers)) > 2 and event.numbers.ndim > 1 for event in run.found)
        for milestone in self.milestones:
            right = run.found | _vouched(filter(_tells, run.found), forced.values()) if trusting else run.found
            settled = {event.turn[0] for event in (*right, *forced.values())}
            if run.agrees or (forced and self.stages <= settled):
                break
            is_new = milestone not in right and milestone.turn[0] not in {slip.theirs for slip in account.slips}
            if is_new and (better := self._past(milestone, forced, run)):
                turn = better[0]
                is_gap = any(event.turn == turn and event.digest in self._values for event in run.tape.events)
                run = better[1]
                lost = {event.turn[0] for event in _vouched([milestone], [*right, *forced.values()])}
                forced[turn] = milestone
                site = self.bout.ring.side.taps.sites[turn[0]]
                account.slips.append(Slip(milestone.turn[0], site, lost & self.stages, is_gap and site.works))
        ends = self.milestones if run.agrees else filter(_tells, run.found)
        lost = {site for slip in account.slips for site in (slip.theirs, *slip.stages)}
        account.right = {event.turn[0] for event in _vouched(ends, forced.values())} & self.stages - lost
        account.is_whole = run.agrees
        return account

    def _past(self, milestone: Event, forced: dict[Turn, Event], run: _Run) -> tuple[Turn, _Run] | None:
        """The place at which to put this value in, so that most of the later ones follow."""
        best, most = None, 0.0
        for turn in self._places(milestone, run.tape):
            if turn not in forced and self._runs_left > 0:
                attempt = self._try(forced | {turn: milestone})
                if attempt.agrees:
                    return turn, attempt
                gain = sum(map(_tells, attempt.found - run.found - {milestone})) - len(run.found - attempt.found) / 100
                is_later_write = best and milestone.in_place and gain == most  # any read would do, so blame the last
                best, most = ((turn, attempt), gain) if gain > most or is_later_write else (best, most)
        return best

    def _places(self, milestone: Event, tape: Tape) -> Iterator[Turn]:
        sites, wanted = self.bout.ring.side.taps.sites, milestone.numbers
        operation = self.bout.ring.key.loaded.taps.sites[milestone.turn[0]].operation

        def fits(event: Event) -> bool:
            """A reduction along another axis has another shape."""
            own = event.numbers
            is_alike = own.size == wanted.size and own.squeeze().shape[-1:] == wanted.squeeze().shape[-1:]
            return is_alike or (operation.islower() and sites[event.turn[0]].operation == operation)

        fitting = [
            event.turn
            for event in tape.events
            if event.alone and event.turn[1] in (0, milestone.turn[1])
            if (event.numbers.dtype.kind == "f") == (wanted.dtype.kind == "f") and fits(event)
        ]
        yield from sorted(dict.fromkeys(fitting), key=lambda turn: not sites[turn[0]].works)
        yield from [tape.failed] if tape.failed else []

    def _try(self, forced: dict[Turn, Event]) -> _Run:
        self._runs_left -= 1
        tape = self.bout.ring.tape(self.bout.ring.side)
        tape.forced = forced
        outcome = self.bout.mine.run(tape)
        seen = Digests(event.digest for event in tape.events)
        agrees = not outcome.crash and likeness.gap(outcome.result, self.bout.expected.result) <= likeness.NEARLY
        return _Run(tape, {event for event in self.milestones if event.digest in seen}, agrees)


def _tells(event: Event) -> bool:
    """Masks, counts and constants are made in too many ways for their absence to mean anything."""
    numbers = event.numbers
    return numbers.dtype.kind in "fc" and not (np.isinf(numbers) | (numbers == numbers.real.round())).all()


def _vouched(ends: Iterable[Event], stops: Iterable[Event]) -> set[Event]:
    """These events and all that they were made from, short of the stops."""
    seen, barred, waiting = set[Event](), set(stops), list(ends)
    while waiting:
        if (event := waiting.pop()) not in seen and event not in barred:
            seen.add(event)
            waiting += event.parents
    return seen
