"""A solution, a skeleton or a submission as text that can be edited, and the definitions in it."""

from __future__ import annotations

import ast
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from headcheck.loading import syntax
from headcheck.loading.files import entry_files
from headcheck.loading.sources import Source, notebook_source, read_source
from headcheck.results import Place

Node = ast.ClassDef | ast.FunctionDef


class Draft:
    def __init__(self, path: Path, sources: list[Source]) -> None:
        self.path, self.sources = path, sources

    @classmethod
    def read(cls, path: str | Path) -> Draft:
        """Raises Refused."""
        path = Path(os.path.abspath(path))
        base = path if path.is_dir() else path.parent
        return cls(path, [read_source(file, file.relative_to(base).as_posix()) for file in entry_files(path)])

    @cached_property
    def homes(self) -> dict[str, tuple[Source, Node]]:
        """Each function, class and method by its dotted name. Of two, the later one counts, unless it is a stub."""
        found: dict[str, tuple[Source, Node]] = {}
        for source in self.sources:
            for name, node in {node.name: node for node in top_level(source.tree.body)}.items():
                if name not in found or stubs_in(node) <= stubs_in(found[name][1]):
                    found[name] = source, node
        for name, (source, node) in list(found.items()):
            found |= {f"{name}.{method.name}": (source, method) for method in methods(node)}
        return found

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {name: node for name, (_, node) in self.homes.items()}

    @cached_property
    def _mentions(self) -> dict[str, set[str]]:
        """The words in the statements that bind each top-level name."""
        found: dict[str, set[str]] = {}
        for source in self.sources:
            for node in top_level(source.tree.body):
                found.setdefault(node.name, set()).update(words(node))
            for statement in source.tree.body:
                for target in statement.targets if isinstance(statement, ast.Assign) else []:
                    for name in words(target):
                        found.setdefault(name, set()).update(words(statement.value))  # type: ignore[attr-defined]
        return found

    def reach(self, roots: Iterable[str], stop: Collection[str] = ()) -> set[str]:
        """The words that these top-level names lead to. Those in `stop` are reached, and not followed."""
        seen, waiting = set[str](), list(roots)
        while waiting:
            if (name := waiting.pop()) not in seen:
                seen.add(name)
                waiting += [] if name in stop else self._mentions.get(name, ())
        return seen

    def place_of(self, name: str) -> Place:
        source, node = self.homes[name]
        return source.place(node.lineno)

    def text_of(self, name: str) -> str:
        """With its comments."""
        source, node = self.homes[name]
        return "\n".join(source.text.split("\n")[node.lineno - 1 : node.end_lineno])

    def holder(self, file: str, line: int) -> str:
        """The innermost definition that holds a line, if any."""
        inside = (
            name
            for name, (source, node) in self.homes.items()
            if str(source.path) == file and node.lineno <= line <= (node.end_lineno or 0)
        )
        return max(inside, key=len, default="")

    def source_at(self, file: str) -> Source | None:
        return next((source for source in self.sources if str(source.path) == file), None)

    def edited(self, source: Source, line: int, text: str) -> Draft:
        """With another text on one line."""
        lines = source.text.split("\n")
        lines[line - 1] = text
        again = reparsed(replace(source, text="\n".join(lines)))
        return Draft(self.path, [again if other is source else other for other in self.sources])


def reparsed(source: Source) -> Source:
    if source.cells:
        texts = dict(zip((number for _, number in source.cells), source.texts().values(), strict=True))
        return notebook_source(source.path, source.name, [texts.get(at + 1, "") for at in range(max(texts))])
    return Source(source.path, source.name, source.text, tree=ast.Module(syntax.parse(source.text).body, []))


def top_level(body: list[ast.stmt]) -> Iterator[Node]:
    for node in body:
        if isinstance(node, Node):
            yield node
        elif isinstance(node, ast.If | ast.Try) and "__main__" not in ast.unparse(getattr(node, "test", ast.Pass())):
            yield from top_level(node.body)


def methods(node: Node) -> list[ast.FunctionDef]:
    return [item for item in node.body if isinstance(item, ast.FunctionDef)] if isinstance(node, ast.ClassDef) else []


def words(node: ast.AST) -> set[str]:
    """The names and attributes that some code mentions."""
    return {getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node)} - {""}


def statements(node: Node) -> list[ast.stmt]:
    """Its body, without docstrings, `pass` and `...`."""
    return [
        item
        for item in node.body
        if not isinstance(item, ast.Pass) and not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
    ]


def same_code(first: Node, second: Node) -> bool:
    return [ast.dump(item) for item in statements(first)] == [ast.dump(item) for item in statements(second)]


def stubs_in(node: Node) -> int:
    """How many of its functions are empty, or only raise."""
    if isinstance(node, ast.ClassDef):
        return sum(map(stubs_in, methods(node)))
    return all(isinstance(item, ast.Raise) for item in statements(node))
