"""Put one implementation's report together from its tests' reports, which may come from several processes."""

from __future__ import annotations

import dataclasses
from typing import Any

from headcheck.faults import FAULTS, SEVERITIES
from headcheck.reports import serial, words
from headcheck.results import CheckResult, Finding, Gap, Report


def result_in(parcel: dict[str, Any]) -> CheckResult:
    return serial.convert(serial.parse(parcel["result"]), CheckResult)


class Gathered:
    def __init__(self, path: str) -> None:
        self.path = path
        self.node_ids: dict[tuple[str, str], str] = {}
        self._results: dict[tuple[str, str], CheckResult] = {}
        self._latest: dict[str, str] = {}  # each process's last report, as JSON

    def add(self, node_id: str, parcel: dict[str, Any]) -> None:
        result = result_in(parcel)
        self._results[result.component, result.id] = result
        self.node_ids[result.component, result.id] = node_id
        if parcel["report"]:
            self._latest[parcel["process"]] = parcel["report"]

    def report(self) -> Report:
        views = [serial.from_data(serial.parse(text)) for text in self._latest.values()]
        results = {(c.component, c.id): c for view in views for c in view.checks if c.reason != words.NOT_RUN}
        results.update(self._results)
        return dataclasses.replace(
            views[0],
            path=self.path,
            checks=[results.get((check.component, check.id), check) for check in views[0].checks],
            findings=views[0].findings if len(views) == 1 else _merged(views),
            sources={key: text for view in views for key, text in view.sources.items()},
            not_checked=_in_every(views),
        )


def _in_every(views: list[Report]) -> list[Gap] | None:
    """The code that none of the processes ran."""
    lists = [view.not_checked for view in views if view.not_checked is not None]
    common: list[Gap] = []
    for gap in (gap for gaps in lists for gap in gaps):
        if gap not in common and all(any(other.holds(gap) for other in gaps) for gaps in lists):
            common.append(gap)
    return sorted(common, key=lambda gap: (gap.place.file, gap.place.cell or 0, gap.place.line)) if lists else None


def _merged(views: list[Report]) -> list[Finding]:
    """Each cause once, though several processes may have met it, in the order in which to fix them."""
    causes: dict[object, Finding] = {}
    for finding in (finding for view in views for finding in view.findings):
        first = causes.setdefault((finding.fault, finding.component, finding.place), finding)
        shown = (finding.component, finding.check)
        others = [key for key in (shown, *finding.explains) if key != (first.component, first.check)]
        first.explains = list(dict.fromkeys([*first.explains, *others]))
    severities = list(SEVERITIES)
    components = {component.name: index for index, component in enumerate(views[0].components)}
    faults: dict[str | None, int] = {fault: index for index, fault in enumerate(FAULTS)}
    return sorted(
        causes.values(),
        key=lambda f: (severities.index(f.severity), components.get(f.component, -1), faults.get(f.fault, len(faults))),
    )
