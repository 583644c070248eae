"""Runs a learner's code so that it cannot hang, print, wait for input, or change files or the settings of the process.

settings, quiet, watchdog   the seeds and settings, the terminal, and the time limit
overlay                     the files as the code sees them: the real ones, under its own changes
detours, diversion          send the code's file operations there, and keep the list of them
libraries                   more detours, for tokenisers and data files
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .diversion import Diversion, current_diversion, diverted
from .quiet import quiet
from .settings import SETTINGS, random_state, restored
from .watchdog import Timeout, limited, no_collection

__all__ = [
    "SETTINGS",
    "Diversion",
    "Timeout",
    "current_diversion",
    "diverted",
    "guarded",
    "no_collection",
    "random_state",
]


@contextmanager
def guarded(seconds: float) -> Iterator[list[str]]:
    """Run the body quietly and diverted, for at most `seconds` of processor time.

    On exit the list names each torch setter that was undone.
    """
    undone: list[str] = []
    with restored(undone), quiet(), current_diversion().in_force(), limited(seconds):
        yield undone
