"""Turn invariants into tests, and run them."""

from __future__ import annotations

import dataclasses
import json
import os
import posixpath
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from headcheck.plugin.options import Settings
from headcheck.reports import serial, terminal, words
from headcheck.results import CheckResult, Finding, Report
from headcheck.running import mishaps

if TYPE_CHECKING:
    from headcheck.checking import Check, Examination
    from headcheck.suite import Invariant


class Implementation:
    """One path under examination in this process. Should headcheck itself raise, the check comes out unchecked."""

    def __init__(self, path: str, settings: Settings) -> None:
        import torch

        from headcheck.checking import Examination

        torch.set_num_threads(1)  # as in `check`: on a busy machine, more make tiny tensors slow enough to time out
        self.path, self.label = path, settings.label(path)
        self._sent: str | None = None
        self._trouble = ""
        self._debugged: list[Finding] = []
        self._examination: Examination | None = None
        options = settings.options(path)
        self._assignment = settings.assignment
        self._ready_made = None
        if self._assignment and self._assignment.hand_written:
            from headcheck.grading.containment.ready_made import ReadyMade

            self._ready_made = ReadyMade(path)
        try:
            with self._ready_made or nullcontext():
                self._examination = Examination(path, options)
        except Exception as error:
            self._trouble = mishaps.describe(error)

    @property
    def checks(self) -> list[Check]:
        """All but the first, which says whether the file loads."""
        return self._examination.checks[1:] if self._examination else []

    def run(self, check: Check | None) -> tuple[CheckResult, list[Finding]]:
        """Run a check, or with None the first."""
        if self._examination is None:
            return mishaps.unexamined(self.path, self._trouble).checks[0], []
        check = check or self._examination.checks[0]
        try:
            with self._ready_made or nullcontext():
                one = Report(self.path, [], [self._examination.run(check)], self._examination.findings_for(check))
        except Exception as error:
            return CheckResult(check.id, check.component, "unchecked", reason=mishaps.describe(error)), []
        told = self._assignment.cut(one) if self._assignment else one
        return told.checks[0], told.findings

    def new_to_debug(self, findings: list[Finding]) -> Finding | None:
        """One cause fails many checks, and the debugger stops for it once."""
        return next((finding for finding in findings if finding not in self._debugged), None)

    def debug(self, finding: Finding) -> bool:
        """False if the user quit."""
        from headcheck.checking.debugging import debug

        self._debugged.append(finding)
        return self._examination is None or debug(self._examination, finding)

    def news(self) -> str | None:
        """The report so far as JSON, unless it has the same findings, components and gaps as when last asked."""
        report = self._report()
        state = repr((report.findings, report.components, report.not_checked))
        if state == self._sent:
            return None
        self._sent = state
        return json.dumps(serial.to_data(report))

    def _report(self) -> Report:
        if self._examination is None:
            return mishaps.unexamined(self.path, self._trouble)
        self.run(None)  # whichever tests were selected, a file that does not load is reported
        report = self._examination.report()
        return self._ready_made.annotate(report) if self._ready_made else report


class CheckFailed(Exception):
    """Carries the text that a learner reads in place of a traceback."""


class CheckItem(pytest.Item):
    """One check of one component of one implementation."""

    def __init__(self, *, implementation: Implementation, check: Check | None, rank: tuple[int, int], **rest: Any):
        super().__init__(**rest)
        self.implementation, self.check, self.rank = implementation, check, rank
        self.parcel: dict[str, Any] | None = None
        self.findings: list[Finding] = []

    def runtest(self) -> None:
        result, self.findings = self.implementation.run(self.check)
        self.parcel = {
            "path": self.implementation.path,
            "process": os.environ.get("PYTEST_XDIST_WORKER", ""),
            "result": json.dumps(dataclasses.asdict(result)),
            "report": self.implementation.news(),
        }
        reason = words.clean(result.reason)
        if result.outcome == "failed":
            style = terminal.Style(width=79)
            raise CheckFailed("\n\n".join(terminal.describe(one, style=style) for one in self.findings) or reason)
        if result.outcome == "unchecked":
            raise CheckFailed(f"unchecked: {reason}")
        if result.outcome != "passed":
            pytest.skip(f"blocked: {reason}" if result.outcome == "blocked" else reason)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        return str(excinfo.value) if isinstance(excinfo.value, CheckFailed) else mishaps.describe(excinfo.value)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class Collector:
    """The hooks of the process that collects and runs."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def implementations(self) -> list[Implementation]:
        return [Implementation(path, self.settings) for path in self.settings.paths]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str, obj: object) -> list[CheckItem] | None:
        if not name.startswith("test_") or not self.settings.in_properties(collector.path):
            return None
        from headcheck.suite import Invariant

        return list(self._items(collector, obj)) if isinstance(obj, Invariant) else None

    def _items(self, module: pytest.Collector, invariant: Invariant) -> Iterator[CheckItem]:
        from headcheck.suite import catalogue

        first = catalogue()[0]  # the check that a file loads has no invariant, so it is listed beside this one
        opens = (invariant.name, invariant.kinds) == (first.name, first.kinds)
        for order, implementation in enumerate(self.implementations):
            wanted: list[tuple[int, Check | None]] = [(0, None)] if opens else []
            wanted += [
                (position, check)
                for position, check in enumerate(implementation.checks, 1)
                if check.invariant and check.invariant.name == invariant.name and check.kind in invariant.kinds
            ]
            for position, check in wanted:
                yield self._item(module, invariant, implementation, check, (order, position))

    def _item(
        self, module: Any, invariant: Invariant, of: Implementation, check: Check | None, rank: tuple[int, int]
    ) -> CheckItem:
        label = words.clean(of.label)
        name = f"{invariant.name}[{label}-{check.component}]" if check else f"test_loads[{label}]"
        file = posixpath.join(posixpath.dirname(module.nodeid), Path(invariant.function.__code__.co_filename).name)
        # Left to itself, pytest 9.2 takes the brackets for a part of the name, and --lf then knows no test again.
        node_id = f"{module.nodeid if check else file}::{name}"
        item = CheckItem.from_parent(module, name=name, nodeid=node_id, implementation=of, check=check, rank=rank)
        for mark in (check.kind, *invariant.marks) if check else ("file",):
            item.add_marker(mark)
        return item

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        """One implementation at a time, small parts first. Other tests keep their order.

        A file that does not load, or holds nothing, is never deselected, or -k and --lf could make it look fine.
        """
        items.sort(key=lambda item: item.rank if isinstance(item, CheckItem) else (-1, 0))
        module = next((item.parent for item in items if isinstance(item, CheckItem)), None)
        yield
        if module is not None:
            from headcheck.suite import catalogue

            kept = [item.implementation for item in items if isinstance(item, CheckItem) and item.check is None]
            items[:0] = [
                self._item(module, catalogue()[0], implementation, None, (order, 0))
                for order, implementation in enumerate(self.implementations)
                if implementation not in kept and implementation.run(None)[0].outcome != "passed"
            ]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, CheckItem) and report.when == "call":
            report.headcheck = item.parcel  # type: ignore[attr-defined]
        return report
