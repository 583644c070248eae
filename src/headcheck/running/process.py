"""One child process, as its parent holds it: start it, read its lines without blocking, kill it."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
import weakref
from pathlib import Path

from headcheck.running import child
from headcheck.running.job import Job

LONGEST_LINE = 64 * 2**20

_channels: weakref.WeakSet[socket.socket] = weakref.WeakSet()  # a forked child must close its copies of these
_starting = threading.Lock()


def forks() -> bool:
    return sys.platform == "linux" and os.environ.get("HEADCHECK_START") != "spawn"


class Process:
    """A child that loads the engine and then waits to be given one job."""

    def __init__(self) -> None:
        self._unread = bytearray()
        with _starting:
            self._start()

    def _start(self) -> None:
        if forks():
            child.import_engine()
        os.environ.setdefault("PYTHONSAFEPATH", "1")  # a learner's random.py must not shadow Python's in a new child
        descriptor, name = tempfile.mkstemp(prefix="headcheck-", suffix=".log")
        os.close(descriptor)
        self._crash_log = Path(name)
        self.channel, theirs = socket.socketpair()
        _channels.add(self.channel)
        kind = multiprocessing.get_context("fork").Process if forks() else multiprocessing.get_context("spawn").Process
        self._process = kind(target=child.main, args=(theirs, name, list(_channels) if forks() else []), daemon=True)
        with theirs:
            self._process.start()

    def give(self, job: Job) -> None:
        with contextlib.suppress(ConnectionError):  # a child that is already dead is noticed by reading
            self.channel.sendall(pickle.dumps(job))

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def read(self) -> list[bytes] | None:
        """The whole lines that have arrived, or None once the child has hung up. Call it when `channel` is ready."""
        try:
            received = self.channel.recv(2**20)
        except ConnectionError:
            return None
        self._unread += received
        if not received or len(self._unread) > LONGEST_LINE:
            return None
        if b"\n" not in received:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return [bytes(line) for line in lines]

    def stop(self, grace: float = 0.0) -> tuple[int | None, str]:
        """Kill the child and all that it started. Gives its own exit code, if it had one, and its last traceback."""
        self._process.join(grace)
        code = self._process.exitcode
        self._process.kill()
        if sys.platform != "win32" and self._process.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.join()
        self.channel.close()
        trace = ""
        with contextlib.suppress(OSError):
            with self._crash_log.open(encoding="ascii", errors="replace") as log:
                trace = log.read(2**16)
            self._crash_log.unlink()
        return code, trace
