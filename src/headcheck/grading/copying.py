"""Is this a near-copy of a file in reference/? New names, comments and layout do not hide one."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Iterator
from functools import cache

from headcheck import folders

RUN = 12  # syntax nodes in a row that must agree
THRESHOLD = 0.6  # of a reference file's runs; independent work has been seen to share up to 0.4
_UNTELLING = (ast.Import, ast.ImportFrom, ast.expr_context)


def copied(sources: Iterable[str]) -> list[str]:
    """The reference files that these sources nearly hold, each with how much of it."""
    theirs = set().union(*map(_runs, sources))
    shares = {name: len(runs & theirs) / len(runs) for name, runs in reference_runs().items()}
    return [f"reference/{name} ({share:.0%})" for name, share in shares.items() if share >= THRESHOLD]


@cache
def reference_runs() -> dict[str, set[tuple[str, ...]]]:
    paths = sorted(folders.REFERENCE.rglob("*.py"))
    runs = {path.relative_to(folders.REFERENCE).as_posix(): _runs(path.read_text("utf-8")) for path in paths}
    return {name: found for name, found in runs.items() if found}


def _runs(source: str) -> set[tuple[str, ...]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
        bodies = [[word for statement in function.body for word in _shape(statement)] for function in functions]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    return {tuple(words[at : at + RUN]) for words in bodies for at in range(len(words) - RUN + 1)}


def _shape(node: ast.AST) -> Iterator[str]:
    """The kinds of node, without any name or text that a student could change."""
    if isinstance(node, _UNTELLING) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return
    yield type(node).__name__
    for child in ast.iter_child_nodes(node):
        yield from _shape(child)
