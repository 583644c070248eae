"""Lines that must raise as soon as they are reached. A run shows only the first, and a draft often has several."""

from __future__ import annotations

import ast
import builtins
import difflib
import sys
from collections.abc import Iterable, Iterator

from torch import nn

from ...loading import Definition
from ...tracing import Spot
from .outline import Outline
from .syntax import Function, methods, nodes, word, words

LIBRARIES = ("torch", "numpy", "math")
SETS_BY_NAME = {"setattr", "vars", "__dict__", "__getattr__", "__setattr__", "add_module", "globals", "exec"}
Doom = tuple[ast.expr | ast.stmt, str]


def doomed_lines(outline: Outline, definition: Definition) -> Iterator[tuple[Spot, str]]:
    """Only lines that every build or call comes to, so that a dead branch is never blamed."""
    file = outline.file_of(definition)
    tree = outline.program.trees[file]
    found = list(_without_super(outline, definition))
    for function in _reached(definition):
        certain = list(_unconditional(function.body))
        found += _unbound_names(certain, function, tree)
        found += _misspelt(certain, function, tree)
        found += _unset_attributes(certain, outline, definition)
    return (((file, node.lineno), message) for node, message in found)


def _reached(definition: Definition) -> list[Function]:
    if not isinstance(definition.node, ast.ClassDef):
        return [definition.node]  # type: ignore[list-item]
    own = methods(definition.node)
    reached = [own[name] for name in ("__init__", "forward", "__call__") if name in own]
    for function in reached:
        called = (word(node) for node in _unconditional(function.body) if _is_of_self(node))
        reached += [own[name] for name in dict.fromkeys(called) if name in own and own[name] not in reached]
    return reached


def _unconditional(block: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in block:
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            yield from _unconditional([node.test])
        elif isinstance(node, ast.BoolOp | ast.AnnAssign):
            yield from _unconditional(node.values[:1] if isinstance(node, ast.BoolOp) else filter(None, [node.value]))
        elif not isinstance(node, ast.Try | ast.Match | ast.Lambda | ast.ClassDef | Function):
            yield node
            yield from _unconditional(ast.iter_child_nodes(node))
        if isinstance(node, ast.Return | ast.Raise):
            return


def _is_of_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and getattr(node.value, "id", 0) == "self"


def _bound_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    if isinstance(node, ast.Name | ast.arg):
        return [word(node)] * (not isinstance(getattr(node, "ctx", None), ast.Load))
    return [getattr(node, "name", "")]


def _unbound_names(certain: list[ast.AST], function: Function, tree: ast.AST) -> Iterator[Doom]:
    local = {node for inner in nodes(tree) if isinstance(inner, Function) for node in nodes(inner)[1:]}
    visible = [*nodes(function), *(node for node in nodes(tree) if node not in local)]
    bound = {name for node in visible for name in _bound_by(node)}
    bound |= {name for node in nodes(tree) if isinstance(node, ast.Global) for name in node.names}
    for node in certain if "*" not in bound and not words(tree) & {"globals", "exec"} else ():
        is_read = isinstance(node, ast.Name) and not node.id.startswith("__")
        if is_read and word(node) not in bound and not hasattr(builtins, word(node)):
            yield node, f"`{word(node)}` is not defined.{_suggestion(word(node), bound)}"  # type: ignore[misc]


def _misspelt(certain: list[ast.AST], function: Function, tree: ast.AST) -> Iterator[Doom]:
    """With no near name, it may be one that another version of the library has."""
    imported = _imported(tree)
    shadowed = {name for node in nodes(function) for name in _bound_by(node)}
    for node in (node for node in certain if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)):
        first, dot, rest = ast.unparse(node.value).partition(".")
        module = sys.modules.get(imported.get(first, "?") + dot + rest) if first not in shadowed else None
        if module and not hasattr(module, node.attr) and (near := _suggestion(node.attr, dir(module))):
            yield node, f"`{module.__name__}` has no `{node.attr}`.{near}"


def _imported(tree: ast.AST) -> dict[str, str]:
    """The libraries' modules, by the names that a file gives them."""
    found = {}
    for node in nodes(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            [name] = _bound_by(alias)
            found[name] = package + (alias.name if alias.asname else name)
    return {name: module for name, module in found.items() if module.partition(".")[0] in LIBRARIES}


def _unset_attributes(certain: list[ast.AST], outline: Outline, definition: Definition) -> Iterator[Doom]:
    """Whatever sets an attribute of that name, anywhere, is taken to set this one."""
    if outline.ancestry(definition) - {"Module", "object"} or words(definition.node) & SETS_BY_NAME:
        return
    stored = [node for node in outline.everything if isinstance(getattr(node, "ctx", None), ast.Store)]
    known = {word(node) for node in stored if isinstance(node, ast.Attribute)} | set(dir(nn.Module()))
    known |= {name for statement in definition.node.body for name in _bound_by_statement(statement)}
    known |= {node.value for node in outline.everything if isinstance(node, ast.Constant) and type(node.value) is str}
    heirs = [other for other in outline.definitions if definition.name in outline.ancestry(other)]
    for node in certain if not heirs else ():
        if _is_of_self(node) and word(node) not in known:
            near = _suggestion(word(node), known & words(definition.node))
            yield node, f"`self.{word(node)}` is never set.{near}"  # type: ignore[misc]


def _bound_by_statement(statement: ast.stmt) -> list[str]:
    inside = [statement] if isinstance(statement, Function) else nodes(statement)
    return [name for node in inside for name in _bound_by(node)]


def _without_super(outline: Outline, definition: Definition) -> Iterator[Doom]:
    constructor = methods(definition.node).get("__init__")
    if constructor is None or outline.ancestry(definition) != {"Module"}:
        return
    if not any(isinstance(node, ast.Attribute) and node.attr == "__init__" for node in nodes(constructor)):
        stores = (node for node in _unconditional(constructor.body) if isinstance(node, ast.Assign))
        for store in (node for node in stores if "nn" in words(node.value) and "self" in words(node.targets[0])):
            yield store, "A module must call `super().__init__()` before it stores a layer or a parameter."
            return


def _suggestion(name: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean `{near}`?" for near in difflib.get_close_matches(name, list(known), 1, 0.8))
