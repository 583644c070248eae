"""Reports as JSON, and back without loss. Reading validates, because the writer may have run a student's code."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import msgspec

from headcheck.results import Report

SCHEMA = 1

_PLACED = ("components", "findings", "ignored", "not_run", "not_checked")  # their entries' places are written flat
_NOWHERE = {"file": None, "line": None, "cell": None}

Data = dict[str, Any]


def dumps(reports: Iterable[Report]) -> str:
    return json.dumps({"schema": SCHEMA, "implementations": [to_data(report) for report in reports]}, indent=1) + "\n"


def loads(text: str | bytes) -> list[Report]:
    """The reports in what `dumps` wrote. Raises ValueError on anything else."""
    document = parse(text)
    if document.get("schema") != SCHEMA:
        raise ValueError(f"expected a headcheck report of schema {SCHEMA}")
    return [from_data(entry) for entry in convert(document.get("implementations"), list)]


def to_data(report: Report) -> Data:
    data = msgspec.to_builtins(asdict(report))
    for name in _PLACED:
        for entry in data[name] or []:
            entry.update(entry.pop("place") or _NOWHERE)
    return {"path": report.path, "status": report.status, "passed": report.passed, "total": report.total, **data}


def from_data(data: object) -> Report:
    """Raises ValueError if `data` is no report. The status and the counts are worked out afresh, not believed."""
    fields = dict(convert(data, dict))
    for name in _PLACED:
        if fields.get(name) is not None:
            fields[name] = [_with_place(entry) for entry in convert(fields[name], list[dict])]
    return convert(fields, Report)


def parse(text: str | bytes) -> Data:
    """A JSON object, with NaN and the infinities read as None. Raises ValueError on anything else."""
    try:
        return convert(json.loads(text, parse_constant=lambda _: None), dict)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def convert(data: object, shape: Any) -> Any:
    """Plain values as the type `shape`. Raises ValueError, naming the field, if they do not fit it."""
    try:
        return msgspec.convert(data, shape)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None


def _with_place(entry: Data) -> Data:
    place = {key: entry.get(key) for key in _NOWHERE}
    return {**entry, "place": None if place["file"] is None else place}
