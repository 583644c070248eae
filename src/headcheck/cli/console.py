"""What the terminal that we print to can do."""

from __future__ import annotations

import os
import shutil
import sys

from headcheck.reports import words
from headcheck.reports.terminal import Style


def style() -> Style:
    understands_colour = os.name != "nt" or "WT_SESSION" in os.environ or "TERM_PROGRAM" in os.environ
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Style(width=min(shutil.get_terminal_size((101, 24)).columns - 1, 120), colour=understands_colour and wanted)


def status(text: str = "") -> None:
    """Show a line that the next call replaces; with no text, wipe it. Silent unless someone is watching."""
    if sys.stderr.isatty():
        width = style().width
        line = words.clean(text).replace("\n", " ")[:width]
        print(f"\r{line:<{width}}\r", end="", file=sys.stderr, flush=True)
