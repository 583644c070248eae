"""What one command costs, with all its children, for suite_speed.py."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

PATIENCE = 900  # seconds for one command
UNSET = ("PYTHONDONTWRITEBYTECODE", "HYPOTHESIS_STORAGE_DIRECTORY", "PYTEST_ADDOPTS")
VERDICT = r"Passes now|Fails now|Still (passes|fails)|PASSED|FAILED|UNCHECKED|error|warning"
WAITING = "Watching for changes"


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float = 0.0


def run(words: list[str], folder: Path, statuses: tuple[int, ...] = (0,)) -> Cost:
    """Memory is that of its largest process. A forked child shares torch's pages with its parent, and counts them."""
    with _python(words, folder) as process:
        began = time.perf_counter()
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
    if process.returncode not in statuses:
        sys.exit(f"{output}\n`python {' '.join(words)}` ended with status {process.returncode}, so it was not timed.")
    resident = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(wall, usage.ru_utime + usage.ru_stime, resident / 1e6)


def watch(path: Path, saved: bytes) -> list[Cost]:
    """From writing `saved` over a watched file to the first verdict, and to the end of the report."""
    with _python(["-m", "headcheck", "check", path.name, "--watch"], path.parent) as process:
        try:
            _read_until(process, WAITING)
            time.sleep(1)  # nobody saves sooner, and the next child gets ready meanwhile
            cpu, began, costs = _cpu_so_far(process), time.perf_counter(), []
            path.write_bytes(saved)
            for pattern in (VERDICT, WAITING):
                _read_until(process, pattern)
                costs.append(Cost(time.perf_counter() - began, _cpu_so_far(process) - cpu))
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate()
    return costs


@contextmanager
def _python(words: list[str], folder: Path) -> Iterator[subprocess.Popen[str]]:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job, --watch would inherit ignoring it
    with tempfile.TemporaryDirectory() as cache:
        environment = {name: value for name, value in os.environ.items() if name not in UNSET}
        environment |= {"XDG_CACHE_HOME": cache} | ({"HOME": cache} if sys.platform == "darwin" else {})
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, **streams) as process:
            watchdog = threading.Timer(PATIENCE, process.kill)
            watchdog.start()
            try:
                yield process
            finally:
                watchdog.cancel()


def _cpu_so_far(process: subprocess.Popen[str]) -> float:
    parent, total = psutil.Process(process.pid), 0.0
    for member in (parent, *parent.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(member.cpu_times()[:4])  # its own, and that of the children that have ended
    return total


def _read_until(process: subprocess.Popen[str], pattern: str) -> None:
    if not any(re.search(pattern, line) for line in process.stdout):
        sys.exit(f"`headcheck check --watch` ended before it printed {pattern}.")
