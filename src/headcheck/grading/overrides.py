"""Scores that the instructor sets by hand. The file is theirs: it is created once and then only read."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from headcheck.grading import sheets
from headcheck.grading.files import FORMAT, require_known_format, write_atomically
from headcheck.reports import words

_COLUMNS = ("student", "score", "reason")


class Override(NamedTuple):
    score: float
    reason: str


def create(path: Path) -> None:
    create_sheet(path, "overrides", _COLUMNS)


def create_sheet(path: Path, title: str, columns: tuple[str, ...]) -> None:
    """An empty one for the instructor to fill in, unless it is there already."""
    if not path.exists():
        write_atomically(path, sheets.encode([[f"# headcheck {title} format {FORMAT}"], columns]))


def read_sheet(path: Path, title: str, columns: tuple[str, ...]) -> sheets.Sheet:
    sheet = sheets.read(path, set(columns).issubset, f"It needs the columns {', '.join(columns)}.")
    if stated := re.search(rf"{title} format (\d+)", str(sheet.rows[: sheet.header_at])):
        require_known_format(int(stated[1]), path)
    return sheet


def read(path: Path, students: Collection[str], points: float) -> dict[str, Override]:
    sheet = read_sheet(path, "overrides", _COLUMNS)
    overrides = {}
    for index, row in sheet.body():
        student = find_student(row["student"], students)
        if student is None:
            raise sheet.error(index, no_such_student(row["student"], students))
        if student in overrides:
            raise sheet.error(index, f"{student} is listed twice. Keep one row")
        score = sheet.number(index, row["score"])
        if score > points:
            raise sheet.error(index, f"{row['score']} is more than the assignment's {points:g} points")
        overrides[student] = Override(score, row["reason"])
    return overrides


def find_student(typed: str, students: Collection[str]) -> str | None:
    """The student meant by a name that was typed, or copied from grades.csv."""
    if typed in students:
        return typed
    matches = [student for student in students if _loosely(student) == _loosely(typed)]
    return matches[0] if len(matches) == 1 else None


def no_such_student(typed: str, students: Collection[str]) -> str:
    near = "".join(f', such as "{name}"' for name in difflib.get_close_matches(typed, list(students), 1))
    return f'no submission is from "{typed}". Use a name from grades.csv{near}'


def _loosely(name: str) -> str:
    plain = unicodedata.normalize("NFKC", words.one_line(name))
    return " ".join(plain.replace("\u2019", "'").lstrip("'").casefold().split())
