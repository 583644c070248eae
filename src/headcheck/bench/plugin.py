"""The options of `pytest benchmarks`. --impl and --device come from headcheck's main plugin."""

from __future__ import annotations

import os
from pathlib import Path

import pytest

from headcheck.bench.settings import OPTIONS, Settings
from headcheck.running import SetupError

UNDER_XDIST = (
    "Nothing can be timed under xdist: its workers compete for the same cores and memory, so pytest-benchmark "
    "switches itself off. Run `pytest benchmarks` without -n."
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("headcheck").addoption
    for name, details in OPTIONS.items():
        add(f"--{name}", **details)
    add("--out", type=Path, default=Path(".benchmarks/latest"), metavar="DIR", help="for the JSON, plots and page")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("numprocesses", None) or hasattr(config, "workerinput"):
        raise pytest.UsageError(UNDER_XDIST)
    if config.getoption("help"):
        return
    from headcheck.bench.session import Session

    paths = [os.path.expanduser(path) for path in config.getoption("impl")]
    settings = Settings.read(paths, config.getoption("out"), config.getoption, config.rootpath)
    try:
        settings.validate()
    except SetupError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(Session(settings), "headcheck-bench")
