"""Explains what goes wrong with an option switched on, and finds where an ignored one should have been used."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..faults import FAULTS
from ..harness.text.syntax import nodes, word
from ..suite.heeding import ignored
from ..suite.options import code_of
from ..suite.switching import first_flaw
from ..tracing import Spot
from . import positions, stages
from .cause import Cause, Scene
from .layers import has_fixed_axis

CHECK = "holds_with_each_option_on"


def explain(scene: Scene) -> Iterator[Cause]:
    flaw = first_flaw(scene.subject) if scene.failed(CHECK) else None
    if flaw is None:
        return
    if flaw.crash is not None:
        causes = [Cause("crash", (flaw.crash.spots or [scene.own_spot])[-1], "It stops on valid input.")]
    elif flaw.variant.kind == "positions":
        causes = list(positions.tables(Scene(flaw.variant, {}), is_variant=True))
    else:
        causes = list(stages.explain(Scene(flaw.variant, {})))
    for cause in causes:
        said = cause.message or FAULTS[cause.fault or ""].headline
        message = f"With {flaw.option}: {said}"
        yield replace(cause, message=message, checks=(CHECK,), case=None, shows=lambda case: True)


def _number(test: Callable[[float], bool]) -> Callable[[ast.AST], bool]:
    return lambda node: isinstance(node, ast.Constant) and type(node.value) in (int, float) and test(node.value)  # type: ignore[arg-type]


def _counts_from_zero(node: ast.AST) -> bool:
    return word(node) == "arange" or (isinstance(node, ast.Slice) and node.lower is None and node.upper is not None)


def _fixed_rate(node: ast.AST) -> bool:
    is_dropout = isinstance(node, ast.Call) and word(node).lower() == "dropout"
    return is_dropout and any(map(_number(lambda rate: rate < 1), nodes(node)))


# What is typed in where an option of each role belongs.
STAND_INS: dict[str, Callable[[ast.AST], bool]] = {
    "base": _number(lambda base: base >= 1000 and base % 1000 == 0),
    "eps": _number(lambda eps: 0 < eps <= 1e-3),
    "dropout": _fixed_rate,
    "axis": has_fixed_axis,
    "positions": _counts_from_zero,
}


def ignored_line(scene: Scene) -> Spot | None:
    """What stands in its place, in the innermost function that is handed it; or else where it is last heard of."""
    option, code = ignored(scene.subject)[0], code_of(scene.subject)
    takers = [
        (function, spot)
        for function, spot in scene.outline.find(code, lambda node: isinstance(node, ast.FunctionDef))
        if not set(option.flow.names).isdisjoint(map(word, nodes(function.args)))
    ]
    stands_in = STAND_INS.get(option.role, lambda node: False)
    bodies = [(function.body, spot[0]) for function, spot in reversed(takers)]
    if not option.is_passed:  # it may be stored, or left in a config
        every = scene.outline.find(code[::-1], lambda node: isinstance(node, ast.FunctionDef))
        bodies += [(function.body, spot[0]) for function, spot in every]
    for body, file in bodies:
        if lines := [node.lineno for line in body for node in nodes(line) if stands_in(node)]:  # type: ignore[attr-defined]
            return file, min(lines)
    mentions = [spot for _, spot in scene.outline.find(code, lambda node: word(node) in option.flow.names)]
    return mentions[-1] if mentions else None
