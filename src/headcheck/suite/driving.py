"""Tries one invariant on one subject: on a list of cases, or under Hypothesis."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any

from ..guard import Timeout, guarded
from ..harness import Blocked, Case, Crash, Harness, Hollow, NotApplicable, Unbound
from ..harness.building.recipe import exact_kernels
from ..harness.errors import DEBUG, Unknown, out_of_time
from .compare import Mismatch, tolerance
from .invariant import Invariant
from .strategies import EXAMPLES, any_case, hypothesis_settings

FAILURES = (Mismatch, Crash, Hollow)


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

    def replay(self, cases: Iterable[Case]) -> Attempt:
        """Stop at the first failure. No case is left out for lack of time."""

        def loop() -> None:
            for case in cases:
                self._try(case)

        return self._guarded(loop)

    def explore(self, first: Iterable[Case], examples: int, thorough: bool, seed: int | None) -> Attempt:
        """Hypothesis draws the cases, after those given, and shrinks one that fails."""
        import hypothesis

        def search() -> None:
            for case in first:
                self._try(case)

            @hypothesis_settings(max(examples - len(EXAMPLES), 1), database=None, phases=["generate", "shrink"])
            @hypothesis.given(any_case(thorough))
            def holds(case: Case) -> None:
                self._try(case)

            try:
                (holds if seed is None else hypothesis.seed(seed)(holds))()
            except hypothesis.errors.Flaky:  # the code is not repeatable, and the failure stands
                assert self._attempt.error is not None
                raise self._attempt.error from None

        return self._guarded(search)

    def shrink(self, case: Case, shows: Callable[[Case], object] = lambda case: True) -> Attempt:
        """The smallest case that fails in the same way. It serves where Hypothesis did not draw the first one."""
        best = self.replay([case])
        kind = type(best.error)
        for _ in range(2 * (best.failed and self.subject.problem is None)):
            for name in (field.name for field in fields(Case) if field.name != "seed"):
                assert best.case is not None
                for value in _smaller(getattr(best.case, name)):
                    smaller = best.case.but(**{name: value})
                    if (
                        self._lifted(smaller) == smaller
                        and type((tried := self.replay([smaller])).error) is kind
                        and shows(smaller)
                    ):
                        best = tried
                        break
        return best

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

    def _may_refuse(self, case: Case) -> bool:
        """With its own `assert`, code may turn down a size or two masks at once; not a length that it has room for."""
        probe = self.subject.probe
        other_size = (case.heads, case.head_size, case.batch) != (probe.heads, probe.head_size, probe.batch)
        return other_size or (case.causal and case.masked) or bool(self.subject.signature.having("tile", "cache"))

    def _guarded(self, work: Callable[[], None]) -> Attempt:
        attempt = self._attempt = Attempt()
        self._skipped = NotApplicable("it does not apply to this design")
        self._unknown = None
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


def _smaller(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [False] * value
    return [1.0] * (value != 1) if isinstance(value, float) else [n for n in (1, 2, 3, 4, 6, 8) if n < value]
