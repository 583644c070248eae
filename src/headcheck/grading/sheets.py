"""Spreadsheets in and out, as CSV."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from headcheck.grading.errors import GradingError
from headcheck.grading.files import read_text
from headcheck.reports import words

LONGEST_CELL = 30_000  # Excel holds 32,767 characters
_NUMBER = re.compile(r"(\d+(\.\d*|,\d\d?)?|\.\d+)([eE][+-]?\d\d?)?")  # not 1,234, which has two meanings


@dataclass
class Sheet:
    path: Path
    rows: list[list[str]]  # all of them, so that the file can be written back
    header_at: int
    delimiter: str

    @property
    def header(self) -> list[str]:
        return [heading(cell) for cell in self.rows[self.header_at]]

    def body(self) -> Iterable[tuple[int, dict[str, str]]]:
        """Each row that is not empty: its index, and its cells by heading."""
        header = self.header
        for index, row in enumerate(self.rows[self.header_at + 1 :], self.header_at + 1):
            cells = [" ".join(cell.split()) for cell in row]
            if any(cells[len(header) :]):
                raise self.error(
                    index, f'it has more cells than the header. Put quotes round text that holds "{self.delimiter}"'
                )
            if any(cells) and [heading(cell) for cell in cells] != header:
                yield index, dict(zip(header, cells + [""] * len(header), strict=False))

    def number(self, index: int, text: str) -> float:
        if not _NUMBER.fullmatch(text):
            raise self.error(index, f'"{text}" is not a number of points. Write it like 17 or 17.5')
        return float(text.replace(",", "."))

    def error(self, index: int, what: str) -> GradingError:
        return GradingError(f"{self.path}, row {index + 1}: {what}.")


def heading(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).replace("_", " ").split()).casefold()


def read(path: Path, is_header: Callable[[set[str]], bool], expected: str) -> Sheet:
    """The delimiter is the one under which some row is the header that we look for."""
    text = read_text(path)
    for delimiter in ",;\t":
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
        except csv.Error as error:
            raise GradingError(f"{path} is not a CSV file ({error}).") from error
        for index, row in enumerate(rows):
            if is_header({heading(cell) for cell in row}):
                return Sheet(path, rows, index, delimiter)
    raise GradingError(f"{path} has no header row that headcheck knows. {expected}")


def as_text(cell: str) -> str:
    """A cell that a spreadsheet shows as it is: no formula, no control character, and not too long."""
    cell = words.one_line(cell)[:LONGEST_CELL]
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def encode(rows: Iterable[Sequence[object]], delimiter: str = ",") -> bytes:
    """Excel shows accents rightly only after a byte-order mark, so a file that has any gets one."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(rows)
    text = buffer.getvalue()
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "replace")
