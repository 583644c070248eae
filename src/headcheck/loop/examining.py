"""One script, from its path to its report. It takes over the process, so it is called in a child."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import FrameType

import torch
from torch import nn

from headcheck.checking import Options
from headcheck.guard import diverted
from headcheck.guard.settings import restored
from headcheck.loop import report, surroundings
from headcheck.loop.code import Code, their_frames
from headcheck.loop.judging import never_steps
from headcheck.loop.model import check_model
from headcheck.loop.record import Record
from headcheck.loop.request import Request
from headcheck.loop.script import Script
from headcheck.loop.watching import Pace, Watcher
from headcheck.results import CheckResult, Ignored, Report
from headcheck.running.mishaps import describe

_TICK = 0.25
# A script may well handle Ctrl-C itself, so where there is another signal, that is used.
_SIGNAL = signal.SIGINT if sys.platform == "win32" else signal.SIGUSR2


def examine(request: Request, on_steps: Callable[[int], None], on_loop: Callable[[Report], None]) -> Report:
    code = Code(Path(request.path))
    for problem in code.main.problems[:1]:
        if problem.kind != "syntax":
            return request.unfinished(problem.message)
        return request.crashed(problem.message, problem.place, code.line(problem.place) if problem.place else "")
    script = Script(code, request.arguments, surroundings.prepare())

    def watch() -> tuple[Record, nn.Module | None, Report]:
        watcher = Watcher(Pace(request.steps, request.seconds, lambda record: never_steps(record, code)))
        with _minding(watcher, on_steps), watcher.watching():
            ending = script.run()
        watcher.record.ending = watcher.stop.ending if watcher.stop else ending
        model = watcher.close()
        return watcher.record, model, report.of_loop(watcher.record, code, request)

    with diverted():
        with restored([]):
            record, model, loop = watch()
            # A notebook often trains a bigram or an MLP first, and its transformer further down.
            while (
                record.ending.kind == "stopped"
                and not record.attends
                and loop.status == "passed"
                and script.trains_again
            ):
                later = watch()
                if not later[0].backwards:
                    break
                record, model, loop = later
        if model is None or not request.checks_model:
            return loop
        name = type(model).__name__
        if not record.attends and record.backwards:
            return replace(loop, ignored=[Ignored(name, "it has no attention, so only the loop was checked")])

        def without_model(reason: str) -> Report:
            check = CheckResult("loop.model_is_checked", name, "unchecked", "The model is checked too.", reason)
            return replace(loop, checks=[*loop.checks, check])

        on_loop(without_model("Its check did not finish."))
        torch.set_num_threads(1)
        try:
            checked = check_model(model, code, Options(strict=request.strict))
        except Exception as error:
            return without_model(describe(error))
        return report.with_model(loop, checked) if checked.components else without_model(_why_not(checked))


def _why_not(checked: Report) -> str:
    reasons = (check.reason for check in checked.checks if check.outcome != "passed")
    return next(reasons, "No part of a transformer was found in it.")


@contextmanager
def _minding(watcher: Watcher, on_steps: Callable[[int], None]) -> Iterator[None]:
    """Tell of each step, and break in on a script that is out of time, even if it calls no PyTorch."""
    ended, main = threading.Event(), threading.get_ident()

    def mind() -> None:
        told = 0
        while not ended.wait(_TICK):
            if told != (told := len(watcher.record.steps)):
                on_steps(told)
            if not watcher.stop and not watcher.pace.is_over(watcher.record):
                continue
            if sys.platform == "win32":
                _thread.interrupt_main()
            else:
                signal.pthread_kill(main, _SIGNAL)  # which also ends a sleep

    def break_in(_: int, frame: FrameType | None) -> None:
        if their_frames(frame) and not ended.is_set():
            watcher.look_at_the_clock()

    signal.signal(_SIGNAL, break_in)
    threading.Thread(target=mind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
