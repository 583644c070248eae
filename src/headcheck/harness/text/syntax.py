"""Small questions about the syntax tree of one definition."""

from __future__ import annotations

import ast
from functools import cache

Function = ast.FunctionDef | ast.AsyncFunctionDef


@cache
def nodes(root: ast.AST) -> list[ast.AST]:
    return list(ast.walk(root))


def word(node: ast.AST) -> str:
    """The name that a node stands for: `b` for `a.b`, `a["b"]`, `b(...)` or `b`."""
    if isinstance(node, ast.Call):
        return word(node.func)
    if isinstance(node, ast.Subscript) and isinstance(key := getattr(node.slice, "value", None), str):
        return key
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.keyword: "arg", ast.FunctionDef: "name"}
    return str(getattr(node, fields[type(node)]) or "") if type(node) in fields else ""


@cache
def words(root: ast.AST) -> frozenset[str]:
    return frozenset(map(word, nodes(root))) - {""}


def methods(node: ast.AST) -> dict[str, Function]:
    return {item.name: item for item in getattr(node, "body", []) if isinstance(item, Function)}


def is_stub(function: ast.AST) -> bool:
    """Whether it only passes, raises NotImplementedError or returns nothing."""

    def empty(statement: ast.stmt) -> bool:
        value = getattr(statement, "value", None)
        if isinstance(statement, ast.Raise):
            return "NotImplementedError" in words(statement)
        nothing = value is None or (isinstance(value, ast.Constant) and not isinstance(value.value, (int, float)))
        return isinstance(statement, (ast.Pass, ast.Expr, ast.Return)) and nothing

    return isinstance(function, Function) and all(map(empty, function.body))


@cache
def calls_of(node: ast.AST, name: str) -> list[ast.Call]:
    """Where a constructor's argument is called, by its own name or as the attribute that it was stored in."""
    inside = nodes(methods(node).get("__init__", node))
    stored = {
        ast.unparse(n.targets[0]) for n in inside if isinstance(n, ast.Assign) and getattr(n.value, "id", 0) == name
    }
    direct = [n for n in inside if isinstance(n, ast.Call) and ast.unparse(n.func) == name]
    return [*direct, *(n for n in nodes(node) if isinstance(n, ast.Call) and ast.unparse(n.func) in stored)]


@cache
def counts_tokens(node: ast.AST, name: str) -> bool:
    """Whether an argument is the number of rows of a token table, whatever it is called."""
    made = (n for n in nodes(node) if isinstance(n, ast.Assign) and word(n.value) == "Embedding")
    tables = (n.value for n in made if "pos" not in word(n.targets[0]).lower() and isinstance(n.value, ast.Call))
    return any(getattr(rows, "id", None) == name for table in tables for rows in table.args[:1])


def fields_read(tree: ast.AST, name: str) -> set[str]:
    """The attributes and keys that are taken from a name."""
    return {word(n) for n in nodes(tree) if isinstance(n, ast.Attribute | ast.Subscript) and word(n.value) == name}


def defaults_in(node: ast.AnnAssign | ast.arguments) -> list[tuple[str, ast.expr | None]]:
    """A field of a dataclass, or a function's optional arguments, with their values."""
    if isinstance(node, ast.AnnAssign):
        return [(word(node.target), node.value)]
    return [(taken.arg, value) for taken, value in zip(node.args[::-1], node.defaults[::-1], strict=False)]
