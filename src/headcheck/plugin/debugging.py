"""`pytest --pdb`: a failed check stops on the learner's line, and not where the plugin raised."""

from __future__ import annotations

from typing import Any

import pytest

from headcheck.plugin.collecting import CheckItem

_PYTESTS_OWN = "pdbinvoke"


class Debugging:
    """It takes the place of pytest's own plugin, and hands every other test on to that."""

    def __init__(self) -> None:
        self._usual: Any = None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        plugins = session.config.pluginmanager
        self._usual = plugins.has_plugin(_PYTESTS_OWN) and plugins.unregister(name=_PYTESTS_OWN)

    def pytest_exception_interact(self, node: pytest.Item, call: pytest.CallInfo[Any], report: Any) -> None:
        if not self._usual:
            return
        if not isinstance(node, CheckItem):
            self._usual.pytest_exception_interact(node, call, report)
        elif finding := node.implementation.new_to_debug(node.findings):
            if capture := node.config.pluginmanager.get_plugin("capturemanager"):
                capture.suspend_global_capture(in_=True)
            print(f"\n{report.longrepr}\n")
            if not node.implementation.debug(finding):
                pytest.exit("Quitting debugger")
