"""Finds the function that does its work and then returns something else, or nothing."""

from __future__ import annotations

import ast

from ..harness import Hollow, Unit
from ..harness.errors import RUN_FAILURES
from ..harness.text.syntax import Function, is_stub, nodes
from ..stages.attention import find_sites
from ..tracing import Call, Spot, ancestors
from .cause import Cause, Scene


def dropped_work(scene: Scene, error: Hollow, check: str) -> Cause | None:
    if not any(sign in str(error) for sign in ("No attention takes part", "It returns None")):
        return None
    try:
        unit = Unit(scene.subject, scene.subject.in_layout(scene.subject.probe))
        trace = unit.trace(unit.input())
    except RUN_FAILURES:
        return None
    for site in find_sites([op for op in trace.ops if op.outputs[0].live])[-1:]:
        for call in site.mix.call.outwards():
            if site.mix not in ancestors(call.results) and (found := _last_step(scene, call)):
                spot, returns = found
                said = "What this line returns leaves out the attention that was computed before it."
                return Cause(None, spot, said if returns else "The function ends here with no `return`.", (check,))
    return None


def _last_step(scene: Scene, call: Call) -> tuple[Spot, bool] | None:
    """The last line of the function, and whether that returns a value."""
    assert call.code is not None
    holder = scene.outline.holding((call.code.co_filename, call.code.co_firstlineno))
    functions = (node for node in nodes(holder.node) if isinstance(node, Function)) if holder else ()
    function = next((node for node in functions if node.name == call.code.co_name and not is_stub(node)), None)
    if function is None:
        return None
    last = function.body[-1]
    returns = any(isinstance(node, ast.Return) and node.value for node in nodes(function))
    if returns and not (isinstance(last, ast.Return) and call.results):
        return None
    return (call.code.co_filename, last.lineno), returns
