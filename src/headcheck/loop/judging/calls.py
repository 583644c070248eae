"""Looks ahead in the text, only ever to hold a finding back: what has not happened yet may happen later."""

from __future__ import annotations

import ast

from headcheck.loop.code import Code, Spot, Stack
from headcheck.loop.record import Record


def may_yet_step(record: Record, code: Code) -> bool:
    """Whether the script has a call of `step` that has not run, and could: at the end of an epoch, say."""
    if record.ending.kind == "finished":
        return False
    training = record.steps[-1].stack
    if not code.loops(training):  # a library runs the loop, and makes its own calls
        return True
    ran = {(spot.file, spot.line) for mark in record.marks if mark.kind == "update" for spot in mark.stack}
    called = [(file, node.func) for file in code.files() for node in code.nodes(file) if isinstance(node, ast.Call)]
    calls = [(file, node) for file, node in called if isinstance(node, ast.Attribute) and node.attr == "step"]
    known = {ast.unparse(node) for file, node in calls if (file, node.lineno) in ran}
    return any(
        ast.unparse(node) not in known and not _is_outside(Spot(file, node.lineno, 0), training, code)
        for file, node in calls
    )


def _is_outside(call: Spot, training: Stack, code: Code) -> bool:
    """Whether it stands beside the outermost loop of the training, so that it runs once at most."""
    spot, _ = code.loops(training)[0]

    def function(at: Spot) -> list[ast.stmt]:
        return [node for node in code.around(at) if isinstance(node, ast.FunctionDef)]

    return call.file == spot.file and function(call) == function(spot) and not code.loops((call,))
