"""What no check ran: whole definitions, and lines and branches of those that were checked."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any

from ..guard.frames import is_installed
from ..loading import LiveProgram, Program
from ..loading.coverage import Mark, does_something, mark
from ..results import Gap

_Definition = ast.ClassDef | ast.FunctionDef


def gaps_in(program: Program, used: Collection[ast.AST], only_used: bool = False) -> list[Gap]:
    """`used` holds the definitions that the checked components are made of.

    The others count too, unless `only_used` is set or they stand in a file that was only imported.
    """
    own = {definition.node for definition in program.definitions if definition.primary and not only_used}
    gaps: list[Gap] = []
    for file, tree in program.trees.items():
        nodes = list(_definitions(tree))
        survey = (_LiveSurvey if isinstance(program, LiveProgram) else _Survey)(program, file)
        for node in nodes:
            if node in used or (not own.isdisjoint(nodes) and not node.name.startswith("test_")):
                gaps += survey.of_definition(node, node.name, node in used)
            elif survey.ran_in(node):
                gaps += survey.of_definition(node, node.name, True)
    return gaps


def _definitions(node: ast.AST) -> Iterator[_Definition]:
    """The outermost ones, also where they stand under an `if` or a `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Definition):
            yield child
        elif isinstance(child, ast.stmt | ast.ExceptHandler):
            yield from _definitions(child)


def _functions(node: _Definition) -> Iterator[ast.FunctionDef]:
    if isinstance(node, ast.ClassDef):
        yield from (function for member in _definitions(node) for function in _functions(member))
    elif any(map(does_something, node.body)):
        yield node


def _choices(node: ast.AST) -> Iterator[ast.IfExp]:
    """Each `a if b else c` in a statement's own expressions."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.IfExp):
            yield child
        if not isinstance(child, ast.stmt | ast.arguments):
            yield from _choices(child)


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for holder in (node, *getattr(node, "handlers", []), *getattr(node, "cases", [])):
        yield from (getattr(holder, name, []) for name in ("body", "orelse", "finalbody"))


class _Survey:
    """One file, as the probes saw it."""

    def __init__(self, program: Program, file: str) -> None:
        self.program, self.file = program, file
        self.checked: set[Mark] = program.coverage.ran
        self.marks = self.checked | program.coverage.built

    def has(self, node: ast.stmt, marks: set[Mark]) -> bool:
        return mark(self.file, node) in marks

    def ran_in(self, node: _Definition, built_counts: bool = False) -> bool:
        marks = self.marks if built_counts else self.checked
        return any(self.has(statement, marks) for function in _functions(node) for statement in function.body)

    def of_definition(self, node: _Definition, name: str, used: bool) -> Iterator[Gap]:
        """Being built is enough only for what a checked component uses."""
        if not any(_functions(node)):
            return
        if not self.ran_in(node, built_counts=used):
            yield self._gap("definition", name, node, node, "no check ran it")
        elif isinstance(node, ast.ClassDef):
            for member in _definitions(node):
                yield from self.of_definition(member, f"{name}.{member.name}", True)
        else:
            yield from self._of_block(node.body, name)

    def _of_block(self, block: list[ast.stmt], name: str) -> Iterator[Gap]:
        for ran, group in groupby(filter(does_something, block), lambda node: self.has(node, self.marks)):
            nodes = list(group)
            if not ran:
                yield self._gap("lines", name, nodes[0], nodes[-1], "never reached")
            for node in nodes * ran:
                yield from self.of_branches(node, name)
                yield from (gap for inner in _blocks(node) for gap in self._of_block(inner, name))

    def of_branches(self, node: ast.stmt, name: str) -> Iterator[Gap]:
        """The arms that have no lines of their own."""
        arms: list[tuple[ast.If | ast.IfExp, str]] = [(one, arm) for one in _choices(node) for arm in ("true", "false")]
        if isinstance(node, ast.If) and not node.orelse:
            arms.append((node, "false"))
        for choice, arm in arms:
            if mark(self.file, choice, arm) not in self.marks:
                test = choice.test
                yield self._gap("branch", name, test, test, f"`{ast.unparse(test)}` was never {arm}")

    def _gap(self, extent: Any, name: str, first: ast.stmt | ast.expr, last: ast.stmt | ast.expr, reason: str) -> Gap:
        end = self.program.place(self.file, last.end_lineno or last.lineno)
        return Gap(extent, name, self.program.place(self.file, first.lineno), end.line, reason)


class _LiveSurvey(_Survey):
    """One file, as a trace hook saw it. The model was built before, so only what a call can reach counts."""

    def has(self, node: ast.stmt, marks: set[Mark]) -> bool:
        return any((self.file, line, 0, "") in marks for line in range(node.lineno, (node.end_lineno or 0) + 1))

    def of_definition(self, node: _Definition, name: str, used: bool) -> Iterator[Gap]:
        is_chore = node.name.startswith("_") or (is_installed(self.file) and node.name != "forward")
        if isinstance(node, ast.ClassDef) or not is_chore or self.ran_in(node):
            yield from super().of_definition(node, name, used)

    def of_branches(self, node: ast.stmt, name: str) -> Iterator[Gap]:
        return iter(())
