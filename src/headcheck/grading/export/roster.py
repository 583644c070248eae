"""Make a file to import from the instructor's own Canvas or Moodle export.

An import writes every cell that it holds, so this one holds only the new marks, and what identifies their owners.
"""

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
from headcheck.grading.intake.lms import ANONYMOUS, Owner


class Layout(NamedTuple):
    platform: str  # whose downloads carry the id in `id_column`
    id_column: str
    name_columns: tuple[str, ...]


_LAYOUTS = (
    Layout("canvas", "id", ("student",)),
    Layout("canvas", "id", ("firstname", "lastname")),
    Layout("moodle", "identifier", ("full name",)),  # an assignment's grading worksheet
    Layout("moodle", "identifier", ()),  # the same, under anonymous marking
    Layout("moodle gradebook", "email address", ("first name", "last name")),
    Layout("moodle gradebook", "email address", ("first name", "surname")),
)
_ALIASES = ("sis user id", "sis login id", "id number", "username", "email address")
_CARRIED = {"section", "integration id", "root account", "maximum grade", "last modified (grade)", *_ALIASES}
_NOT_FOR_GRADES = {"status", "group", *_CARRIED}
_NO_SINGLE_ROW = "no single row is theirs: enter it by hand"


@dataclass
class Filled:
    content: bytes = b""
    absent: list[str] = field(default_factory=list)  # on the roster, with no submission
    excused: list[str] = field(default_factory=list)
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
        self._points_rows = [index for index, row in rows.items() if _is_points_row(row)]
        self.decimal = "."
        self.points = {index: points or self._points(index, rows) for index in self.people}
        self._by_key: dict[tuple[str, str], set[int]] = defaultdict(set)
        for index, row in self.people.items():
            for key in self._keys(index, row):
                self._by_key[key].add(index)

    def expect(self, owners: Iterable[Owner]) -> None:
        """Stop before any grading if these owners cannot be on a roster."""
        if any(owner.platform == ANONYMOUS for owner in owners):
            raise GradingError(
                "This download is anonymous, and no export says whose ids those are. Leave out --roster and enter "
                "the marks by hand, or download again once Canvas shows the students' names."
            )

    def fill(self, shares: Iterable[tuple[str, Owner, float | None]]) -> Filled:
        """`shares` gives each student's score from 0 to 1, or None where there is none yet."""
        filled, marks = Filled(), {}
        matches = [(student, share, *self._match(owner)) for student, owner, share in shares]
        claimed = Counter(index for _, _, indices, _ in matches for index in indices)
        for student, share, indices, doubt in matches:
            if doubt or any(claimed[index] > 1 for index in indices):
                filled.unmatched.append(f"{student} ({doubt or _NO_SINGLE_ROW})")
                continue
            for index in sorted(indices):
                if self.people[index][self.sheet.header[self.column]].upper() == "EX":
                    filled.excused.append(self._name(self.people[index]))
                elif share is not None:
                    marks[index] = f"{share * self.points[index]:.2f}".replace(".", self.decimal)
        filled.absent = [self._name(row) for index, row in self.people.items() if index not in claimed]
        rows = [
            self._cut(index, marks.get(index)) for index in (self.sheet.header_at, *self._points_rows, *sorted(marks))
        ]
        filled.content = sheets.encode(rows, self.sheet.delimiter)
        return filled

    def _cut(self, index: int, mark: str | None) -> list[str]:
        """A row as it is imported."""
        header, layout = self.sheet.header, self.layout
        cells = []
        for at, (name, cell) in enumerate(zip(header, self.sheet.rows[index] + [""] * len(header), strict=False)):
            if at == self.column:
                cells.append(mark or cell)
            elif name in layout.name_columns:
                cells.append(sheets.as_text(cell))
            elif name == layout.id_column or name in _CARRIED:
                cells.append(cell)
        return cells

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

    def _keys(self, index: int, row: dict[str, str]) -> set[tuple[str, str]]:
        own_id = re.fullmatch(r"\D*(\d+)(\.0)?", text := row[self.layout.id_column])
        if not own_id and "@" not in text:  # such as 1.23E+06, from a spreadsheet
            raise self.sheet.error(index, f'"{text}" is not a whole id. Export the file again, and do not save over it')
        aliases = [row[name].casefold() for name in _ALIASES if row.get(name)]
        name = self._name(row)
        words = _words(name)
        last, comma, first = name.partition(",")
        turned = [*_words(first), *_words(last)] if comma else words[-1:] + words[:-1]
        by_surname = [word for column in reversed(self.layout.name_columns) for word in _words(row[column])]
        return {
            ("id", own_id[1] if own_id else ""),
            ("group", "".join(_words(row.get("group", "")))),
            *(("alias", form) for alias in aliases for form in (alias, alias.partition("@")[0])),
            *(("name", "".join(order)) for order in (words, turned, by_surname) if order),
        }

    def _match(self, owner: Owner) -> tuple[set[int], str]:
        """The rows that a submission claims, and why they may not be its owner's."""
        if owner.platform == self.layout.platform == "moodle":
            return self._match_moodle(owner)
        if owner.platform == self.layout.platform:  # its own id is final: a namesake must never get the mark
            keys = [("id", owner.id)]
        else:
            portable_id = owner.id if owner.platform in ("gradescope", "blackboard") else ""
            login = "" if owner.platform == "moodle" else owner.name  # Moodle gives a full name, or a group's
            keys = [("alias", text.casefold()) for text in (owner.email, portable_id, login) if text]
            keys.append(("name", "".join(_words(owner.name))))
        indices = next((self._by_key[key] for key in keys if key in self._by_key), set())
        return indices, "not on the roster" if not indices else _NO_SINGLE_ROW if len(indices) > 1 else ""

    def _match_moodle(self, owner: Owner) -> tuple[set[int], str]:
        """The number in a download is a participant's or a group's, and only the name beside it says which."""
        words = _words(owner.name)
        members = self._by_key.get(("group", "".join(words)), set()) if words else set()
        if len({self.people[index]["group"] for index in members}) > 1:
            members = {index for index in members if self.people[index]["group"] == owner.name}
        if members:
            return members, ""
        # A site may put a login or a group before the name, and drops the punctuation that a file's name cannot hold.
        runs = {"".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
        numbered = self._by_key.get(("id", owner.id), set())
        named = {index for index in numbered if any(index in self._by_key.get(("name", run), ()) for run in runs)}
        indices = numbered if words == ["participant"] else named  # as anonymous marking calls everyone
        if not indices:
            return set(), "no row has both this name and this number; a group needs the worksheet's Group column"
        return indices, _NO_SINGLE_ROW if len(indices) > 1 else ""


def _layout(header: set[str]) -> Layout | None:
    return next((layout for layout in _LAYOUTS if {layout.id_column, *layout.name_columns} <= header), None)


def _is_points_row(row: dict[str, str]) -> bool:
    return "points possible" in (row.get(name, "").casefold() for name in ("student", "lastname", "firstname"))


def _bare(name: str) -> str:
    """A heading without what the platform adds: "hw 3 (4711)", "assignment: hw 3 (real)"."""
    return re.sub(r"^assignment: | \([^()]*\)$", "", name)


def _words(name: str) -> list[str]:
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    return re.findall(r"[^\W_]+", plain.casefold())
