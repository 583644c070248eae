"""Names the slips in a softmax that stands alone, and finds an activation's line."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..forms import agree
from ..harness.text import names
from ..harness.text.syntax import word
from ..stages import Part
from ..tracing import Op, Spot
from .cause import Cause, Scene

AXIS = "follows_its_axis"


def softmax(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind == "softmax" and scene.failed("matches_pytorch", "runs"):
        x, output = scene.unit.input().x, scene.unit(scene.unit.input())
        sums = [op.spot for op in scene.anatomy.ops if op.name in ("sum", "softmax")]
        others = [x.softmax(0), x.softmax(1), x.flatten().softmax(0).view(x.shape)]
        if not agree(output, x.softmax(-1), 1e-4):
            fault = "softmax-wrong-axis" if any(agree(output, other, 1e-4) for other in others) else None
            yield Cause(fault, sums[-1] if sums else scene.own_spot, checks=("matches_pytorch",))
    elif scene.failed(AXIS):
        message = "Told another axis, it keeps to the last one in some of its steps."
        yield Cause(None, next(scene.search(has_fixed_axis), scene.own_spot), message, (AXIS,))


def has_fixed_axis(node: ast.AST) -> bool:
    given = [*node.args, *(keyword.value for keyword in node.keywords)] if isinstance(node, ast.Call) else []
    return any(ast.unparse(value) == "-1" for value in given)


def in_sequence(scene: Scene, part: Part | None, op: Op) -> Spot | None:
    """A step of an `nn.Sequential` runs on the line that calls it, but is chosen on the line that lists it."""
    assert part is not None
    owner = scene.outline.holding(op.spot) if op.spot else None
    if owner is None or len({step.spot for step in part.ops}) > 1:
        helpers = [call for call in op.call.outwards() if not call.holds(part.ops[0])]
        return helpers[-1].spot if helpers else op.spot
    used = [owner, *scene.outline.closure(owner)]
    for sequence, (file, _) in scene.outline.find(used, _lists_layers):
        listed = [item.lineno for item in sequence.args if names.plain(word(item)) == names.plain(op.name)]
        if listed:
            return file, listed[-1]
    return op.spot


def _lists_layers(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and [word(item) for item in node.args].count("Linear") > 1
