"""Names the slips in tiled attention, which is right with one tile and wrong with more."""

from __future__ import annotations

import ast
from collections.abc import Iterator

import torch
from torch import Tensor

from ..forms import agree, merge_heads, split_heads
from ..harness import Crash, Unit
from ..harness.text.syntax import words
from ..stages.ops import LAYOUT
from ..tracing import Spot
from .cause import Cause, Scene

CHECK = "tile_size_does_not_matter"
TILE = 3


def explain(scene: Scene) -> Iterator[Cause]:
    if not scene.subject.signature.having("tile"):
        return
    whole, ragged = (scene.subject.build(scene.subject.probe.but(length=length)) for length in (2 * TILE, 2 * TILE + 2))
    options = [(total, output) for total in (True, False) for output in (True, False)]
    rescales = next((option for option in options if _reproduces(whole, *option)), None)
    if rescales is not None and not all(rescales):
        yield Cause("online-rescale-wrong", _accumulating(whole, total=not rescales[0]), checks=(CHECK,))
    if rescales is not None and not _reproduces(ragged, *rescales):
        tile = scene.subject.signature.having("tile")
        rounds_down = scene.search(
            lambda n: isinstance(getattr(n, "op", None), ast.FloorDiv) and words(n).intersection(tile)
        )
        yield Cause(
            "online-ragged-tail",
            next(rounds_down, None) or next(scene.search(lambda n: isinstance(n, ast.For))),
            checks=(CHECK,),
        )


def _reproduces(unit: Unit, rescales_total: bool, rescales_output: bool) -> bool:
    inputs = unit.input()
    layers = unit.judged(inputs.with_options(tile=unit.case.length)).layers
    if not layers or layers[0].scale is None or inputs.values is None:
        return False
    scores = (layers[0].products * layers[0].scale).masked_fill(layers[0].hidden, -torch.inf)
    expected = _online(scores, split_heads(inputs.values, unit.heads), rescales_total, rescales_output)
    try:
        return agree(unit(inputs.with_options(tile=TILE)), merge_heads(expected), unit.subject.tolerance)
    except Crash:
        return False


def _online(scores: Tensor, values: Tensor, rescales_total: bool, rescales_output: bool) -> Tensor:
    peak = torch.full_like(scores[..., :1], -torch.inf)
    total = output = torch.zeros(())
    for tile, tile_values in zip(scores.split(TILE, -1), values.split(TILE, -2), strict=True):
        new_peak = torch.maximum(peak, tile.amax(-1, keepdim=True))
        powers, rescale = (tile - new_peak).exp(), (peak - new_peak).exp()
        total = total * (rescale if rescales_total else 1) + powers.sum(-1, keepdim=True)
        output = output * (rescale if rescales_output else 1) + powers @ tile_values
        peak = new_peak
    return output / total


def _accumulating(unit: Unit, total: bool) -> Spot | None:
    """The line that adds a tile's sum, or its output, to the running one."""
    anatomy = unit.dissect(unit.input().with_options(tile=TILE))
    makers = (
        {op for op in anatomy.ops if op.name == "sum"}
        if total
        else {s.mix for a in anatomy.attentions for s in a.sites}
    )
    for op in anatomy.ops:
        if any(value.op in makers for value in op.inputs):
            if op.name == "add":
                return op.spot
            makers |= {op} if op.name in LAYOUT or op.name == "mul" else set()
    return None
