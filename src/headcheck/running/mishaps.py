"""Put into words what ended a run early: a crash, a hang, or a fault of our own."""

from __future__ import annotations

import os
import re
import signal
import traceback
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


def place_in(trace: str, files: Files, path: Path) -> Place | None:
    """The innermost line of the learner's in a faulthandler dump."""
    if not files and path.suffix == ".py":  # it crashed while loading
        files = {name: [(1, Place(path.name, 1))] for name in (str(path), str(path.resolve()))}
    known = {_as_dumped(name): starts for name, starts in files.items()}
    for name, line in _FRAME.findall(trace):
        for start, place in reversed(known.get(name, [])):
            if start <= int(line):
                return Place(place.file, int(line) - start + 1, place.cell)
    return None


def _as_dumped(name: str) -> str:
    return name.encode("ascii", "backslashreplace").decode()
