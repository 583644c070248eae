"""Writes the catalogue as a page of the manual: `python -m headcheck.faults.manual docs/faults.md`."""

from __future__ import annotations

import argparse
from itertools import groupby
from pathlib import Path

from headcheck.faults import FAULTS, SEVERITIES, Fault

INTRODUCTION = """\
# Faults

<!-- Generated from src/headcheck/faults/ by: python -m headcheck.faults.manual docs/faults.md -->

These are the mistakes that headcheck can name, in the order in which to fix them. It names one only after confirming
it; any other failure is reported with its numbers and no name. `headcheck explain FAULT_ID` prints one entry.
The ids also appear in `--json`, and never change."""


def page() -> str:
    """The whole catalogue, in Markdown."""
    groups = {title: list(faults) for title, faults in groupby(FAULTS.values(), lambda fault: fault.group)}
    legend = [f"| {severity} | It {meaning}. |" for severity, meaning in SEVERITIES.items()]
    index = [f"| {title} | {', '.join(f'[{f.id}](#{f.id})' for f in faults)} |" for title, faults in groups.items()]
    parts = [INTRODUCTION, _table("| severity | meaning |", legend), _table("| group | ids |", index)]
    for title, faults in groups.items():
        parts += [f"## {title}", *map(_entry, faults)]
    return "\n\n".join(parts) + "\n"


def _table(header: str, rows: list[str]) -> str:
    return "\n".join([header, "|---|---|", *rows])


def _entry(fault: Fault) -> str:
    return (
        f"### {fault.id}\n\n"
        f"**{fault.severity.capitalize()}.** {fault.headline}\n\n"
        f"- **Why it matters:** {fault.why}\n"
        f"- **How to fix it:** {fault.fix}\n"
        f"- **Named when** {fault.confirmed}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.parse_args().file.write_text(page(), encoding="utf-8", newline="\n")
