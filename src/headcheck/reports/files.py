"""Write the JSON and HTML files that a run was asked for."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from headcheck.reports import serial
from headcheck.results import Report

_CODE = (".py", ".pyi", ".pyw", ".ipynb")
_REPORTS = (".json", ".html", ".htm")
_OUR_OPENING = re.compile(rb'\s*(\{\s*"schema"|<!doctype html>.*headcheck)', re.IGNORECASE | re.DOTALL)


def loss(target: Path, suffixes: Container[str] = _REPORTS) -> str | None:
    """Why writing there would destroy the user's work. `suffixes` are those of the output, which may be replaced."""
    real = Path(os.path.realpath(target))
    spelled, suffix = (Path(path.name.rstrip(". ")).suffix.lower() for path in (target, real))  # as Windows reads it
    if spelled in _CODE or suffix in _CODE:
        return f"{target} looks like your code, and the output would overwrite it. Name another file."
    if not real.is_file() or not real.stat().st_size:
        return None
    if real.stat().st_nlink > 1:
        return f"{target} is a second name for another file, which would be overwritten. Name another file."
    with suppress(OSError), real.open("rb") as old:
        if suffix in suffixes or _OUR_OPENING.match(old.read(2000)):
            return None
    return f"{target} holds something that headcheck did not write, and was left as it is. Name another file."


def objection(target: Path) -> str | None:
    """Why a report should not be written there. Ask before the run, so that its results are not lost."""
    if lost := loss(target):
        return lost
    if target.is_dir():
        return f"{target} is a folder. Name a file to write the report to."
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        return f"The folder for {target} cannot be made: {error.strerror}. Name another place."
    return None


def write(reports: list[Report], json_file: Path | None, html_file: Path | None) -> None:
    if json_file:
        json_file.write_text(serial.dumps(reports), encoding="utf-8")
    if html_file:
        from headcheck.reports import html

        html_file.write_text(html.page(reports), encoding="utf-8")
