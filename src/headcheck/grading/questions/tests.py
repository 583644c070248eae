"""Runs the instructor's own pytest or Hypothesis tests on a student's code."""

from __future__ import annotations

import os
import random
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import hypothesis
import numpy as np
import pytest
import torch

from headcheck.guard import Timeout, current_diversion, guarded

_OPTIONS = ("-q", "-s", "--tb=no", "--noconftest", "--import-mode=importlib", "--assert=plain")
_WITHOUT = ("cacheprovider", "faulthandler", "logging", "unraisableexception", "threadexception")


@dataclass
class Tally:
    """A plugin for pytest."""

    seconds: float
    failures: dict[str, str] = field(default_factory=dict)  # by test
    count: int = 0
    timeout: Timeout | None = None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.failures[Path(report.nodeid).name] = str(report.longrepr).strip().splitlines()[-1].lstrip("E ")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Iterator[None]:
        with guarded(self.seconds):
            torch.default_generator.manual_seed(0)
            np.random.seed(0)
            random.seed(0)
            return (yield)

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception) or item.get_closest_marker("xfail"):
            return
        self.count += call.when == "call" or (call.when == "setup" and error is not None)
        if isinstance(error, Timeout):
            self.timeout, item.session.shouldstop = error, "out of time"
        if error is not None:
            self.failures[item.name] = f"{type(error).__name__}: {error}".strip().splitlines()[0].rstrip(": ")[:200]


def run(selector: str, text: bytes, modules: Mapping[str, Mapping[str, Any]], seconds: float) -> Tally:
    """`selector` is "tests.py" or "tests.py::name". `modules` are what the tests can import, by name."""
    file, separator, rest = selector.partition("::")
    tally = Tally(seconds)
    with current_diversion().stepping(aside=True), tempfile.TemporaryDirectory() as folder, _importable(modules):
        path = Path(folder, f"test_{Path(file).stem}.py")
        path.write_bytes(text)
        Path(folder, "pytest.ini").write_text("[pytest]\n")
        arguments = [f"{path}{separator}{rest}", f"--rootdir={folder}", f"--confcutdir={folder}", *_OPTIONS]
        arguments += ["-c", str(Path(folder, "pytest.ini")), *(f"-pno:{name}" for name in _WITHOUT)]
        with _repeatable(), guarded(float("inf")):
            pytest.main(arguments, plugins=[tally, _Diverting()])
        sys.modules.pop(path.stem, None)
    return tally


class _Diverting:
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Iterator[None]:
        """pytest works on real files, and the tests and the student's code do not."""
        with current_diversion().stepping(aside=False):
            return (yield)


@contextmanager
def _importable(modules: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    before = {name: sys.modules.get(name) for name in modules}
    for name, scope in modules.items():
        sys.modules[name] = ModuleType(name)
        vars(sys.modules[name]).update({key: value for key, value in scope.items() if not key.startswith("__")})
    try:
        yield
    finally:
        for name, module in before.items():
            sys.modules.pop(name, None)
            sys.modules.update({name: module} if module else {})


@contextmanager
def _repeatable() -> Iterator[None]:
    """Every student gets the same examples, and no plugin or setting of this machine has a say."""
    settings = hypothesis.settings
    before = settings.get_current_profile_name()
    quiet = {"deadline": None, "database": None, "suppress_health_check": list(hypothesis.HealthCheck)}
    settings.register_profile("headcheck-grading", derandomize=True, **quiet)  # type: ignore[arg-type]
    settings.load_profile("headcheck-grading")
    try:
        with mock.patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", PYTEST_PLUGINS=""):
            yield
    finally:
        settings.load_profile(before)
