"""Loaded by a kit's pytest.ini: a plain `pytest` then runs the installed properties on implementations/."""

import pytest

from headcheck.folders import PROPERTIES

pytest_plugins = ["headcheck.plugin"]


def pytest_configure(config: pytest.Config) -> None:
    if config.args_source != config.ArgsSource.ARGS:
        config.args[:] = [str(PROPERTIES)]
