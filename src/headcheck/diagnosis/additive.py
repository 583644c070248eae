"""Names the slips that additive attention shares with any other: those in its mask and its softmax."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from ..forms import agree
from ..harness.using.closed_forms import additive_layer
from ..stages.ops import EXPONENTIALS, constants
from ..suite.peeking import additive_weights
from .cause import Cause, Scene

CHECKS = ("matches_closed_form", "masked_tokens_change_nothing", "runs")


def explain(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind != "additive" or not scene.failed(*CHECKS):
        return
    for masked in (False, True):
        unit = scene.subject.build(scene.subject.probe.but(masked=masked))
        inputs, theirs = unit.input(), additive_weights(unit)
        assert inputs.memory is not None
        scores = additive_layer(unit).scores(inputs.x, inputs.memory)
        visible = inputs.sights["self"].visible(*scores.shape[1:])[:, 0]
        if agree(theirs, scores.masked_fill(~visible, -torch.inf).softmax(-1), 1e-4):
            continue
        ops = unit.dissect(inputs).ops
        softmax = next(op.spot for op in ops if op.name in EXPONENTIALS)
        masking = next((op.spot for op in unit.trace(inputs).ops if op.live_inputs and constants(op)), softmax)
        slips = [
            *(("softmax-wrong-axis", scores.softmax(axis), softmax) for axis in (0, 1)),
            ("mask-ignored", scores.softmax(-1), masking),
            ("mask-fill-near-zero", (scores * visible).softmax(-1), masking),
            ("mask-after-softmax", scores.softmax(-1) * visible, masking),
        ]
        named = (Cause(fault, spot, checks=CHECKS) for fault, weights, spot in slips if agree(theirs, weights, 1e-4))
        yield next(named, Cause(None, softmax, checks=CHECKS))
        return
