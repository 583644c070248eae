"""Swallows output and warnings, and refuses to wait for the keyboard."""

from __future__ import annotations

import builtins
import contextlib
import io
import sys
import warnings
from collections.abc import Iterator
from typing import TextIO

from .frames import is_debugger, stack


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    saved = sys.stdin, sys.stdout, sys.stderr, builtins.input

    def refuse_input(prompt: object = "") -> str:
        return saved[3](prompt) if is_debugger(sys._getframe(1)) else sys.stdin.readline()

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
        if is_debugger(sys._getframe(1)):
            self._real.write(text)
            self._real.flush()
        return len(text)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        if any(map(is_debugger, stack(sys._getframe(1)))):
            return self._real.readline()
        raise EOFError("input() waits for the keyboard, and nobody is there while the checks run")
