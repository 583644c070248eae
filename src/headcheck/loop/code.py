"""The learner's own files: which of their lines are running, and what stands around a line."""

from __future__ import annotations

import ast
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from headcheck.guard.frames import is_installed, stack
from headcheck.loading.sources import Source, read_source
from headcheck.results import Place, source_key

_OURS = str(Path(__file__).parents[1]) + os.sep
_STARTER = str(Path(__file__).with_name("script.py"))


class Spot(NamedTuple):
    file: str  # its co_filename
    line: int
    function: int  # the line at which its function starts, or 0 at the top level


Stack = tuple[Spot, ...]  # the learner's lines that led to something, outermost first


@functools.cache
def is_theirs(filename: str) -> bool:
    return not is_installed(filename) and not filename.startswith(_OURS) and os.path.isfile(filename)


def their_frames(frame: FrameType | None = None) -> list[FrameType]:
    """Innermost first, back to where we started the script. There are none unless it is running."""
    found: list[FrameType] = []
    for each in stack(frame or sys._getframe(1)):
        if each.f_code.co_filename == _STARTER:
            return found
        if is_theirs(each.f_code.co_filename):
            found.append(each)
    return []


def spot_of(frame: FrameType, line: int | None = None) -> Spot:
    code = frame.f_code
    function = 0 if code.co_name == "<module>" else code.co_firstlineno
    return Spot(code.co_filename, line or frame.f_lineno or code.co_firstlineno, function)


def here(frame: FrameType | None = None) -> Stack:
    return tuple(map(spot_of, reversed(their_frames(frame or sys._getframe(1)))))


class Code:
    def __init__(self, script: Path) -> None:
        self.script = Path(os.path.abspath(script))
        self._sources: dict[str, Source] = {}
        self._modules_before = set(sys.modules)
        self.main = self.source(str(self.script))

    def source(self, file: str) -> Source:
        if file not in self._sources:
            path = Path(os.path.abspath(file))
            name = path.relative_to(self.script.parent) if path.is_relative_to(self.script.parent) else path
            self._sources[file] = read_source(path, name.as_posix())
        return self._sources[file]

    def place(self, spot: Spot) -> Place:
        return self.source(spot.file).place(spot.line)

    def texts(self) -> dict[str, str]:
        """By `source_key`, of every file in which a place was asked for."""
        return {key: text for source in self._sources.values() for key, text in source.texts().items()}

    def line(self, place: Place) -> str:
        return "".join(self.texts().get(source_key(place), "").split("\n")[place.line - 1 : place.line]).strip()

    def files(self) -> list[str]:
        """The script, and the learner's files that it has imported."""
        new = (sys.modules[name] for name in sys.modules.keys() - self._modules_before)
        imported = (getattr(module, "__dict__", {}).get("__file__") for module in new)
        theirs = (file for file in imported if isinstance(file, str) and file.endswith(".py") and is_theirs(file))
        return list(dict.fromkeys([str(self.script), *sorted(theirs)]))

    def nodes(self, file: str) -> Iterator[ast.AST]:
        return ast.walk(self.source(file).tree)

    def around(self, spot: Spot) -> list[ast.stmt]:
        """The statements that hold a line, outermost first, beginning with its function if it is in one."""
        holding = [node for node in self.nodes(spot.file) if isinstance(node, ast.stmt) and holds(node, spot.line)]
        functions = [at for at, node in enumerate(holding) if isinstance(node, ast.FunctionDef)]
        return holding[max(functions, default=0) :]

    def loops(self, lines: Stack) -> list[tuple[Spot, ast.stmt]]:
        """The loops that a stack is inside, outermost first, each with the line in it that is running."""
        return [(spot, node) for spot in lines for node in self.around(spot) if isinstance(node, ast.For | ast.While)]


def holds(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)
