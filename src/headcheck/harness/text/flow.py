"""Follows an option forwards through the text: the names that it is stored and handed on under, and where it is read.

Names are matched as words, in any scope. So it may find too many reads, and never too few.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ...loading import Definition
from .outline import Outline
from .syntax import Function, methods, nodes, word

CHOICES = (ast.If, ast.IfExp, ast.While, ast.BoolOp, ast.Try, ast.Assert, ast.Match)


@dataclass
class Read:
    """A use of the option that does more than hand it on."""

    definition: Definition
    around: list[ast.AST]  # the node itself, and then all that hold it, the innermost first

    @property
    def function(self) -> Function | None:
        return next((node for node in reversed(self.around) if isinstance(node, Function)), None)

    @property
    def choice(self) -> ast.AST | None:
        """The innermost `if` or the like that it stands in."""
        return next((node for node in self.around if isinstance(node, CHOICES)), None)

    @property
    def may_be_skipped(self) -> bool:
        """Whether a call of its function may pass it by, or it decides what else is run."""
        exits = (node for node in nodes(self.function or self.around[0]) if isinstance(node, ast.Return))
        line = getattr(self.around[0], "lineno", 0)
        return self.choice is not None or any((node.end_lineno or 0) < line for node in exits)


class Flow:
    def __init__(self, outline: Outline, definitions: list[Definition], name: str) -> None:
        self.outline, self.names = outline, [name]
        self.reads: list[Read] = []
        parents = {child: node for d in definitions for node in nodes(d.node) for child in ast.iter_child_nodes(node)}
        for known in self.names:
            for definition in definitions:
                for node in nodes(definition.node):
                    if isinstance(getattr(node, "ctx", None), ast.Load) and word(node) == known:
                        around = [node]
                        while around[-1] in parents:
                            around.append(parents[around[-1]])
                        self._follow(Read(definition, around))

    def _follow(self, read: Read) -> None:
        node, parent = read.around[:2]
        if isinstance(parent, ast.Compare) and isinstance(parent.ops[0], ast.Is | ast.IsNot):
            return
        onwards = self._handed_to(read) or _stored_as(node, read.around[1:])
        if not onwards:
            self.reads.append(read)
            onwards = _results_of(read)
        self.names += [name for name in dict.fromkeys(onwards) if name and name not in self.names]

    def _handed_to(self, read: Read) -> list[str]:
        """The argument that it becomes, where the file calls a class or function of its own."""
        given = read.around[isinstance(read.around[1], ast.keyword)]
        call = read.around[read.around.index(given) + 1]
        called = self.outline.named(word(call), read.definition) if isinstance(call, ast.Call) else None
        if called is None or not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            return []
        function = methods(called.node).get("__init__") if called.is_class else called.node
        taken = [argument.arg for argument in function.args.args] if isinstance(function, Function) else []
        if given in call.args:
            return taken[called.is_class :][call.args.index(given) :][:1]  # type: ignore[arg-type]
        return [word(given)] if given in call.keywords and word(given) in taken else []


def _results_of(read: Read) -> list[str]:
    """The names that what is made from it goes by: those assigned, a buffer's, a list's, or the function's own."""
    statement = next(node for node in read.around if isinstance(node, ast.stmt))
    if isinstance(statement, ast.Return) and read.function:
        return [read.function.name]
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        texts = [given.value for given in call.args if isinstance(given, ast.Constant) and isinstance(given.value, str)]
        receiver = word(getattr(call.func, "value", call))
        return texts or [receiver] * (receiver != "self")
    targets = getattr(statement, "targets", None) or filter(None, [getattr(statement, "target", None)])
    each = (one for target in targets for one in getattr(target, "elts", [target]))
    return [word(one) or word(getattr(one, "value", one)) for one in each]


def _stored_as(node: ast.AST, holders: list[ast.AST]) -> list[str]:
    """The `b` of `self.b = a`, also among several."""
    parent = holders[0]
    if isinstance(parent, ast.Assign | ast.AnnAssign) and parent.value is node:
        return list(filter(None, map(word, parent.targets if isinstance(parent, ast.Assign) else [parent.target])))
    if isinstance(parent, ast.Tuple) and isinstance(statement := holders[1], ast.Assign):
        pairs = zip(getattr(statement.targets[0], "elts", []), parent.elts, strict=False)
        return [word(target) for target, value in pairs if value is node and word(target)]
    return []
