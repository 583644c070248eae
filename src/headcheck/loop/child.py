"""The child's side: run the script under watch, then check its model, and send each event as a line of JSON.

| event  | carries | sent                                                                  |
|--------|---------|-----------------------------------------------------------------------|
| steps  | count   | before the script starts, and whenever it has taken more              |
| report | report  | when the script has ended, in case the model's check does not         |
| done   | report  | last                                                                  |
"""

from __future__ import annotations

import faulthandler
import json
import os
import pickle
import socket
import threading
from typing import Any, NoReturn, TextIO

from headcheck.loop.request import Request
from headcheck.reports import serial
from headcheck.results import Report
from headcheck.running.child import import_engine
from headcheck.running.mishaps import describe

_exit = os._exit


def serve(channel: socket.socket, log: TextIO) -> None:
    _Session(channel, log).serve()


class _Session:
    def __init__(self, channel: socket.socket, log: TextIO) -> None:
        self._channel, self._log = channel, log
        self._sending = threading.Lock()

    def serve(self) -> None:
        import_engine()
        with self._channel.makefile("rb") as orders:
            request: Request = pickle.load(orders)
        faulthandler.enable(self._log, all_threads=False)
        os._exit = self._exit_with_a_trace  # type: ignore[assignment]
        self._send("steps", count=0)
        try:
            from headcheck.loop.examining import examine

            report = examine(request, lambda count: self._send("steps", count=count), self._send_report)
        except Exception as error:
            report = request.unfinished(describe(error))
        self._send_report(report, "done")

    def _exit_with_a_trace(self, status: int) -> NoReturn:
        faulthandler.dump_traceback(self._log, all_threads=False)
        _exit(status)

    def _send_report(self, report: Report, event: str = "report") -> None:
        self._send(event, report=serial.to_data(report))

    def _send(self, event: str, **fields: Any) -> None:
        with self._sending:
            self._channel.sendall(json.dumps({"event": event, **fields}).encode() + b"\n")
