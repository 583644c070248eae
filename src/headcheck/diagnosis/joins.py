"""Names what is wrong with a stack as a whole."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from ..kinds import BLOCKS, WHOLE
from ..stages import Anatomy
from ..tracing import Call, Spot
from .cause import Cause, Scene


def told_by_a_block(scene: Scene) -> bool:
    causes = (cause for part, found in scene.parts.items() if part.kind in BLOCKS for cause in found)
    return any(cause.checks[:1] == ("is_wired_right",) for cause in causes)


def unchained(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind in WHOLE and (spot := _unchained(scene.anatomy)):
        yield Cause("layers-not-chained", spot, checks=("uses_the_sizes_it_is_given", "every_weight_gets_a_gradient"))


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
