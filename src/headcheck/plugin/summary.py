"""What the learner reads: one report for each implementation, in place of pytest's list of failures."""

from __future__ import annotations

from collections.abc import Generator
from functools import cached_property, partial
from typing import Any

import pytest

from headcheck.plugin.gathering import Gathered, result_in
from headcheck.plugin.options import Settings
from headcheck.reports import files, terminal, words
from headcheck.results import Finding, Report
from headcheck.running.child import import_engine

ONLY_THE_REFERENCE = "None of your code was checked, only reference/. Put yours in implementations/."

_SHOWN_AS = {  # pytest's category, letter and word, for the outcomes that it does not have
    "blocked": ("blocked", "b", ("BLOCKED", {"yellow": True})),
    "unchecked": ("unchecked", "U", ("UNCHECKED", {"yellow": True})),
}


def _parcel(report: object) -> dict[str, Any] | None:
    return getattr(report, "headcheck", None)


class Summary:
    """The hooks of the process that prints."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.config = settings, settings.config
        self.gathered: dict[str, Gathered] = {}

    @cached_property
    def reports(self) -> list[Report]:
        """Only for use once the tests have run."""
        reports = [self.gathered[path].report() for path in self.settings.paths if path in self.gathered]
        assignment = self.settings.assignment
        return [assignment.mark(report) for report in reports] if assignment else reports

    @property
    def _terminal(self) -> Any:
        return self.config.pluginmanager.get_plugin("terminalreporter")

    @property
    def _style(self) -> terminal.Style:
        writer = self.config.get_terminal_writer()
        return terminal.Style(width=min(writer.fullwidth - 1, 120), colour=writer.hasmarkup)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        if not self.settings.only_properties:
            return
        import_engine()
        self.settings.validate()
        if self._terminal and self.config.get_verbosity() <= 0:
            self.config.option.no_header = True
            self._terminal.showfspath = False  # tests run by implementation, so their files take turns

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if parcel := _parcel(report):
            self.gathered.setdefault(parcel["path"], Gathered(parcel["path"])).add(report.nodeid, parcel)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> object:
        parcel = _parcel(report)
        return _SHOWN_AS.get(result_in(parcel).outcome) if parcel else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None, None, None]:
        """Keep our failures out of pytest's own sections, where one cause would be printed many times."""
        stats = terminalreporter.stats
        failures = stats.get("failed", [])
        stats["failed"] = [report for report in failures if not _parcel(report)]
        try:
            yield
        finally:
            stats["failed"] = failures
        if not failures:
            del stats["failed"]
        for report in self.reports if self.gathered else []:
            rerun, verbose = partial(self._rerun, report.path), self.config.get_verbosity() > 0
            self._say("\n" + terminal.body(report, verbose=verbose, rerun=rerun, style=self._style))
        if self.gathered:
            self._say("")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        yield
        if not self.gathered:
            return
        if session.exitstatus == pytest.ExitCode.OK and not self._all_passed():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        try:
            files.write(self.reports, self.settings.json_file, self.settings.html_file)
        except OSError as error:
            self._say(f"{error.filename} cannot be written: {error.strerror}. Name another file.")
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        if self._terminal:
            self._close(session)

    def _close(self, session: pytest.Session) -> None:
        if self.settings.html_file and self.settings.html_file.exists():
            self._say(f"Open the page in a browser: {self.settings.html_file}")
        for report in self.reports:
            self._say(terminal.closing(report, self._style))
            if self.settings.assignment:
                self._say(f"  {self.settings.assignment.score_line(report)}")
        if self.settings.assignment and session.testsfailed and self._all_passed():
            self._say("The tests that failed are outside the assignment.\nTo read about them, leave out --assignment.")
        for path in self.settings.paths:
            if path not in self.gathered:
                self._say(words.clean(f"NOT RUN {path}: none of its checks was reached or selected"))
        if not self.settings.theirs:
            self._say(ONLY_THE_REFERENCE)

    def _all_passed(self) -> bool:
        blocked = any(check.outcome == "blocked" for report in self.reports for check in report.checks)
        return not blocked and all(words.verdict(report) in ("passed", "partial") for report in self.reports)

    def _rerun(self, path: str, finding: Finding) -> list[str]:
        return self.settings.rerun(path, self.gathered[path].node_ids.get((finding.component, finding.check)))

    def _say(self, text: str) -> None:
        """A line at a time, because pytest escapes the whole of a text that the console cannot encode."""
        for line in text.split("\n") if self._terminal else []:
            self._terminal.write_line(line)
