"""Finds the line of a slip in a classifier's head."""

from __future__ import annotations

from collections.abc import Iterator

from ..suite.pooling import clipped_scores, head_steps
from ..tracing import Spot
from .cause import Cause, Scene

READS, FREE = ("head_reads_past_the_first_token", "result_depends_on_the_image"), "class_scores_are_free"


def explain(scene: Scene) -> Iterator[Cause]:
    for check in filter(scene.failed, READS):
        message = "The head reads a position that has seen no other token."
        yield Cause(None, pooling_line(scene) or scene.own_spot, message, (check,))
    if scene.failed(FREE) and (clipping := clipped_scores(scene.unit)):
        message = "Scores for the classes must be free to take any value. This step squashes them."
        yield Cause(None, clipping.spot, message, (FREE,))


def pooling_line(scene: Scene) -> Spot | None:
    """The first step after the last block that leaves fewer vectors than it was given."""
    steps = (op for op in head_steps(scene.unit) if op.name not in ("linear", "matmul", "addmm"))
    return next((op.spot for op in steps if op.outputs[0].size < op.live_inputs[0].size), None)
