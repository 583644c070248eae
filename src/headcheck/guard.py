"""Runs a learner's code so that it cannot hang, print, wait for input or change the settings of the process."""

from __future__ import annotations

import builtins
import contextlib
import ctypes
import gc
import io
import os
import pickle
import random
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, TextIO

import numpy as np
import torch

_TICK = 0.05  # seconds between the watchdog's looks at the clock
_GRACE = 0.5  # seconds before a swallowed Timeout is raised again
_DEBUGGERS = ("bdb", "pdb", "cmd", "ipdb", "pydevd", "_pydevd_bundle")


class Timeout(BaseException):
    """Raised inside code that has run too long, so that the traceback shows the line it had reached."""

    spent = 0.0  # seconds, in the one call of the learner's code that it broke into


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)  # None also removes torch's slow device hook


# The name of torch's setter: how to read the setting, and how to put it back.
SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "set_default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "set_default_device": (torch.get_default_device, _set_default_device),
    "set_grad_enabled": (torch.is_grad_enabled, torch.set_grad_enabled),
    "set_num_threads": (torch.get_num_threads, torch.set_num_threads),
    "set_detect_anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "use_deterministic_algorithms": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "set_float32_matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
}

_GENERATORS: tuple[tuple[Callable[[], Any], Callable[[Any], object]], ...] = (
    (torch.get_rng_state, torch.set_rng_state),
    (np.random.get_state, np.random.set_state),
    (random.getstate, random.setstate),
    (lambda: torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [], torch.cuda.set_rng_state_all),
)
# State that ordinary code changes all the time, and that is put back without a word.
_ROUTINE = (*_GENERATORS, (np.geterr, lambda handling: np.seterr(**handling)), (os.getcwd, os.chdir))


def random_state() -> bytes:
    """A value that changes whenever PyTorch, NumPy or Python draws a random number."""
    cpu, numpy, python, gpus = (read() for read, _ in _GENERATORS)
    return pickle.dumps([[state.numpy() for state in (cpu, *gpus)], numpy, python])


@contextlib.contextmanager
def guarded(seconds: float) -> Iterator[list[str]]:
    """Run the body quietly, for at most `seconds`. On exit the list names each torch setter that was undone."""
    undone: list[str] = []
    with _restored(undone), _quiet():
        imports = sum(map(_is_import, _stack(sys._getframe())))
        watch = _Watch(threading.get_ident(), seconds, time.monotonic() + seconds, imports)
        _start_watchdog()
        try:
            _watches.add(watch)
            yield undone
        finally:
            _watches.discard(watch)


@contextlib.contextmanager
def _restored(undone: list[str]) -> Iterator[None]:
    settings = {name: _read(get) for name, (get, _) in SETTINGS.items()}
    routine = [get() for get, _ in _ROUTINE]
    try:
        yield
    finally:
        for name, (get, put) in SETTINGS.items():
            if settings[name] is not None and _read(get) != settings[name]:
                put(settings[name])
                undone.append(name)
        for (_, put), state in zip(_ROUTINE, routine, strict=True):
            put(state)


def _read(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except RuntimeError:  # torch will not tell the matmul precision once its old and new setters have been mixed
        return None


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    saved = sys.stdin, sys.stdout, sys.stderr, builtins.input

    def refuse_input(prompt: object = "") -> str:
        return saved[3](prompt) if _is_debugger(sys._getframe(1)) else sys.stdin.readline()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            sys.stdin, sys.stdout, sys.stderr = _Muted(saved[0]), _Muted(saved[1]), _Muted(saved[2])
            builtins.input = refuse_input
            yield
        finally:
            sys.stdin, sys.stdout, sys.stderr, builtins.input = saved


class _Muted(io.StringIO):
    """A stream that only a debugger can talk through."""

    encoding = "utf-8"

    def __init__(self, real: TextIO) -> None:
        super().__init__()
        self._real: TextIO = getattr(real, "_real", real)

    def write(self, text: str) -> int:
        if _is_debugger(sys._getframe(1)):
            self._real.write(text)
            self._real.flush()
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        if any(map(_is_debugger, _stack(sys._getframe(1)))):
            return self._real.readline()
        raise EOFError("input() waits for the keyboard, and nobody is there while the checks run")


@dataclass(eq=False)
class _Watch:
    thread: int
    seconds: float
    deadline: float
    imports: int  # that were under way when it began


_watches: set[_Watch] = set()
_watchdog: threading.Thread | None = None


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
    now, frame = time.monotonic(), sys._current_frames().get(watch.thread)
    if frame is None or frame.f_code.co_filename in (__file__, contextlib.__file__):
        return  # never interrupt the guard's own tidying up
    stack = list(_stack(frame))
    if any(map(_is_debugger, stack)) or sum(map(_is_import, stack)) > watch.imports:
        watch.deadline = now + watch.seconds
    elif now > watch.deadline and watch in _watches:
        watch.deadline = now + _GRACE
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(watch.thread), ctypes.py_object(Timeout))


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_import(frame: FrameType) -> bool:
    """The learner's own files are never imported, so this is a package, and its time is not theirs."""
    return frame.f_code.co_name == "_find_and_load" and "importlib" in frame.f_code.co_filename


def _is_debugger(frame: FrameType) -> bool:
    """Whether a frame is a debugger at work, and not merely the launcher at the bottom of a debugged program."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in _DEBUGGERS and frame.f_code.co_name.lstrip("_") not in ("run", "exec", "main", "<module>")
