"""The clock that every time limit reads, so that a busy, paused or sleeping machine changes no verdict."""

from __future__ import annotations

import time
from collections.abc import Callable

BACKSTOP = 20  # so many seconds without the processor count as one, so that code which only waits is stopped too
LONGEST_GAP = 1.0  # between two readings. After a longer one, the reader was itself held up


class Stopwatch:
    """Counts processor time, as if there were one thread. Read it several times a second."""

    def __init__(self, processor_time: Callable[[], float]) -> None:
        self._processor_time = processor_time
        self._used, self._read_at = processor_time(), time.monotonic()
        self._spent = 0.0
        self.watched = 0.0  # seconds by the wall clock, without the pauses

    def read(self) -> float:
        used, now = self._processor_time(), time.monotonic()
        passed = now - self._read_at
        self.watched += min(passed, LONGEST_GAP)
        self._spent += max(min(used - self._used, passed), min(passed, LONGEST_GAP) / BACKSTOP)
        self._used, self._read_at = used, now
        return self._spent
