"""What a user can ask of a benchmark run. `headcheck bench` and `pytest benchmarks` take the same options."""

from __future__ import annotations

import argparse
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from headcheck.reports import files
from headcheck.running import SetupError
from headcheck.running.request import path_objection

LONGEST = 2**20
_OUTPUTS = (".json", ".html", ".png")


def _lengths(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and 2 <= int(part) <= LONGEST for part in parts):
        raise argparse.ArgumentTypeError(f"expected lengths from 2 to {LONGEST}, such as 128,512, not {text!r}")
    return tuple(sorted(set(map(int, parts))))


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1024, not {text!r}")
    return int(text)


def _gigabytes(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number of gigabytes, such as 4 or 0.5, not {text!r}")
    return float(text)


OPTIONS: dict[str, dict[str, Any]] = {
    "quick": {"action": "store_true", "help": "fewer and shorter sizes: under a minute"},
    "compile": {"action": "store_true", "help": "add torch.compile, which needs a C++ compiler and some minutes"},
    "lengths": {"type": _lengths, "metavar": "N,N", "help": "the lengths to sweep (default: 128 to 4096 on a CPU)"},
    "heads": {"type": _count, "default": 12, "metavar": "N", "help": "the heads to start from (default: 12)"},
    "head-size": {"type": _count, "default": 64, "metavar": "N", "help": "the head size to start from (default: 64)"},
    "threads": {"type": _count, "metavar": "N", "help": "CPU threads for PyTorch (default: its own choice)"},
    "memory": {
        "type": _gigabytes,
        "metavar": "GB",
        "help": "skip sizes that need more (default: half of what is free)",
    },
}


@dataclass(frozen=True)
class Settings:
    paths: tuple[str, ...]
    out: Path
    device: str = "cpu"
    quick: bool = False
    compile: bool = False
    lengths: tuple[int, ...] | None = None
    heads: int = 12
    head_size: int = 64
    threads: int | None = None
    memory: float | None = None

    @classmethod
    def read(cls, paths: list[str], out: Path, option: Callable[[str], Any], home: Path) -> Settings:
        """With no paths, the entries of implementations/ in `home`."""
        from headcheck.loading import implementations_in

        folder = home / "implementations"
        paths = paths or ([os.path.relpath(path) for path in implementations_in(folder)] if folder.is_dir() else [])
        return cls(tuple(dict.fromkeys(paths)), out, **{field.name: option(field.name) for field in fields(cls)[2:]})

    @property
    def slowest_call(self) -> float:
        """Seconds. A size at which one call would take longer is skipped."""
        return 1.5 if self.quick else 10.0

    @property
    def timing_seconds(self) -> float:
        """How long to keep repeating a call."""
        return 0.1 if self.quick else 0.25

    def validate(self) -> None:
        """Refuse wrong usage before anything runs, so that no results are lost to it."""
        if objections := [found for path in self.paths if (found := path_objection(Path(path)))]:
            raise SetupError("\n".join(objections))
        earlier = (path for path in self.out.glob("benchmarks*") if path.suffix in _OUTPUTS)
        if lost := [found for path in earlier if (found := files.loss(path, _OUTPUTS))]:
            raise SetupError(lost[0])
        from headcheck.bench.devices import device_named

        device_named(self.device)
        try:
            self.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"The folder {self.out} cannot be made: {error.strerror}. Name another.") from None
