"""Names the slips that leave one output right and spoil training: randomness, loose weights and cut gradients."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from torch import nn

from ..forms import agree
from ..harness.text.syntax import methods
from ..harness.using.usage import unregistered, weights_meant_for_use
from ..harness.weights import Weight, follow
from ..stages.ops import RANDOM
from ..stages.owners import noise
from ..suite import Mismatch, has_gradients
from ..tracing import Op, Replay, Value, ancestors, like, numbers
from .cause import Cause, Scene
from .direct import assignment_to

REPEATABLE, REGISTERED, REACHED = "eval_mode_is_repeatable", "weights_are_registered", "every_weight_gets_a_gradient"
GRADIENTS = (REACHED, "gradients_match_sdpa", "matches_transformer_layers", "matches_pytorch")


def randomness(scene: Scene) -> Iterator[Cause]:
    if not scene.failed(REPEATABLE):
        return
    unit = scene.subject.untouched(scene.subject.probe)
    ops = unit.trace(unit.input()).ops
    dropping = next((op for op in ops if op.name == "dropout" and op.kwargs["active"]), None)
    if dropping is not None:
        yield Cause("dropout-in-eval", dropping.spot, checks=(REPEATABLE,))
    drawing = next((op for op in ops if op.name in RANDOM), None)
    if drawing is not None:
        yield Cause(None, drawing.spot, "This draws random numbers in eval mode, so no two calls agree.", (REPEATABLE,))


def registration(scene: Scene) -> Iterator[Cause]:
    for weight in unregistered(scene.unit)[:1] if scene.failed(REGISTERED) else []:
        holders = [follow(scene.unit.instance.owner, weight.path[:at]) for at in range(len(weight.path))]
        at = next((at for at, holder in enumerate(holders) if not isinstance(holder, nn.Module)), len(holders))
        spot = assignment_to(scene, weight.path[at - 1], holders[at - 1])
        if at < len(holders):
            yield Cause("modules-in-plain-list", spot, checks=(REGISTERED,))
        else:
            yield Cause(None, spot, f"`{weight.name}` is a plain tensor. Wrap it in `nn.Parameter`.", (REGISTERED,))


def gradients(scene: Scene) -> Iterator[Cause]:
    if not any(isinstance(getattr(scene.failures.get(name), "error", None), Mismatch) for name in GRADIENTS):
        return
    unit = scene.unit
    differs_only_in_gradient = any("gradient" in str(attempt.error) for attempt in scene.failures.values())
    anatomy = (
        unit.dissect(unit.input().with_gradients(), gradients=True) if has_gradients(scene.subject) else scene.anatomy
    )
    empty = {value for op in anatomy.trace.ops for value in op.outputs if not value.size}
    ops = ancestors([anatomy.output], stop=empty)
    if scene.failed(REACHED):
        reached = {id(value.data) for op in ops for value in op.inputs}
        idle = [weight for weight in weights_meant_for_use(unit) if id(weight.array) not in reached]
        yield from (_unused(scene, weight, idle) for weight in idle[:1])
    if has_gradients(scene.subject) and (scene.failed(REACHED) or differs_only_in_gradient):
        cuts = (op for op in ops if _cuts_the_gradient(op, anatomy.output))
        yield from (Cause("gradient-cut", cut.spot, checks=GRADIENTS) for cut in islice(cuts, 1))


def _cuts_the_gradient(op: Op, output: Value) -> bool:
    """Its result has no gradient, and yet moves the output. A softmax's shift has none, and does not."""
    result = op.outputs[0]
    loses = any(getattr(v.data, "requires_grad", False) for v in op.inputs) and not getattr(
        result.data, "requires_grad", False
    )
    if not (loses and result.is_real and (result.live or result.learned)):
        return False
    nudged = numbers(result.data) + 0.1 * noise(tuple(result.data.shape))
    moved = Replay([result], [output])(like(nudged, result.data))[0]
    return not agree(numbers(moved), numbers(output.data), 1e-4)


def _unused(scene: Scene, weight: Weight, idle: list[Weight]) -> Cause:
    """It is told in the innermost class of the learner's that does use some of its weights."""
    owner = scene.unit.instance.owner
    busy = [other.path for other in scene.unit.instance.weights if other not in idle]
    layers = [
        at
        for at in range(len(weight.path))
        if scene.subject.definition.is_class and scene.outline.named(type(follow(owner, weight.path[:at])).__name__)
        if any(path[:at] == weight.path[:at] for path in busy)
    ]
    at = layers[-1] if layers else 0
    holder = scene.outline.named(type(follow(owner, weight.path[:at])).__name__, scene.subject.definition)
    forward = methods(holder.node).get("forward") if holder else None
    missing = (scene.outline.file_of(holder), forward.body[-1].lineno) if holder and forward else scene.own_spot
    name = ".".join(map(str, weight.path[: at + 1]))
    message = f"`{name}` is built, and never affects the output."
    return Cause("parameter-unused", scene.where_discarded([weight.array]) or missing, message, (REACHED,))
