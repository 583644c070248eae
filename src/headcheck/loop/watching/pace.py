"""Decides when enough has been seen."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from headcheck.loop.record import Record

STEPS = 10
FEWEST_STEPS = 4  # for a slow model
SLOW = 30.0  # seconds of training, after which those are enough
MOST_STEPS = 300  # in the hope of an evaluation, or the end of an epoch
HOPE = 5.0  # seconds of training, after which it is given up
MOST_WASTED = 6  # times that gradients are thrown away, with no step
PASSES_BEFORE_ASKING = 20
MOST_PASSES = 5000  # towards one step: beyond any accumulation


@dataclass
class Pace:
    steps: int | None = None  # as asked for
    seconds: float = 300.0  # to wait for each step
    never_steps: Callable[[Record], bool] = lambda _: False
    _began: float | None = None
    _latest: float = field(default_factory=time.monotonic)
    _taken: int = 0

    def has_enough(self, record: Record) -> bool:
        """Asked when the next pass is about to begin, so that all that follows a step has been seen."""
        now, taken = time.monotonic(), len(record.steps)
        self._began = self._began or now
        if taken > self._taken:
            self._taken, self._latest = taken, now
        if not taken:
            passes = record.backwards
            wasted = sum(each.is_wasted and each.stack == passes[-1].stack for each in passes)
            is_hopeless = len(passes) == PASSES_BEFORE_ASKING and self.never_steps(record)
            return wasted >= MOST_WASTED or is_hopeless or len(passes) >= MOST_PASSES
        if self.steps is not None:
            return taken >= self.steps
        if taken < STEPS:
            return taken >= FEWEST_STEPS and now - self._began > SLOW
        return taken >= MOST_STEPS or now - self._began > HOPE or not _awaits_more(record)

    def is_over(self, record: Record) -> bool:
        """Asked at any time. With enough steps behind it, a script is not waited for."""
        has_steps = self.steps is None and len(record.steps) >= FEWEST_STEPS
        return time.monotonic() - self._latest > (min(SLOW, self.seconds) if has_steps else self.seconds)


def _awaits_more(record: Record) -> bool:
    """Some slips show only after an evaluation, or at the end of an epoch."""
    if record.has_dropout and (not record.evaluated_at or len(record.steps) < record.evaluated_at + 2):
        return True
    return any(each.scheduler is not None and len(set(each.rates)) == 1 for each in record.optimisers)
