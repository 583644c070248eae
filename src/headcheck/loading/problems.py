"""What can go wrong in loading."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from headcheck.results import Place


@dataclass(frozen=True)
class Problem:
    """Why an implementation, or one definition in it, could not be loaded. The message ends with the next step."""

    kind: Literal["syntax", "raised", "missing-import", "refused"]
    message: str
    place: Place | None = None
    module: str = ""  # the one that is missing


class Unavailable(Exception):
    """The code needs something that it is not given while it is checked, such as a GPU. It may well be right."""


class Refused(Exception):
    """The input is not something that can be read, or is past a limit."""
