"""One file for each student's result, written as it finishes. A rerun starts from these."""

from __future__ import annotations

import hashlib
import json
import platform
import re
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import msgspec

from headcheck.grading.files import FORMAT, require_known_format, write_atomically
from headcheck.reports import serial
from headcheck.results import Report


@dataclass
class Basis:
    """What a result depends on."""

    submission: str  # SHA-256
    assignment: str  # SHA-256, cases included
    versions: dict[str, str]
    limits: dict[str, float]


@dataclass
class Result:
    student: str
    basis: Basis
    score: float
    report: Report  # marked, with every finding
    protection: str = ""
    review: list[str] = field(default_factory=list)  # why a person must set the score
    flags: list[str] = field(default_factory=list)  # worth a look; the score stands
    format: int = FORMAT

    def stands_on(self, basis: Basis) -> bool:
        """Other limits cannot move full marks."""
        own = self.basis
        same = (own.submission, own.assignment, own.versions) == (basis.submission, basis.assignment, basis.versions)
        return same and (own.limits == basis.limits or self.report.passed == self.report.total)


def versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("headcheck", "torch", "numpy")} | {
        "python": platform.python_version()
    }


def movement(before: Result, after: Result) -> str:
    """How a student's marks moved, and why; empty if they did not."""
    old, new = ({check.id for check in each.report.checks if check.outcome == "passed"} for each in (before, after))
    was, now = ("review" if each.review else f"{each.score:g}" for each in (before, after))
    marks = {mark.question: mark.earned for mark in before.report.marks}
    moved = [mark.question for mark in after.report.marks if marks.get(mark.question) != mark.earned]
    if (old, was) == (new, now) and not moved:
        return ""
    changed = [name for name, value in vars(after.basis).items() if value != getattr(before.basis, name)]
    cause = f"; changed: {', '.join(changed)}" if changed else ""
    what = f"on {', '.join(moved)}" if moved else f"checks gained {len(new - old)}, lost {len(old - new)}"
    return f"{was} -> {now} ({what}{cause})"


def file_stem(student: str) -> str:
    """Safe on every file system, and different for every student."""
    words = "-".join(re.findall(r"\w+", student.lower()))[:50]
    return f"{words or 'student'}-{hashlib.sha256(student.encode()).hexdigest()[:8]}"


def read(path: Path) -> Result | None:
    """None for a file that is missing or damaged: that student is graded again."""
    try:
        data = serial.parse(path.read_bytes())
        require_known_format(serial.convert(data.get("format"), int), path)
        return serial.convert(data, Result)
    except (OSError, ValueError):
        return None


def write(path: Path, result: Result) -> None:
    """As ASCII, whose escapes hold any text. UTF-8 cannot hold the lone surrogate that a Python string can."""
    write_atomically(path, json.dumps(msgspec.to_builtins(result), indent=1))
