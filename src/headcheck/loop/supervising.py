"""The parent's side: start a child, listen to it, and account for it if it dies or hangs."""

from __future__ import annotations

from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path

from headcheck.loop.child import serve
from headcheck.loop.request import Request
from headcheck.reports import serial
from headcheck.results import Report
from headcheck.running import mishaps
from headcheck.running.process import Process
from headcheck.stopwatch import Stopwatch

TICK = 0.2
GRACE = 20.0  # seconds that a child is given to stop its script by itself
LOADING = 600.0  # seconds for importing torch from a cold disk, and for the model's check


def supervise(request: Request, on_progress: Callable[[str], None] = lambda _: None) -> Report:
    """Whatever the script does, the result is a report."""
    process, report, is_done = Process(serve, alone=True), None, False
    try:
        process.give(request)
        clock, patience, heard_at = Stopwatch(process.processor_time), LOADING, 0.0
        while not is_done and clock.watched - heard_at < patience:
            clock.read()
            if not wait([process.channel], TICK):
                if process.alive or wait([process.channel], 0):
                    continue
                break
            if (lines := process.read()) is None:
                break
            for event in map(serial.parse, lines):
                heard_at, is_done = clock.watched, event["event"] == "done"
                if event["event"] == "steps":
                    patience = request.seconds + GRACE
                    on_progress(f"Running {request.path}: step {event['count']} ...")
                else:
                    patience, report = LOADING, serial.from_data(event["report"])
                    on_progress("Checking the model ...")
        is_late = not is_done and clock.watched - heard_at >= patience
    except BaseException:
        process.stop()
        raise
    status, trace = process.stop(0 if is_done or is_late else GRACE)
    if report is not None or is_late:
        return report or request.unfinished(request.out_of_time)
    place = next(mishaps.places_in(trace, {}, Path(request.path).absolute()), None)
    return request.crashed(mishaps.crash_message(status), place)
