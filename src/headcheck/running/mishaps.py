"""Put into words what ended a run early: a crash, a hang, or a fault of our own."""

from __future__ import annotations

import os
import re
import signal
import traceback
from collections.abc import Iterator
from pathlib import Path

from headcheck.results import CheckResult, Place, Report

LOADS = "file.loads"

Files = dict[str, list[tuple[int, Place]]]  # by co_filename: where the file, or each of its cells, starts

_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in ', re.MULTILINE)  # as faulthandler writes one


def describe(error: BaseException) -> str:
    """An exception from headcheck itself, for a learner to read. HEADCHECK_DEBUG=1 adds the traceback."""
    text = (
        f"headcheck itself went wrong here ({type(error).__name__}: {error}). That says nothing about your code. "
        "Please report it, with your file."
    )
    return text + "\n" + "".join(traceback.format_exception(error)) if os.environ.get("HEADCHECK_DEBUG") else text


def unexamined(path: str, reason: str) -> Report:
    """The report on an implementation of which nothing is known."""
    return Report(path, checks=[CheckResult(LOADS, "", "unchecked", "The file loads.", reason)])


def crash_message(code: int | None) -> str:
    if code is None:
        return "This code broke the connection to the process that was checking it. Remove any code that closes files."
    if code >= 0:
        return (
            f"Python stopped dead, with exit status {code}, while running this code. "
            "Look for os._exit, or for a call into compiled code."
        )
    cause = signal.strsignal(-code) or f"signal {-code}"
    return (
        f"Python crashed ({cause}) while running this code. "
        "Look for a huge tensor, endless recursion, or a call into compiled code."
    )


def hang_message(seconds: float) -> str:
    return f"This code was still running after {seconds:g} seconds and was stopped. Look for a loop that never ends."


def slow_message(seconds: float, place: Place | None) -> str:
    return (
        f"It is too slow to check: it was stopped{f' at {place}' if place else ''} after {seconds:g} seconds of "
        "processor time. Take its sizes as arguments, so that headcheck can build it small."
    )


def places_in(trace: str, files: Files, path: Path) -> Iterator[Place]:
    """The learner's lines in a faulthandler dump, innermost first."""
    if not files and path.suffix == ".py":  # it crashed while loading
        files = {name: [(1, Place(path.name, 1))] for name in (str(path), str(path.resolve()))}
    known = {_as_dumped(name): starts for name, starts in files.items()}
    for name, line in _FRAME.findall(trace):
        for start, place in reversed(known.get(name, [])):
            if start <= int(line):
                yield Place(place.file, int(line) - start + 1, place.cell)
                break


def _as_dumped(name: str) -> str:
    return name.encode("ascii", "backslashreplace").decode()
