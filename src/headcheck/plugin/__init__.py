"""The pytest plugin: it makes each invariant in properties/ one test for each component that it applies to.

options.py reads the command line, collecting.py makes and runs the tests, and summary.py prints the result. The last
two meet only through test reports, so they can be in different processes, as they are under xdist.
"""

from __future__ import annotations

import pytest

from headcheck.plugin.collecting import Collector
from headcheck.plugin.debugging import Debugging
from headcheck.plugin.options import Settings, add_options
from headcheck.plugin.summary import Summary
from headcheck.reports.words import KINDS


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    for kind, name in {**KINDS, "additive": "additive attention", "file": "the file as a whole"}.items():
        config.addinivalue_line("markers", f"{kind}: checks of {name}")
    config.addinivalue_line("markers", "training: slower checks that train the model; run only when asked for")
    settings = Settings(config)
    if not any("::" in argument for argument in config.args):  # a test that is named is run alone
        config.args = [*config.args, *(str(file) for file in settings.laws if file.is_file())]
    config.pluginmanager.register(Collector(settings), "headcheck-collector")
    config.pluginmanager.register(Debugging(), "headcheck-debugging")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Summary(settings), "headcheck-summary")
