"""Reads the text, to place a finding or to hold one back: what has not happened yet may happen later."""

from __future__ import annotations

import ast
import re

from headcheck.loop.code import Code, Spot, Stack, holds
from headcheck.loop.record import Record


def may_yet_step(record: Record, code: Code, unless: str | None = None) -> bool:
    """Whether a call of `step` has not run, and could: at the end of an epoch, say. `unless` is in others' names."""
    if record.ending.kind == "finished":
        return False
    training = record.steps[-1].stack if record.steps else record.backwards[-1].stack
    if not code.loops(training):  # a library runs the loop, and makes its own calls
        return True
    updates = (spot for mark in record.marks if mark.kind == "update" for spot in mark.stack)
    ran = {(spot.file, spot.line) for spot in (*updates, *record.scheduled)}
    calls = [(file, node) for file, node in _calls(code) if isinstance(node, ast.Attribute) and node.attr == "step"]
    calls = [(file, node) for file, node in calls if unless is None or unless not in ast.unparse(node).lower()]
    known = {ast.unparse(node) for file, node in calls if (file, node.lineno) in ran}
    return any(
        ast.unparse(node) not in known and not _is_outside(Spot(file, node.lineno, 0), training, code)
        for file, node in calls
    )


def never_steps(record: Record, code: Code) -> bool:
    """Whether there is an optimiser and no call to step it, however long the gradients were to be accumulated."""
    return bool(record.optimisers and record.backwards) and not may_yet_step(record, code, unless="sched")


def is_used(name: str, code: Code) -> bool:
    """Whether anything calls the object in this variable, other than to read from it."""
    use = re.compile(rf"(.*\.)?{re.escape(name)}(\.(?!get_last|state_dict|load_state)\w+)?")
    return any(use.fullmatch(ast.unparse(node)) for _, node in _calls(code))


def where_built(update: Stack, code: Code) -> Spot | None:
    """For a line in a hand-written optimiser's class, the line that builds one. Otherwise the line itself."""
    for spot in update[-1:]:
        owners = [
            node.name for node in code.nodes(spot.file) if isinstance(node, ast.ClassDef) and holds(node, spot.line)
        ]
        is_optimiser = len(update) > 1 and ".backward(" not in ast.unparse(code.around(spot)[0])
        built = [
            Spot(file, node.lineno, 0) for file, node in _calls(code) if ast.unparse(node).rpartition(".")[2] in owners
        ]
        return built[0] if len(built) == 1 and is_optimiser else spot
    return None


def _calls(code: Code) -> list[tuple[str, ast.expr]]:
    """What is called, anywhere in the learner's files."""
    return [(file, node.func) for file in code.files() for node in code.nodes(file) if isinstance(node, ast.Call)]


def _is_outside(call: Spot, training: Stack, code: Code) -> bool:
    """Whether it stands beside the outermost loop of the training, so that it runs once at most."""
    spot, _ = code.loops(training)[0]

    def function(at: Spot) -> list[ast.stmt]:
        return [node for node in code.around(at) if isinstance(node, ast.FunctionDef)]

    return call.file == spot.file and function(call) == function(spot) and not code.loops((call,))
