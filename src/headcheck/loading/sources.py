"""A file or notebook as one text with one syntax tree. A notebook's cells are laid end to end."""

from __future__ import annotations

import ast
import json
import re
from bisect import bisect_right
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from headcheck.results import Ignored, Place, source_key

from . import syntax
from .files import MAX_CODE, read_bytes
from .problems import Problem, Refused


@dataclass(eq=False)
class Source:
    path: Path  # absolute; as a string, it is the co_filename of the code
    name: str  # as reports show it
    text: str = ""
    cells: list[tuple[int, int]] = field(default_factory=list)  # (first line in `text`, number) of each code cell
    tree: ast.Module = field(default_factory=lambda: ast.Module([], []))
    problems: list[Problem] = field(default_factory=list)
    broken: dict[ast.stmt, Problem] = field(default_factory=dict)  # stand-ins for definitions that do not parse
    passed_over: list[Ignored] = field(default_factory=list)

    def place(self, line: int) -> Place:
        if not self.cells:
            return Place(self.name, line)
        first, number = self.cells[max(bisect_right(self.cells, line, key=lambda cell: cell[0]) - 1, 0)]
        return Place(self.name, line - first + 1, number)

    def texts(self) -> dict[str, str]:
        """The text of the file, or of each cell, by `source_key`."""
        lines = self.text.split("\n")
        starts = [first for first, _ in self.cells] or [1]
        spans = zip(starts, [*starts[1:], len(lines) + 1], strict=True)
        return {source_key(self.place(first)): "\n".join(lines[first - 1 : end - 1]) for first, end in spans}


def read_source(path: Path, name: str) -> Source:
    """Read and parse a .py file or a notebook. A file that cannot be read is a source with a problem and no code."""
    if path.is_dir():
        return Source(path, name)
    try:
        data = read_bytes(path)
        if path.suffix.lower() == ".ipynb" and data.strip():  # a blank file is what an editor makes for a new one
            return notebook_source(path, name, _cells_of(data, name))
        if is_notebook(data):
            raise Refused(f"{name} is a notebook that was saved as a .py file. Rename it to {path.stem}.ipynb.")
        return _script_source(path, name, data)
    except Refused as refusal:
        return Source(path, name, problems=[Problem("refused", str(refusal))])


def is_notebook(data: bytes) -> bool:
    """By how it begins, whatever its name is."""
    return re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"(cells|metadata|nbformat)"\s*:', data) is not None


def _script_source(path: Path, name: str, data: bytes) -> Source:
    try:
        source = Source(path, name, decode_source(data))
    except (SyntaxError, ValueError, LookupError):
        message = f"{name} is not saved as UTF-8, so Python cannot read it. In your editor, save it again as UTF-8."
        return Source(path, name, problems=[Problem("syntax", message, Place(name, 1))])
    parsed = syntax.parse(source.text)
    source.tree.body = parsed.body
    source.broken = {node: _syntax_problem(source, error) for node, error in parsed.broken.items()}
    first = [_syntax_problem(source, error) for error in parsed.errors[:1]]  # the rest may be echoes of it
    source.problems = list(dict.fromkeys([*first, *source.broken.values()]))
    return source


def _cells_of(data: bytes, name: str) -> list[str]:
    """The text of every cell, with "" for those that are not code, so that they are numbered as on the screen."""
    try:
        notebook = json.loads(data)
        sheets = [notebook] if "cells" in notebook else notebook["worksheets"]  # which version 3 of the format had
        return [_code_in(cell) if cell["cell_type"] == "code" else "" for sheet in sheets for cell in sheet["cells"]]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Refused(f"{name} is not a notebook that Jupyter could open. Save or download it again.") from None


def _code_in(cell: dict[str, Any]) -> str:
    """One text, or a list of lines. Before version 4 it was called `input`, and the lines might lack their ends."""
    if isinstance(cell.get("input"), list):
        return "\n".join(line.rstrip("\r\n") for line in cell["input"])
    return "".join(cell["input"] if "input" in cell else cell["source"])


def notebook_source(path: Path, name: str, cells: list[str]) -> Source:
    if sum(map(len, cells)) > MAX_CODE:
        raise Refused(f"{name} holds more than {MAX_CODE:,} characters of code. Move the data into another file.")
    source, texts, line = Source(path, name), [], 1
    latest: dict[str, Problem | None] = {}  # for each name, what is wrong with the last cell that defines it
    for number, cell in enumerate(cells, start=1):
        if cell.strip():
            texts.append(re.sub(r"\r\n?", "\n", cell).removeprefix("\ufeff"))
            source.cells.append((line, number))
            latest |= _add_cell(source, syntax.parse_cell(texts[-1]), line - 1)
            line += texts[-1].count("\n") + 1
    source.text = "\n".join(texts)
    source.problems = list(dict.fromkeys(filter(None, latest.values())))
    return source


def _add_cell(source: Source, parsed: syntax.Parsed, offset: int) -> dict[str, Problem | None]:
    for error in parsed.errors:
        error.lineno = (error.lineno or 1) + offset
    problem = _syntax_problem(source, parsed.errors[0]) if parsed.errors else None
    definitions = [node for node in parsed.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    if problem and problem.place and not definitions:
        source.passed_over.append(Ignored(f"cell {problem.place.cell}", "it is not Python", problem.place))
        parsed.body = syntax.names_only(parsed.body)
    source.tree.body += [ast.increment_lineno(node, offset) for node in parsed.body]
    source.broken |= {node: _syntax_problem(source, error) for node, error in parsed.broken.items()}
    return {node.name: source.broken.get(node, problem) for node in definitions}


def _syntax_problem(source: Source, error: SyntaxError) -> Problem:
    place = source.place(error.lineno or 1)
    reason = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg).rstrip(".")
    advice = "Fix it, or the line before it, and run again."
    if (error.text or "").lstrip().startswith(("!", "%")):
        advice = "Lines that start with ! or % work only in a notebook: delete it, or check the notebook itself."
    return Problem("syntax", f"Python cannot read this line: {reason}. {advice}", place)
