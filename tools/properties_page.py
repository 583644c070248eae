"""Writes the catalogue of invariants as a page of the manual: `python tools/properties_page.py`."""

from __future__ import annotations

import inspect
import runpy
from pathlib import Path

from headcheck.faults import FAULTS
from headcheck.folders import PROPERTIES
from headcheck.suite import EVERY_KIND, Invariant, check_ids
from headcheck.suite.training import TRAINING_KINDS

PAGE = Path(__file__).parents[1] / "docs" / "properties.md"
INTRODUCTION = """\
# Properties

<!-- Generated from properties/ by: python tools/properties_page.py -->

These are the invariants that headcheck checks. A check's id is a kind of component and a name from this page, as in
`multi_head.matches_sdpa`. A check that is not true of the design found, such as causality of an encoder, is skipped.
Every check needs `runs`, and is blocked when a check that it needs has failed.
[proof.md](proof.md) shows what they catch."""


def page() -> str:
    counts = [f"| `{kind}` | {len(check_ids(kind))} |" for kind in (*EVERY_KIND, *TRAINING_KINDS)]
    parts = [INTRODUCTION, "\n".join(["| kind | default checks |", "|---|---|", *counts])]
    for path in sorted(PROPERTIES.glob("test_*.py")):
        names = runpy.run_path(str(path))
        rows = [_row(item) for item in names.values() if isinstance(item, Invariant)]
        table = "\n".join(["| name | rule, and why | kinds |", "|---|---|---|", *rows])
        parts += [f"## [{path.name}](../properties/{path.name})", inspect.cleandoc(names["__doc__"]), table]
    return "\n\n".join(parts) + "\n"


def _row(item: Invariant) -> str:
    why = " ".join((inspect.getdoc(item.function) or "").partition("\n")[2].split())
    words = [f"**{item.rule}**", why]
    if item.needs:
        words.append(f"Needs {', '.join(f'`{name}`' for name in item.needs)}.")
    if item.fault:
        words.append(f"Confirms the {FAULTS[item.fault].severity} [{item.fault}](faults.md#{item.fault}).")
    words += [f"Marked `{mark}`: not a default check." for mark in item.marks]
    kinds = "all of a model" if set(item.kinds) == set(EVERY_KIND) else ", ".join(item.kinds)
    rule = " ".join(filter(None, words)).replace("|", r"\|")
    return f"| `{item.short}` | {rule} | {kinds} |"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
