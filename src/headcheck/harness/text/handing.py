"""Which modules a constructor is handed ready-built, going by how the script calls it, or else by their names."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from ...loading import Definition
from .syntax import methods, nodes, word

Named = Callable[[str, Definition], Definition | None]  # what a name stands for, near a definition


def script_of(trees: Iterable[ast.Module]) -> list[ast.AST]:
    """The code that sets a model up for use. A class, or a function that returns the model, is run instead."""
    top = (nodes(statement) for tree in trees for statement in tree.body)
    script = (code for code in top if not any(isinstance(node, ast.ClassDef | ast.Return) for node in code))
    return [node for code in script for node in code if isinstance(node, ast.Call | ast.Assign)]


def find_handed(definition: Definition, script: list[ast.AST], named: Named) -> dict[str, Definition]:
    constructor = methods(definition.node).get("__init__")
    if constructor is None:
        return {}
    taken = [argument.arg for argument in constructor.args.args[1:]]
    found = _halves(definition, taken, named)
    for call in (node for node in script if isinstance(node, ast.Call) and word(node) == definition.name):
        made = {word(node.targets[0]): node.value for node in script if isinstance(node, ast.Assign)}
        for name, given in [*zip(taken, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]:
            value = made.get(given.id) if isinstance(given, ast.Name) else given
            built = named(word(value), definition) if isinstance(value, ast.Call) else None
            if name and built and built is not definition and "forward" in methods(built.node):
                found.setdefault(name, built)
    return found


def _halves(definition: Definition, taken: list[str], named: Named) -> dict[str, Definition]:
    """For an `encoder` and a `decoder`, the classes that are named for them and embed their own tokens."""
    found = {}
    for name in {"encoder", "decoder"}.intersection(taken):
        half = named(name.title(), definition) or named(f"Transformer{name.title()}", definition)
        calls = [word(node).lower() for node in nodes(half.node) if isinstance(node, ast.Call)] if half else []
        if half and half is not definition and any("embed" in call for call in calls):
            found[name] = half
    return dict(sorted(found.items())) if len(found) == 2 else {}
