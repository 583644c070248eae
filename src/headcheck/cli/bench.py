"""`headcheck bench`: run benchmarks/ through pytest, with none of the user's pytest settings, and report."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING
from unittest.mock import patch

import pytest

from headcheck import folders
from headcheck.bench.settings import OPTIONS, Settings
from headcheck.cli import UsageError, console
from headcheck.running import SetupError

if TYPE_CHECKING:
    from headcheck.bench.session import Session

ISOLATED = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
PLUGINS = ("pytest_benchmark.plugin", "no:terminal", "no:cacheprovider", "no:faulthandler")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="a .py file, a notebook or a folder (default: implementations/)")
    add("--out", type=Path, required=True, metavar="DIR", help="where to write the JSON, the plots and the page")
    add("--device", default="cpu", help="cpu, cuda or mps (default: cpu)")
    for name, details in OPTIONS.items():
        add(f"--{name}", **details)


def run(args: argparse.Namespace) -> int:
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # the profiler remarks on tensors that are older than it
    settings = Settings.read(args.paths, args.out, vars(args).__getitem__, Path())
    try:
        settings.validate()
    except SetupError as error:
        raise UsageError(str(error)) from None
    from headcheck.bench.session import Session

    session = Session(settings)
    print("Checking the code before timing it ...", file=sys.stderr, flush=True)
    status = _pytest(session, Progress(len(session.trials)))
    console.status()
    print(session.output)
    if not settings.paths:
        print("None of your code was timed, only the reference. To add yours, name its file.")
    if status == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    outcomes = {absence.outcome for absence in session.absences}
    return 2 if session.unwritten else 1 if "wrong" in outcomes else 3 if status != pytest.ExitCode.OK else 0


def _pytest(session: Session, progress: Progress) -> int:
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, ISOLATED):
        empty = Path(scratch, "pytest.ini")
        empty.touch()
        words = [*map(str, sorted(folders.BENCHMARKS.glob("test_*.py"))), "-c", str(empty), "--noconftest", "-s"]
        words += [f"--rootdir={folders.BENCHMARKS.parent}", f"--confcutdir={folders.BENCHMARKS}"]
        words += ["--import-mode=importlib", "--assert=plain", f"--benchmark-storage=file://{scratch}"]
        return pytest.main([*words, *(f"-p{name}" for name in PLUGINS)], plugins=[session, progress])


class Progress:
    """A line that is rewritten on a terminal; elsewhere, a line for each tenth of the trials."""

    def __init__(self, total: int) -> None:
        self.total, self.started = total, 0

    def pytest_runtest_setup(self, item: pytest.Function) -> None:
        if not hasattr(item, "callspec"):
            return
        self.started += 1
        line = f"[{self.started}/{self.total}] {item.callspec.params['trial']}"
        console.status(line)
        if not sys.stderr.isatty() and self.started % (self.total // 10 + 1) == 1:
            print(line, file=sys.stderr, flush=True)
