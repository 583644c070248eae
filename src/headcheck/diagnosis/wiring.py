"""Names the slips in how a block's or a model's parts are joined."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from ..anatomy import Anatomy, Step, wire
from ..binding.subject import BLOCKS, MODELS
from ..tracing import Call, Spot
from .cause import Cause, Scene

SHORTCUTS = {"none": "residual-missing", "normed": "residual-from-normed", "stale": "residual-stale-input"}
WIRED = ("is_wired_right",)


def explain(scene: Scene) -> Iterator[Cause]:
    if scene.subject.weightless or scene.subject.kind == "norm":
        return
    anatomy = scene.anatomy
    wiring = wire(anatomy)
    if scene.subject.kind in MODELS and (spot := _unchained(anatomy)):
        yield Cause("layers-not-chained", spot, checks=("uses_the_sizes_it_is_given", "every_weight_gets_a_gradient"))
        return
    if scene.part_failed(*BLOCKS) and any(c.checks == WIRED for causes in scene.parts.values() for c in causes):
        return
    if wiring.lost_at is not None:
        message = "Up to here the parts are joined in a valid way; this step fits none."
        yield Cause(None, wiring.lost_at.spot, message, (*WIRED, "matches_sdpa", "matches_pytorch"))
    elif scene.subject.kind in (*BLOCKS, *MODELS):
        for step in wiring.steps:
            yield from _slips(scene, anatomy, step)


def _slips(scene: Scene, anatomy: Anatomy, step: Step) -> Iterator[Cause]:
    called_at = scene.where_joined(step.part, anatomy)
    if step.wrong_source:
        yield Cause("cross-attn-wrong-source", called_at, checks=WIRED)
    if step.shortcut != "stream":
        joined = (step.branch or step.part).output
        adding = next((op.spot for op in anatomy.ops if op.name == "add" and joined in op.inputs), None)
        yield Cause(
            SHORTCUTS[step.shortcut], called_at if step.shortcut == "none" else adding or called_at, checks=WIRED
        )
    elif step.placement == "none":
        yield Cause(None, called_at, "This sublayer has no norm, neither before it nor after its shortcut.", WIRED)


def _unchained(anatomy: Anatomy) -> Spot | None:
    """Two calls of a block, one after the other, on the very same input, of which the first is thrown away."""
    alive = {value for op in anatomy.ops for value in op.outputs}
    calls = [call for call in anatomy.trace.calls if any(call.holds(part.ops[-1]) for part in anatomy.attentions)]
    for last in calls:
        same = [call for call in anatomy.trace.calls if call.code is last.code and call.parent is last.parent]
        for first, second in pairwise(same):
            reads = [[value for value in call.values.values() if value.live] for call in (first, second)]
            if (
                reads[0]
                and reads[0] == reads[1]
                and first.results
                and first.results[0] not in alive
                and _has_both(anatomy, last)
            ):
                return second.spot
    return None


def _has_both(anatomy: Anatomy, call: Call) -> bool:
    return any(call.holds(part.ops[-1]) for part in anatomy.feed_forwards)
