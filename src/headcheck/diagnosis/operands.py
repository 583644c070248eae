"""Finds the operation that raised on a line, and its operands, by working the line out again piece by piece."""

from __future__ import annotations

import ast
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from ..harness import Crash
from ..loading import Program


@dataclass
class Failed:
    """An operation that raised."""

    name: str = ""  # "matmul", "add", "view", "unpack"; empty if the line did not raise again
    operands: list[tuple[str, Any]] = field(default_factory=list)  # each one's code, and its value
    layer: nn.Module | None = None  # PyTorch's own, if it raised in there
    fed: Any = None  # that layer's input
    targets: int = 0  # the names that it unpacks into


def failed_operation(crash: Crash, program: Program) -> Failed | None:
    frames = list(traceback.walk_tb(crash.error.__traceback__))
    own = [at for at, (frame, _) in enumerate(frames) if program.owns(frame.f_code.co_filename)]
    if not own or not isinstance(crash.error, RuntimeError | ValueError | IndexError):
        return None
    frame, line = frames[own[-1]]
    statement = _statement_at(program.trees[frame.f_code.co_filename], line)
    if statement is None:
        return None
    failed = _Line(statement, {**frame.f_globals, **frame.f_locals}, crash.error).failed()
    for inner, _ in frames[own[-1] + 1 :]:
        if isinstance(inner.f_locals.get("self"), nn.Module) and "input" in inner.f_locals:
            failed.layer, failed.fed = inner.f_locals["self"], inner.f_locals["input"]
    return failed


def _statement_at(tree: ast.Module, line: int) -> ast.stmt | None:
    holding = [n for n in ast.walk(tree) if isinstance(n, ast.stmt) and n.lineno <= line <= (n.end_lineno or 0)]
    return holding[-1] if holding else None


def _inside_out(node: ast.AST) -> Iterator[ast.expr]:
    """A statement's own expressions, in the order in which Python works them out."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _inside_out(child)
    if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", None), ast.Store):
        yield node


class _Line:
    def __init__(self, statement: ast.stmt, variables: dict[str, Any], error: BaseException) -> None:
        self.statement, self.variables, self.error = statement, variables, error

    def failed(self) -> Failed:
        statement, nodes = self.statement, list(_inside_out(self.statement))
        for node in (node for node in nodes if isinstance(node, ast.BinOp | ast.Call | ast.Subscript)):
            result = self._value(node)
            if type(result) is type(self.error) and str(result) == str(self.error):
                return self._operation(node)
        if isinstance(statement, ast.AugAssign):
            return self._operation(ast.BinOp(statement.target, statement.op, statement.value))
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Subscript):
            return Failed("setitem", self._operands([target, statement.value]))
        tensors = self._operands([node for node in nodes if isinstance(node, ast.Name | ast.Attribute)])
        if isinstance(statement, ast.Assign) and isinstance(target, ast.Tuple) and "unpack" in str(self.error):
            return Failed("unpack", self._operands([statement.value]) + tensors, targets=len(target.elts))
        return Failed("", tensors)

    def _operation(self, node: ast.BinOp | ast.Call | ast.Subscript) -> Failed:
        if isinstance(node, ast.BinOp):
            name = "matmul" if isinstance(node.op, ast.MatMult) else "add"
            return Failed(name, self._operands([node.left, node.right]))
        if isinstance(node, ast.Subscript):
            return Failed("getitem", self._operands([node.value, node.slice]))
        receiver = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        given = [*receiver, *node.args, *(keyword.value for keyword in node.keywords)]
        spread = [one for each in given for one in (each.elts if isinstance(each, ast.List | ast.Tuple) else [each])]
        return Failed(ast.unparse(node.func).rpartition(".")[2].rstrip("_"), self._operands(spread))

    def _operands(self, nodes: list[ast.expr]) -> list[tuple[str, Any]]:
        return [(ast.unparse(node), self._value(node)) for node in nodes]

    def _value(self, node: ast.expr) -> Any:
        """Its value, or what it raises. It works on copies of the variables, which an in-place step would change."""
        names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        tensors = {name: held for name in names if isinstance(held := self.variables.get(name), Tensor)}
        try:
            return eval(f"({ast.unparse(node)})", self.variables | {name: t.clone() for name, t in tensors.items()})
        except Exception as error:
            return error
