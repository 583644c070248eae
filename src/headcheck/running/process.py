"""One child process, as its parent holds it: start it, read its lines without blocking, kill it."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import pickle
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path

import psutil

from headcheck.running import child

LONGEST_LINE = 64 * 2**20

_channels: weakref.WeakSet[socket.socket] = weakref.WeakSet()  # a forked child must close its copies of these
_starting = threading.Lock()


def forks() -> bool:
    return sys.platform == "linux" and os.environ.get("HEADCHECK_START") != "spawn"


class Process:
    """A child that loads the engine and then waits to be given one job.

    Forked children share the parent's imports. One that is `alone` makes its own, which spares it copying each page
    that it touches, and spares the parent unloading torch when it exits.
    """

    def __init__(self, serve: child.Serve = child.serve_checks, alone: bool = False) -> None:
        self._unread = bytearray()
        with _starting:
            if forks() and not alone:
                child.import_engine()
            self._start(serve)

    def _start(self, serve: child.Serve) -> None:
        os.environ.setdefault("PYTHONSAFEPATH", "1")  # a learner's random.py must not shadow Python's in a new child
        name = tempfile.mkdtemp(prefix="headcheck-")
        self._crash_log = Path(name, child.CRASH_LOG)
        self.channel, theirs = socket.socketpair()
        _channels.add(self.channel)
        kind = multiprocessing.get_context("fork").Process if forks() else multiprocessing.get_context("spawn").Process
        inherited = list(_channels) if forks() else []
        self._process = kind(target=child.main, args=(theirs, name, inherited, serve), daemon=True)
        with theirs:
            self._process.start()
        self._used = 0.0

    def give(self, job: object) -> None:
        with contextlib.suppress(ConnectionError):  # a child that is already dead is noticed by reading
            self.channel.sendall(pickle.dumps(job))

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def processor_time(self) -> float:
        with contextlib.suppress(psutil.Error):
            self._used = sum(psutil.Process(self._process.pid).cpu_times()[:2])
        return self._used

    @property
    def asleep(self) -> bool:
        """Whether it waits of its own accord, and not for the processor or while paused. Only Linux tells."""
        with contextlib.suppress(psutil.Error):
            return sys.platform == "linux" and psutil.Process(self._process.pid).status() == psutil.STATUS_SLEEPING
        return False

    def ask_where(self) -> None:
        """Have it write down the lines that it has reached, which it can do even inside a call into C."""
        if sys.platform == "win32" or not self._process.pid:
            return
        with contextlib.suppress(OSError):
            os.kill(self._process.pid, signal.SIGUSR1)
            size = 0
            for _ in range(200):
                time.sleep(0.05)
                if size == (size := self._crash_log.stat().st_size) != 0:
                    break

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
        with contextlib.suppress(OSError), self._crash_log.open(encoding="ascii", errors="replace") as log:
            trace = log.read(2**16)
        shutil.rmtree(self._crash_log.parent, ignore_errors=True)
        return code, trace
