"""The text behind a live model: the files, or notebook cells, that hold the code which it runs. Nothing is run."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from torch import nn

from headcheck.results import Place, source_key

from .program import Definition, Program

CellOf = Callable[[str], int | None]  # from the name that a notebook compiled a cell under, to its number
NOTEBOOK = "this notebook"


class LiveProgram(Program):
    def __init__(self, model: nn.Module, cell_of: CellOf = lambda file: None) -> None:
        super().__init__(type(model).__name__, [])
        self._cell_of = cell_of
        for file in dict.fromkeys(_files_of(model)):
            text = "".join(linecache.getlines(file))
            if tree := _parsed(text):
                self.trees[file] = tree
                self.sources[source_key(self.place(file, 1))] = text
                self.definitions += self._defined_in(file, tree)
        self.root = self._definition_of(type(model))
        kinds = {type(module).__name__ for module in model.modules()}
        self.held = [definition for definition in self.definitions if definition.name in kinds]

    def owns(self, filename: str) -> bool:
        return filename in self.trees

    def place(self, filename: str, line: int) -> Place:
        cell = self._cell_of(filename)
        if cell is not None:
            return Place(NOTEBOOK, line, cell)
        return Place(_short(filename), line)

    def _defined_in(self, file: str, tree: ast.Module) -> Iterator[Definition]:
        """Classes count wherever they stand: one that a function made is as real as any other."""
        classes: list[ast.ClassDef | ast.FunctionDef] = [
            node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
        ]
        functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
        for node in classes + functions:
            place = self.place(file, node.lineno)
            yield Definition(f"{file}:{node.lineno}", node.name, place, node, isinstance(node, ast.ClassDef), False)

    def _definition_of(self, kind: type) -> Definition:
        """That of the nearest class whose text is at hand. Code typed at a prompt has none, and gets an empty one."""
        for base in kind.__mro__:
            files = {_file_of(member) for member in vars(base).values()}
            named = (d for d in reversed(self.definitions) if d.is_class and d.name == base.__name__)
            if found := next((d for d in named if d.key.rpartition(":")[0] in files), None):
                return found
        tree = self.trees[self.path] = ast.parse("class Model: ...")
        node = tree.body[0]
        assert isinstance(node, ast.ClassDef)
        self.definitions.append(Definition(self.path, self.path, Place(self.path, 1), node, True, False))
        return self.definitions[-1]


def _short(filename: str) -> str:
    """A library's file from its package down, and any other from the current folder if it is in there."""
    in_library = re.split(r"[\\/](?:site|dist)-packages[\\/]", filename)
    if len(in_library) > 1:
        return in_library[-1].replace(os.sep, "/")
    inside = os.path.abspath(filename).startswith(os.path.join(os.getcwd(), ""))
    return os.path.relpath(filename).replace(os.sep, "/") if inside else filename


def _parsed(text: str) -> ast.Module | None:
    """A cell may hold magics, which are no Python."""
    plain = "\n".join("" if line.startswith(("%", "!")) else line for line in text.split("\n"))
    try:
        return ast.parse(plain) if text else None
    except SyntaxError:
        return None


def _file_of(function: Any) -> str | None:
    function = inspect.unwrap(function) if isinstance(function, FunctionType) else function
    return getattr(getattr(function, "__code__", None), "co_filename", None)


def _files_of(model: nn.Module) -> Iterator[str]:
    """Those of every `forward` and hook, and of the functions that stand beside them. PyTorch's own are left out."""
    has_forward = type(model).forward is not nn.Module.forward  # its parts may be called one by one
    yield from filter(None, [_file_of(type(model).forward if has_forward else type(model).__init__)])
    runs: set[Any] = set()
    for module in model.modules():
        hooks = (*module._forward_hooks.values(), *module._forward_pre_hooks.values(), vars(module).get("forward"))
        runs |= {
            getattr(hook, "__func__", hook)
            for hook in hooks
            if isinstance(hook, FunctionType) or hasattr(hook, "__func__")
        }
        runs |= {vars(base).get("forward") for base in type(module).__mro__}
    own = sorted((inspect.unwrap(run) for run in runs if _is_own(run)), key=lambda run: _file_of(run) or "")
    beside = [helper for run in own for helper in getattr(run, "__globals__", {}).values() if _is_own(helper)]
    called = {
        name
        for run in (*own, *beside)
        for name in getattr(getattr(inspect.unwrap(run), "__code__", None), "co_names", ())
    }
    yield from filter(None, map(_file_of, [*own, *(helper for helper in beside if helper.__name__ in called)]))


def _is_own(function: Any) -> bool:
    package = (
        (getattr(function, "__module__", None) or "").partition(".")[0]
        if isinstance(function, FunctionType)
        else "torch"
    )
    return package not in ("torch", "numpy", "einops", "headcheck", *sys.stdlib_module_names)
