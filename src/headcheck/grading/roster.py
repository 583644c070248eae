"""Fill one column of the instructor's own Canvas or Moodle export, and leave the rest as it was."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from headcheck.grading import sheets
from headcheck.grading.errors import GradingError
from headcheck.grading.lms import Owner


class Layout(NamedTuple):
    platform: str  # whose downloads carry the id in `id_column`
    id_column: str
    name_columns: tuple[str, ...]


_LAYOUTS = (
    Layout("canvas", "id", ("student",)),
    Layout("moodle", "identifier", ("full name",)),  # an assignment's grading worksheet
    Layout("moodle", "identifier", ()),  # the same, under anonymous marking
    Layout("moodle gradebook", "email address", ("first name", "last name")),
    Layout("moodle gradebook", "email address", ("first name", "surname")),
)
_ALIASES = ("sis user id", "sis login id", "id number", "username", "email address")
_NOT_FOR_GRADES = {"section", "status", "maximum grade", "integration id", "root account", *_ALIASES}


@dataclass
class Filled:
    content: bytes = b""
    absent: list[str] = field(default_factory=list)  # on the roster, with no submission
    unmatched: list[str] = field(default_factory=list)  # submissions that are not in the file, and why


class Roster:
    """Reading it checks it, so that a mistake shows before any grading."""

    def __init__(self, path: Path, column: str | None = None, points: float | None = None) -> None:
        expected = "Give Canvas's gradebook export, or Moodle's grading worksheet or gradebook export, as CSV."
        self.sheet = sheets.read(path, lambda header: _layout(header) is not None, expected)
        layout = _layout(set(self.sheet.header))
        assert layout
        self.layout = layout
        self.column = self._column(column)
        rows = dict(self.sheet.body())
        self.people = {index: row for index, row in rows.items() if self._is_person(row)}
        self.decimal = "."
        self.points = {index: points or self._points(index, rows) for index in self.people}
        self._by_key: dict[tuple[str, str], set[int]] = defaultdict(set)
        for index, row in self.people.items():
            for key in self._keys(row):
                self._by_key[key].add(index)

    def fill(self, shares: Iterable[tuple[str, Owner, float | None]]) -> Filled:
        """`shares` gives each student's score from 0 to 1, or None where the cell must be blank."""
        filled = Filled()
        rows = [list(row) for row in self.sheet.rows]
        matches = [(student, share, self._match(owner)) for student, owner, share in shares]
        claimed = Counter(index for _, _, indices in matches for index in indices)
        for student, share, indices in matches:
            if len(indices) != 1 or claimed[min(indices)] > 1:
                why = "no single row is theirs: enter it by hand" if indices else "not on the roster"
                filled.unmatched.append(f"{student} ({why})")
                continue
            [index] = indices
            rows[index] += [""] * (self.column + 1 - len(rows[index]))
            score = "" if share is None else f"{share * self.points[index]:.2f}"
            rows[index][self.column] = score.replace(".", self.decimal)
        names = [self.sheet.header.index(name) for name in self.layout.name_columns]
        for index in self.people:
            rows[index] = [sheets.as_text(cell) if at in names else cell for at, cell in enumerate(rows[index])]
        filled.absent = [self._name(row) for index, row in self.people.items() if index not in claimed]
        filled.content = sheets.encode(rows[self.sheet.header_at :], self.sheet.delimiter)
        return filled

    def _column(self, wanted: str | None) -> int:
        header, layout = self.sheet.header, self.layout
        taken = {"", layout.id_column, *layout.name_columns, *_NOT_FOR_GRADES}
        free = [at for at, name in enumerate(header) if name not in taken]
        name = sheets.heading(wanted or "grade")
        found = [at for at in free if header[at] == name] or [at for at in free if _bare(header[at]) == name]
        if len(found) == 1:
            return found[0]
        choices = ", ".join(f'"{self.sheet.rows[self.sheet.header_at][at]}"' for at in found or free)
        cause = f'has no single column "{wanted}"' if wanted else "does not say which column to fill"
        raise GradingError(f"{self.sheet.path} {cause}. Give --column with one of: {choices}.")

    def _points(self, index: int, rows: dict[int, dict[str, str]]) -> float:
        """Moodle's worksheet states them on each row, and Canvas on a row of their own."""
        column = self.sheet.header[self.column]
        stated = [(index, rows[index].get("maximum grade", ""))]
        stated += [(at, row[column]) for at, row in rows.items() if _is_points_row(row)] if not stated[0][1] else []
        for at, text in stated:
            if text:
                self.decimal = "," if "," in text else "."
                return self.sheet.number(at, text)
        raise GradingError(f'{self.sheet.path} does not say what "{column}" is out of. Give it with --out-of POINTS.')

    def _is_person(self, row: dict[str, str]) -> bool:
        """Every platform's id holds a digit or an @. A row of totals does not."""
        return not _is_points_row(row) and bool(re.search(r"[\d@]", row[self.layout.id_column]))

    def _name(self, row: dict[str, str]) -> str:
        return " ".join(row[name] for name in self.layout.name_columns) or row[self.layout.id_column]

    def _keys(self, row: dict[str, str]) -> set[tuple[str, str]]:
        own_id = re.search(r"\d+", row[self.layout.id_column])
        aliases = [row[name].casefold() for name in _ALIASES if row.get(name)]
        words = _words(self._name(row))
        last, comma, first = self._name(row).partition(",")
        turned = [*_words(first), *_words(last)] if comma else words[-1:] + words[:-1]
        return {
            ("id", own_id[0] if own_id else ""),
            *(("alias", form) for alias in aliases for form in (alias, alias.partition("@")[0])),
            *(("name", "".join(order)) for order in (words, turned) if order),
        }

    def _match(self, owner: Owner) -> set[int]:
        """The platform's own id is final: a namesake must never get the grade."""
        if owner.platform == self.layout.platform:
            return self._by_key.get(("id", owner.id), set())
        portable_id = owner.id if owner.platform in ("gradescope", "blackboard") else ""
        keys = [("alias", text.casefold()) for text in (owner.email, portable_id, owner.name) if text]
        keys.append(("name", "".join(_words(owner.name))))
        return next((self._by_key[key] for key in keys if key in self._by_key), set())


def _layout(header: set[str]) -> Layout | None:
    return next((layout for layout in _LAYOUTS if {layout.id_column, *layout.name_columns} <= header), None)


def _is_points_row(row: dict[str, str]) -> bool:
    return row.get("student", "").casefold() == "points possible"


def _bare(name: str) -> str:
    """A heading without what the platform adds: "hw 3 (4711)", "assignment: hw 3 (real)"."""
    return re.sub(r"^assignment: | \([^()]*\)$", "", name)


def _words(name: str) -> list[str]:
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    return re.findall(r"[^\W_]+", plain.casefold())
