"""Names the slips in a key-value cache, by a full pass of the oracle that makes the same slip on the new tokens."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import torch
from torch import Tensor

from ..anatomy import Anatomy
from ..anatomy.ops import COMPARISONS, TRIANGLES, constants
from ..binding import Unit
from ..binding.caching import STARTS, in_pieces, next_cache, piece_of
from ..oracle import AttentionLayer, Sight, agree
from ..tracing import Spot, ancestors
from .cause import Cause, Scene

CHECK = "cached_outputs_equal_a_full_pass"
RESTARTS, TOP_LEFT, TURNED_AGAIN = FAULTS = ("cache-position-restarts", "cache-causal-top-left", "cache-keys-rerotated")
OLD = 3  # tokens in the cache


def explain(scene: Scene) -> Iterator[Cause]:
    if not scene.failed(CHECK) or scene.failed("matches_pytorch", "matches_sdpa", "runs"):
        return
    unit = scene.subject.build(scene.subject.probe.but(causal=True))
    theirs, second = in_pieces(unit, unit.input(), [OLD, unit.case.length]), _second_piece(unit)
    for slips in (some for count in range(4) for some in combinations(FAULTS, count)):
        if agree(theirs, _full_pass(unit, slips), 10 * scene.subject.tolerance):
            yield from (Cause(fault, _line(scene, fault, second), checks=(CHECK,)) for fault in slips)
            return
    joining = next((op.spot for op in second.ops if op.name in ("cat", "setitem") and constants(op)), None)
    yield Cause(None, joining or scene.own_spot, "A full pass is right; a pass through the cache is not.", (CHECK,))


def _full_pass(unit: Unit, slips: tuple[str, ...]) -> Tensor:
    inputs, true = unit.input(), torch.arange(unit.case.length)
    restarted = torch.where(true < OLD, true, true - OLD)
    positions = restarted if RESTARTS in slips else true

    def attend(layer: AttentionLayer, x: Tensor, keys: Tensor, values: Tensor, sight: Sight) -> Tensor:
        distance = (restarted if TOP_LEFT in slips else true)[:, None] - true
        mask = (distance >= 0) & (distance < (layer.style.window or len(true)))
        layer, sight = (
            replace(layer, style=replace(layer.style, window=None)),
            replace(sight, causal=False, mask=mask[None]),
        )
        twice = torch.where(true < OLD, 2 * positions, positions) if TURNED_AGAIN in slips else positions
        new = layer(x, keys, values, replace(sight, key_positions=twice))
        return torch.cat([layer(x, keys, values, sight)[:, :OLD], new[:, OLD:]], dim=1)

    return unit.network(inputs.x, None, None, {"self": Sight(positions=positions)}, attend)


def _second_piece(unit: Unit) -> Anatomy:
    inputs, cache = unit.input(), STARTS[unit.subject.cache](unit)
    result, _ = unit.run(piece_of(unit, inputs, 0, OLD, cache))
    anatomy = unit.dissect(piece_of(unit, inputs, OLD, unit.case.length, next_cache(result, cache)))
    in_pieces(unit, inputs, [1])  # leaves the cache empty
    return anatomy


def _line(scene: Scene, fault: str, anatomy: Anatomy) -> Spot | None:
    part = anatomy.attentions[0]
    turning = [op for op in part.paths["key"] if op.name == "mul" and constants(op)]
    if fault == TOP_LEFT:
        steps = [op for op in (part.sites[0].scores, *part.sites[0].between) if constants(op)]
        makers = ancestors(constants(steps[0])) if steps else []
        cuts = [op for op in makers if op.name in {"getitem", *TRIANGLES, *COMPARISONS}]
        return (cuts or makers or steps or [part.sites[0].scores])[0].spot
    if turning:
        return scene.outside_parts(turning[-1], ("rope",))
    return next(
        (
            op.spot
            for op in anatomy.trace.ops
            if op.name == "arange" or (op.name == "getitem" and op.outputs[0].learned)
        ),
        None,
    )
