"""Is this a near-copy of a file in reference/? New names, comments and layout do not hide one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from headcheck import folders

RUN = 12  # syntax nodes in a row that must agree
THRESHOLD = 0.6  # of a reference file's runs; independent work has been seen to share up to 0.4
_UNTELLING = (ast.Import, ast.ImportFrom, ast.expr_context)


def copied(work: Path) -> list[str]:
    """The reference files that a file or a folder nearly holds, each with how much of it."""
    paths = [path for path in work.rglob("*") if path.is_file()] if work.is_dir() else [work]
    theirs = {run for path in paths for run in _runs(path)}
    shares = {name: len(runs & theirs) / len(runs) for name, runs in reference_runs().items()}
    return [f"reference/{name} ({share:.0%})" for name, share in shares.items() if share >= THRESHOLD]


@cache
def reference_runs() -> dict[str, set[tuple[str, ...]]]:
    paths = sorted(folders.REFERENCE.rglob("*.py"))
    return {path.relative_to(folders.REFERENCE).as_posix(): runs for path in paths if (runs := _runs(path))}


def _runs(path: Path) -> set[tuple[str, ...]]:
    from headcheck.loading.sources import read_source

    try:
        functions = [node for node in ast.walk(read_source(path, path.name).tree) if isinstance(node, ast.FunctionDef)]
        bodies = [[word for statement in function.body for word in _shape(statement)] for function in functions]
    except Exception:  # loading it will say what is wrong
        return set()
    return {tuple(words[at : at + RUN]) for words in bodies for at in range(len(words) - RUN + 1)}


def _shape(node: ast.AST) -> Iterator[str]:
    """The kinds of node, without any name or text that a student could change."""
    if isinstance(node, _UNTELLING) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        return
    yield type(node).__name__
    for child in ast.iter_child_nodes(node):
        yield from _shape(child)
