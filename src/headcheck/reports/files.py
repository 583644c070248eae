"""Write the JSON and HTML files that a run was asked for."""

from __future__ import annotations

from pathlib import Path

from headcheck.reports import serial
from headcheck.results import Report

_CODE = (".py", ".ipynb")


def objection(target: Path) -> str | None:
    """Why a report should not be written there. Ask before the run, so that its results are not lost."""
    if target.suffix in _CODE:
        return (
            f"{target} looks like your code, and a report would overwrite it. Name another file, such as report.html."
        )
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
