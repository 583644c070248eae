"""The child's side: wait for a job, run its checks, and send each event as a line of JSON.

| event   | carries         | sent                                                        |
|---------|-----------------|-------------------------------------------------------------|
| refused | message         | in place of "ready", when the child could not be set up     |
| ready   | patience        | just before the learner's code is read                      |
| files   | files, sources, | once it is loaded, so that a crash can be traced to a line, |
|         | loops           | and an endless loop told from slow code                     |
| report  | report          | once it is bound, and after each check that has a finding   |
| start   | component, id   | before each check                                           |
| result  | check           | after each check                                            |
| done    | report          | last                                                        |
| fault   | message         | last, when headcheck itself raised                          |
"""

from __future__ import annotations

import dataclasses
import faulthandler
import gc
import json
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, TextIO

from platformdirs import user_cache_path

from headcheck.reports import serial
from headcheck.running.job import Job
from headcheck.running.mishaps import describe

if TYPE_CHECKING:
    from headcheck.checking import Examination, Options
    from headcheck.loading import Program

_exit = os._exit
CRASH_LOG = "crash.log"

Serve = Callable[[socket.socket, TextIO], None]  # a child's work, given its line to the parent and its crash log


def import_engine() -> None:
    """Pay for the heavy imports. They leave little garbage, so collecting during or after them is wasted time."""
    if "headcheck.checking" in sys.modules:
        return
    gc.disable()
    try:
        import headcheck.checking  # noqa: F401
        from headcheck.suite import catalogue

        catalogue()
    finally:
        gc.freeze()
        gc.set_threshold(50_000)  # a check makes many small objects, and keeps most of them
        gc.enable()


def main(channel: socket.socket, scratch: str, inherited: list[socket.socket], serve: Serve) -> NoReturn:
    try:
        for other in inherited:
            other.close()
        _detach()
        tempfile.tempdir = scratch  # the parent removes it, however we end
        with open(os.path.join(scratch, CRASH_LOG), "w", encoding="ascii") as log:
            serve(channel, log)
        _hang_up(channel)
    finally:
        _exit(0)


def serve_checks(channel: socket.socket, log: TextIO) -> None:
    _Session(channel, log).serve()


def _hang_up(channel: socket.socket) -> None:
    """Wait for the parent to have read everything. On Windows, a process that exits takes its unread data with it."""
    channel.shutdown(socket.SHUT_WR)
    while channel.recv(4096):
        pass


def _detach() -> None:
    """Leave the terminal to the parent, and arrange to die with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    if sys.platform != "win32":
        os.setsid()
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":
        import fcntl

        # The kernel kills our whole group when the parent's end of this pipe closes, even if C code holds the GIL.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
    threading.Thread(target=_outlive_nobody, args=(parent,), daemon=True).start()


def _outlive_nobody(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    _exit(1)


def _draw_cases(options: Options) -> None:
    """Before the learner's code is loaded, and while Hypothesis can still keep what it reads of our source."""
    if options.cases is None:
        from hypothesis.configuration import set_hypothesis_home_dir

        set_hypothesis_home_dir(user_cache_path("headcheck") / "hypothesis")
        options.pool  # noqa: B018  # it is kept


def _starts(program: Program, filename: str) -> list[tuple[int, object]]:
    """The line at which a compiled file, or each cell in it, starts, and the place that this is to the learner."""
    last = max((node.end_lineno or 1 for node in program.trees[filename].body), default=1)
    places = ((line, program.place(filename, line)) for line in range(1, last + 1))
    return [(line, dataclasses.asdict(place)) for line, place in places if place.line == 1]


class _Session:
    def __init__(self, channel: socket.socket, log: TextIO) -> None:
        self.channel, self.log = channel, log
        self.patience = self.alarm = float("inf")

    def serve(self) -> None:
        try:
            job, options = self._set_up()
        except Exception as error:
            self._send("refused", message=str(error) or type(error).__name__)
            return
        # Well after the watchdog, which stops all that runs in Python. Diagnosing one failure runs many checks.
        self.patience = (20 if options.thorough or options.training else 2) * options.seconds + 2
        self.alarm = min(self.patience, job.seconds or self.patience)
        self._send("ready", patience=self.patience)
        from headcheck.guard import diverted

        try:
            with diverted():  # also between the checks, for the code's own threads and finalisers
                self._examine(job, options)
        except Exception as error:
            self._send("fault", message=describe(error))

    def _set_up(self) -> tuple[Job, Options]:
        import_engine()
        import torch

        torch.set_num_threads(1)
        with self.channel.makefile("rb") as orders:
            job = pickle.load(orders)
        options = job.options() if callable(job.options) else job.options
        _draw_cases(options)
        faulthandler.enable(self.log, all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGUSR1, self.log, all_threads=False)  # how the parent asks where we are
        os._exit = self._exit_with_a_trace  # type: ignore[assignment]
        if job.prepare:
            job.prepare()
        return job, options

    def _examine(self, job: Job, options: Options) -> None:
        from headcheck.checking import Examination
        from headcheck.loading import load

        self._wind_alarm()
        program = load(job.path)
        files = {name: _starts(program, name) for name in program.trees}
        loops = [dataclasses.asdict(place) for place in program.lines_in_open_loops()]
        self._send("files", files=files, sources=program.sources, loops=loops)
        for place in job.fatal:
            program.condemn(place)
        self._wind_alarm()
        examination = (job.examiner or Examination)(program, options)
        self._send_report("report", job, examination)
        checks = [check for check in examination.checks if check.component not in job.left_out]
        for check in sorted(checks, key=lambda check: (check.component, check.id) not in job.first):
            self._wind_alarm()
            self._send("start", component=check.component, id=check.id)
            self._send("result", check=dataclasses.asdict(examination.run(check)))
            if examination.findings_for(check):
                self._send_report("report", job, examination)
        self._send_report("done", job, examination)

    def _wind_alarm(self) -> None:
        """Windows has no signal to ask where we are, so there it is written down when a step runs long."""
        if sys.platform == "win32":
            self.log.seek(0)
            self.log.truncate()
            faulthandler.dump_traceback_later(self.alarm * 0.9, file=self.log)

    def _exit_with_a_trace(self, status: int) -> NoReturn:
        faulthandler.dump_traceback(self.log, all_threads=False)
        self.channel.close()  # and not by the system, which on Windows would drop what is unread
        _exit(status)

    def _send_report(self, event: str, job: Job, examination: Examination) -> None:
        report = examination.report()
        self._send(event, report=serial.to_data(job.finish(report) if job.finish else report))

    def _send(self, event: str, **fields: object) -> None:
        self.channel.sendall(json.dumps({"event": event, **fields}).encode() + b"\n")
