"""Which of the learner's statements have run.

Code that headcheck compiles gets a probe before each statement and in each arm of a choice. That costs far less than
a trace hook, and leaves the hook to the tracer and the debugger. A live model is compiled already, so it is followed
with a hook, which sees lines but not the arms within one.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

PROBE = "__ran__"  # the builtin that a probe calls
Mark = tuple[str, int, int, str]  # a file, a node's line and column, and "" or the arm: "true" or "false"


def mark(file: str, node: ast.stmt | ast.expr, arm: str = "") -> Mark:
    return file, node.lineno, node.col_offset, arm


def does_something(node: ast.stmt) -> bool:
    """False for a docstring, a declaration and the like, which leave nothing to run."""
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
    return not (is_constant or is_declaration or isinstance(node, ast.Pass | ast.Global | ast.Nonlocal))


class Coverage:
    def __init__(self) -> None:
        self.ran: set[Mark] = set()  # since `start_over`
        self.built: set[Mark] = set()  # while something was being built
        self.followed: set[object] = set()  # the kinds of call that a hook has seen through

    def start_over(self) -> None:
        """Forget the calls so far. What was built stays in use, and so stays covered."""
        self.followed.clear()
        self.ran.clear()

    @contextmanager
    def building(self) -> Iterator[None]:
        before = set(self.ran)
        self.ran.clear()
        try:
            yield
        finally:
            self.built |= self.ran
            self.ran.clear()
            self.ran |= before


class LineHook:
    """For `sys.settrace`. It notes each line of some files as a mark with no column.

    A hook doubles the time of a small model, so it takes itself off a call that differs from an earlier one only in
    its tensors' numbers.
    """

    def __init__(self, coverage: Coverage, owns: Callable[[str], bool]) -> None:
        self._note, self._followed, self._owns = coverage.ran.add, coverage.followed, owns
        self._is_inside = False

    def __call__(self, frame: FrameType, event: str, _: Any) -> Any:
        if event == "line":
            self._note((frame.f_code.co_filename, frame.f_lineno, 0, ""))
        elif event == "call" and not self._owns(frame.f_code.co_filename):
            return None
        elif event == "call" and not self._is_inside:
            kind = frame.f_code, _outline(dict(frame.f_locals)), torch.is_grad_enabled()
            if kind in self._followed:
                sys.settrace(None)
                return None
            self._is_inside = True
            self._followed.add(kind)
        return self

    @contextmanager
    def installed(self) -> Iterator[None]:
        previous = sys.gettrace()
        sys.settrace(self)
        try:
            yield
        finally:
            sys.settrace(previous)


def _outline(value: Any, depth: int = 4) -> object:
    """All of an argument that code is likely to branch on."""
    if isinstance(value, dict | list | tuple) and depth:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return tuple((key, _outline(item, depth - 1)) for key, item in items)
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    if isinstance(value, torch.nn.Module):
        return value.training
    return value if isinstance(value, int | float | str) else type(value)


class Probes(ast.NodeTransformer):
    """Puts probes into the bodies of functions. Each stands on the line of what it watches."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._depth = 0  # of functions

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self._depth += 1
        node.body = self._watched([self.visit(statement) for statement in node.body])
        self._depth -= 1
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if self._depth:  # a probe gives None, so `or` gives the arm without testing it
            node.body = ast.BoolOp(ast.Or(), [self._probe(node, "true"), node.body])
            node.orelse = ast.BoolOp(ast.Or(), [self._probe(node, "false"), node.orelse])
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        for name in ("body", "orelse", "finalbody") if self._depth else ():
            if isinstance(block := getattr(node, name, None), list):
                setattr(node, name, self._watched(block))
        if self._depth and isinstance(node, ast.If) and not node.orelse:
            node.orelse = [self._statement(node, "false")]
        return node

    def _watched(self, block: list[ast.stmt]) -> list[ast.stmt]:
        return [one for node in block for one in ([self._statement(node), node] if does_something(node) else [node])]

    def _statement(self, node: ast.stmt, arm: str = "") -> ast.stmt:
        call = self._probe(node, arm)
        return ast.copy_location(ast.Expr(call), call)

    def _probe(self, node: ast.stmt | ast.expr, arm: str) -> ast.expr:
        where = ast.Constant(mark(self._file, node, arm))  # type: ignore[arg-type]
        call = ast.copy_location(ast.Call(ast.Name(PROBE, ast.Load()), [where], []), node)
        call.end_lineno, call.end_col_offset = node.lineno, node.col_offset
        return call
