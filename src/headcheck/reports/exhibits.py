"""A finding's tensors and shapes, as lines of fixed-width text for the terminal and the page."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import zip_longest

from headcheck.reports import words
from headcheck.results import Finding, Operand, Table

_BETWEEN = 4
_LONGEST_CODE = 30


def lines(finding: Finding, width: int) -> list[str]:
    found = []
    if finding.shapes:
        larger = finding.smallest and any(any(operand.axes) for operand in finding.shapes.operands)
        title = "The shapes where it stops" + ", at sizes that tell the axes apart" * bool(larger) + ":"
        found += [title, *_operands(finding.shapes.operands, width)]
        found += textwrap.wrap(finding.shapes.needed, width)
    if finding.inputs:
        found += ["The input:", *_side_by_side(finding.inputs, width)]
    if pair := finding.comparison:
        found += [f"The {pair.what}:", *_side_by_side([pair.yours, pair.expected], width)]
    return [words.one_line(line) for line in found]


def _operands(operands: list[Operand], width: int) -> Iterator[str]:
    pad = max((len(operand.code) for operand in operands if len(operand.code) <= _LONGEST_CODE), default=0)
    for operand in operands:
        shape = f"({', '.join(map(operand.axis, range(len(operand.shape))))})"
        line = f"  {operand.code:<{pad}}  {shape}"
        yield from [line] if len(line) <= width else [f"  {operand.code}", f"      {shape}"]


def _side_by_side(tables: list[Table], width: int) -> Iterator[str]:
    """As many on a row as fit."""
    row: list[str] = []
    for table in tables:
        block = _block(table)
        used = max(map(len, row), default=0)
        if row and used + _BETWEEN + max(map(len, block)) > width:
            yield from row
            row = []
        margin = used + _BETWEEN if row else 2
        row = [(left.ljust(margin) + right).rstrip() for left, right in zip_longest(row, block, fillvalue="")]
    yield from row


def _block(table: Table) -> list[str]:
    cells = [[_number(value) for value in row] for row in table.rows]
    pad = max((len(cell) for row in cells for cell in row), default=0)
    return [_title(table), *(" ".join(cell.rjust(pad) for cell in row) for row in cells)]


def _title(table: Table) -> str:
    """Its name, indexed as in Python down to the part that is shown."""
    counts = [len(table.rows), len(table.rows[0]) if table.rows else 0]
    inner = list(zip(table.start[::-1], counts[::-1], table.shape[::-1], strict=False))[::-1]
    index = [*map(str, table.start[:-2]), *(":" if n == size else f"{at or ''}:{at + n}" for at, n, size in inner)]
    while index and index[-1] == ":":
        index.pop()
    return f"{table.name}[{', '.join(index)}]" if index else table.name


def _number(value: int | float | str) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value + 0.0:.4f}" if value == 0 or 1e-4 <= abs(value) < 1e3 else f"{value:.0e}"
