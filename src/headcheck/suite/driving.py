"""Tries one invariant on one subject: on a list of cases, under its state machine, or to shrink a failure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import hypothesis
from hypothesis.stateful import run_state_machine_as_test

from ..guard import Timeout, guarded
from ..harness import Blocked, Case, Crash, Harness, Hollow, NotApplicable, Unbound
from ..harness.building.recipe import exact_kernels
from ..harness.errors import DEBUG, Unknown, out_of_time
from .compare import Mismatch, tolerance
from .invariant import Invariant, Machine
from .shrinking import smallest
from .strategies import hypothesis_settings

FAILURES = (Mismatch, Crash, Hollow)
STEPS = 10  # of one run of a state machine


@dataclass
class Attempt:
    """`error` is one of `FAILURES`, or else says why the invariant could not be judged."""

    examples: int = 0
    error: Exception | None = None
    case: Case | None = None

    @property
    def failed(self) -> bool:
        return isinstance(self.error, FAILURES)


class Trial:
    def __init__(self, item: Invariant, subject: Harness, seconds: float) -> None:
        self.item, self.subject, self.seconds = item, subject, seconds
        self.undone: list[str] = []
        self._attempt = Attempt()
        self._unknown: Unknown | None = None
        self._held: list[Case] = []

    def replay(self, cases: Iterable[Case]) -> Attempt:
        """Stop at the first failure. No case is left out for lack of time."""
        return self._guarded(lambda: self._try_each(cases))

    def search(self, cases: Sequence[Case], seed: int | None) -> Attempt:
        """The cases and then, if the invariant has a state machine, whatever that finds to do with them."""

        def work() -> None:
            self._try_each(cases)
            if self.item.machine is not None and self._held:
                self._try_each(self._stopped_machine(self.item.machine, seed))

        return self._guarded(work)

    def shrink(self, case: Case, shows: Callable[[Case], object] = lambda case: True) -> Attempt:
        """The smallest case that fails in the same way."""
        first = self.replay([case])
        if not first.failed or self.subject.problem is not None:
            return first
        attempts = {self._lifted(case): first}

        def fails(candidate: Case) -> bool:
            if self.subject.problem is not None:
                return False
            if candidate not in attempts:
                attempts[candidate] = self.replay([candidate])
            return attempts[candidate] is first or (
                type(attempts[candidate].error) is type(first.error) and bool(shows(candidate))
            )

        return attempts[smallest(self._lifted(case), self.item.cases.least, fails, self._lifted)]

    def _try_each(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._try(case)

    def _stopped_machine(self, machine: Machine, seed: int | None) -> list[Case]:
        """The case on which a machine stopped, if one did. The invariant judges it, as it would a stored one."""
        latest: list[Any] = []

        def start() -> Any:
            latest[:] = [machine(self.subject, self._held)]
            return latest[0]

        settings = hypothesis_settings(len(self._held), database=None, phases=["generate"], stateful_step_count=STEPS)
        factory: Any = start if seed is None else hypothesis.seed(seed)(start)
        try:
            run_state_machine_as_test(factory, settings=settings)
        except (*FAILURES, NotApplicable, hypothesis.errors.Flaky):
            return [latest[0].case]
        return []

    def _lifted(self, case: Case) -> Case:
        return self.subject.fit(self.item.cases.lift(case))

    def _try(self, case: Case) -> None:
        case = self._lifted(case)
        try:
            self.item.function(self.subject, case)
        except NotApplicable as reason:
            self._skipped = reason
        except Unknown as reason:  # the other cases may still show a fault. At odd sizes a layout can be past reading
            probe = self.subject.probe
            telling = (case.batch, case.heads, case.head_size) == (probe.batch, probe.heads, probe.head_size)
            self._unknown = self._unknown or (reason if telling and case.length >= probe.length else None)
        except FAILURES as error:
            if isinstance(error, Crash) and error.refusal and self.subject.problem is None and self._may_refuse(case):
                return
            self._attempt.error, self._attempt.case = error, case
            raise
        else:
            self._attempt.examples += 1
            self._held.append(case)

    def _may_refuse(self, case: Case) -> bool:
        """With its own `assert`, code may turn down a size or two masks at once; not a length that it has room for."""
        probe = self.subject.probe
        other_size = (case.heads, case.head_size, case.batch) != (probe.heads, probe.head_size, probe.batch)
        return other_size or (case.causal and case.masked) or bool(self.subject.signature.having("tile", "cache"))

    def _guarded(self, work: Callable[[], None]) -> Attempt:
        attempt = self._attempt = Attempt()
        self._skipped = NotApplicable("it does not apply to this design")
        self._unknown, self._held = None, []
        tolerance.set(self.subject.tolerance)
        undone: list[str] = []
        try:
            with guarded(self.seconds) as undone, exact_kernels():
                if self.subject.problem is not None or self.item.when(self.subject):
                    work()
            attempt.error = self._unknown or (None if attempt.examples else self._skipped)
        except Timeout as timeout:
            program = self.subject.recipe.outline.program
            attempt.error = self.subject.memo.halted = out_of_time(timeout, self.seconds, program)
        except (*FAILURES, Unbound, Blocked, NotApplicable) as error:
            attempt.error = error
        except Exception as error:  # ours, not the learner's
            if DEBUG:
                raise
            attempt.error = Unbound(f"headcheck could not follow this code ({type(error).__name__}: {error}).")
        self.undone += undone
        attempt.case = attempt.case or self.subject.probe
        return attempt
