"""A thread that stops code which has used up its processor time."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..stopwatch import Stopwatch
from .frames import is_debugger, is_import, stack

_TICK = 0.05  # seconds between the watchdog's looks at the clock
_GRACE = 0.5  # seconds before a swallowed Timeout is raised again
_TIDYING = (os.path.dirname(__file__), contextlib.__file__)


class Timeout(BaseException):
    """Raised inside code that has run too long, so that the traceback shows the line it had reached."""

    spent = 0.0  # seconds, in the one call of the learner's code that it broke into


@dataclass(eq=False)
class _Watch:
    thread: int
    seconds: float
    clock: Stopwatch
    deadline: float  # on that clock
    imports: int  # that were under way when it began


_watches: set[_Watch] = set()
_watchdog: threading.Thread | None = None


@contextlib.contextmanager
def limited(seconds: float) -> Iterator[None]:
    imports = sum(map(is_import, stack(sys._getframe())))
    watch = _Watch(threading.get_ident(), seconds, Stopwatch(time.process_time), seconds, imports)
    _start_watchdog()
    try:
        _watches.add(watch)
        yield
    finally:
        _watches.discard(watch)


def _start_watchdog() -> None:
    global _watchdog
    if _watchdog is None or not _watchdog.is_alive():  # threads do not survive a fork
        _watchdog = threading.Thread(target=_keep_watch, name="headcheck-watchdog", daemon=True)
        _watchdog.start()


def _keep_watch() -> None:
    while True:
        time.sleep(_TICK)
        for watch in tuple(_watches):
            # In Python 3.11 reading a frame can start a collection, during which the frame's own thread may free it.
            # See https://github.com/python/cpython/issues/106883.
            with no_collection():
                _look_at(watch)


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Hold off the garbage collector."""
    collecting = gc.isenabled()
    if collecting:
        gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


def _look_at(watch: _Watch) -> None:
    now, frame = watch.clock.read(), sys._current_frames().get(watch.thread)
    if frame is None or frame.f_code.co_filename.startswith(_TIDYING):
        return  # never interrupt the guard's own tidying up
    frames = list(stack(frame))
    if any(map(is_debugger, frames)) or sum(map(is_import, frames)) > watch.imports:
        watch.deadline = now + watch.seconds
    elif now > watch.deadline and watch in _watches:
        watch.deadline = now + _GRACE
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(watch.thread), ctypes.py_object(Timeout))
