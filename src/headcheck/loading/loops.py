"""Finds the loops that could run for ever. Code that runs out of time outside them is slow, and not wrong."""

from __future__ import annotations

import ast

_WITHOUT_END = ("count", "cycle", "repeat", "iter")
_GROWS = ("append", "extend", "insert")


def open_loops(tree: ast.AST) -> list[tuple[int, int]]:
    """The first and last line of each `while`, and of each `for` over something that has no end or that it adds to."""
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.While | ast.For))
    return [(loop.lineno, loop.end_lineno or 0) for loop in loops if isinstance(loop, ast.While) or _is_open(loop)]


def _is_open(loop: ast.For) -> bool:
    def called(root: ast.AST) -> list[tuple[str, str, str]]:
        return [ast.unparse(node.func).rpartition(".") for node in ast.walk(root) if isinstance(node, ast.Call)]

    endless = any(name in _WITHOUT_END and owner in ("", "itertools") for owner, _, name in called(loop.iter))
    return endless or any(name in _GROWS and owner == ast.unparse(loop.iter) for owner, _, name in called(loop))
