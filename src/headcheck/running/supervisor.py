"""The parent's side: hand out jobs, watch the clock, and replace children that die."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from multiprocessing.connection import wait
from pathlib import Path
from typing import TYPE_CHECKING

from headcheck.reports import serial
from headcheck.results import CheckResult, Report
from headcheck.running import mishaps
from headcheck.running.job import Job, SetupError
from headcheck.running.process import Process
from headcheck.running.progress import LOADING, Progress
from headcheck.stopwatch import Stopwatch

if TYPE_CHECKING:
    from headcheck.checking import Options

MOST_CRASHES = 4
GRACE = 10.0  # seconds that a child which has hung up is given to exit, so that we learn its status
LEAST_SLEEP = 2.0  # seconds on end, before a child is taken to wait for something that will not come
TICK = 0.2

Listener = Callable[[int, CheckResult], None]


def supervise(
    path: str | Path,
    options: Options | Callable[[], Options],
    *,
    seconds: float | None = None,
    prepare: Callable[[], None] | None = None,
    finish: Callable[[Report], Report] | None = None,
    on_result: Callable[[CheckResult], None] | None = None,
) -> Report:
    """Check one implementation in a child. See `Job` for the arguments."""
    job = Job(path, options, seconds, prepare, finish)
    [(_, report)] = supervise_many([job], on_result=(lambda _, result: on_result(result)) if on_result else None)
    return report


def supervise_many(
    jobs: Iterable[Job], workers: int = 1, on_result: Listener | None = None
) -> Iterator[tuple[int, Report]]:
    """Check several, `workers` at a time. Yields each job's index and report as it finishes."""
    return Supervisor().run(jobs, workers, on_result)


class Supervisor:
    """Runs jobs. Between runs it can keep a child waiting with torch loaded: call `stand_by`, and `close` at last."""

    def __init__(self) -> None:
        self._spare: Process | None = None

    def stand_by(self) -> None:
        self._spare = self._spare or Process()

    def close(self) -> None:
        if self._spare:
            self._child().stop()

    def run(
        self, jobs: Iterable[Job], workers: int = 1, on_result: Listener | None = None
    ) -> Generator[tuple[int, Report], None, None]:
        waiting = deque(_Run(index, job, on_result) for index, job in enumerate(jobs))
        active: dict[_Run, Process] = {}
        alone = len(waiting) == 1
        try:
            while waiting or active:
                while waiting and len(active) < workers:
                    run = waiting.popleft()
                    active[run] = self._child(alone and not run.crashes)
                    run.begin(active[run])
                ready = wait([process.channel for process in active.values()], TICK)
                for run, process in list(active.items()):
                    if run.attend(process, process.channel in ready):
                        continue
                    del active[run]
                    if run.end(process):
                        yield run.index, run.progress.report()
                    else:
                        waiting.appendleft(run)
        finally:
            for process in active.values():
                process.stop()

    def _child(self, alone: bool = False) -> Process:
        spare, self._spare = self._spare, None
        return spare or Process(alone=alone)


class _Run:
    """One job, through as many children as it takes."""

    def __init__(self, index: int, job: Job, on_result: Listener | None) -> None:
        self.index, self.job, self.on_result = index, job, on_result
        self.progress = Progress(str(job.path))
        self.seconds_left = float("inf") if job.seconds is None else job.seconds
        self.crashes = 0

    def begin(self, process: Process) -> None:
        self.clock = Stopwatch(process.processor_time)
        self.ready_at: float | None = None  # these three are read from that clock
        self.now = self.heard_at = 0.0
        self.awake_at = 0.0  # by its wall time
        self.patience = 600.0  # for importing torch from a cold disk
        self.done = self.overdue = self.asleep = False
        self.progress.running = LOADING
        seconds = None if self.job.seconds is None else self.seconds_left
        process.give(
            dataclasses.replace(self.job, seconds=seconds, left_out=self.progress.left_out, fatal=self.progress.fatal)
        )

    def attend(self, process: Process, readable: bool) -> bool:
        """Take in what the child has sent. False when there is no more to wait for."""
        self.now = self.clock.read()
        if readable or not process.asleep:
            self.awake_at = self.clock.watched
        if readable:
            lines = process.read()
            if lines is None or not all(self._take(line) for line in lines):
                return False
        elif not process.alive:
            return bool(wait([process.channel], 0))  # its last words may have come since we looked
        self.asleep = self.clock.watched - self.awake_at > min(self.patience, max(self.seconds_left, LEAST_SLEEP))
        self.overdue = self.asleep or self.now - self.heard_at > self.patience or self._spent() > self.seconds_left
        return not self.overdue

    def _take(self, line: bytes) -> bool:
        self.heard_at = self.now
        try:
            event = serial.parse(line)
            if self.ready_at is None:  # none of the learner's code has run yet, so this event is ours
                if event["event"] == "refused":
                    raise SetupError(event["message"])
                self.ready_at, self.patience = self.heard_at, event["patience"]
                return True
            result = self.progress.take(event)
        except (ValueError, KeyError):
            return False
        if result and self.on_result:
            self.on_result(self.index, result)
        self.done = event["event"] in ("done", "fault")
        return not self.done

    def end(self, process: Process) -> bool:
        """Stop the child, and account for its death if it had not finished. False if another should carry on."""
        if self.overdue:
            process.ask_where()
        code, trace = process.stop(0 if self.done or self.overdue else GRACE)
        if self.done:
            return True
        if self.ready_at is None:
            raise SetupError(f'Python stopped while loading PyTorch (status {code}). Try: python -c "import torch"')
        self.seconds_left -= self._spent() + self.asleep * (self.clock.watched - self.awake_at)
        self.crashes += 1
        known = set(self.progress.fatal)
        out_of_time = self.seconds_left < TICK
        limit = self.job.seconds if out_of_time and self.job.seconds else self.patience
        if not self.overdue:
            self.progress.crash("crash", mishaps.crash_message(code), trace)
        elif self.asleep or (self.now - self.heard_at > limit / 3 and self.progress.is_looping(trace)):
            self.progress.crash(None, mishaps.hang_message(limit), trace)
        else:
            reason = self.progress.too_slow(limit, trace)
            if out_of_time or self.progress.running == LOADING or self.crashes == MOST_CRASHES:
                self.progress.give_up(reason)
                return True
        no_way_round = self.progress.running == LOADING and known == set(self.progress.fatal)
        if out_of_time or self.crashes == MOST_CRASHES or no_way_round:
            self.progress.give_up("The time ran out." if out_of_time else "The run was stopped by a crash.")
            return True
        return False

    def _spent(self) -> float:
        return 0.0 if self.ready_at is None else self.now - self.ready_at
