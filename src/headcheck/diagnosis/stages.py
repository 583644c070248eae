"""Turns the judge's verdicts into causes: one for each slip that is confirmed, and one for a stage that is broken."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

from ..forms import Layer, Verdict, agree
from ..harness import Case, Unit
from ..harness.errors import RUN_FAILURES
from ..judge import Judgement
from ..kinds import ATTENTIONS, BLOCKS
from ..results import Heatmaps
from ..stages import Attention
from ..suite import Mismatch, design_of
from ..tracing import Spot
from . import attention_lines, joins, layers, positions
from .cause import Cause, Scene
from .parting import Parting, parting

MATCHES = ("matches_sdpa", "matches_pytorch", "keys_may_be_another_sequence", "is_wired_right", "runs")
LEAKS = ("future_tokens_do_not_leak", *MATCHES)
SHOWN_BY = {
    **dict.fromkeys(["causal-leaks-next", "causal-inverted", "causal-only-in-training", "mask-ignored"], LEAKS),
    **dict.fromkeys(["position-on-batch-axis", "position-index-not-slice"], ("positions_matter", *MATCHES)),
    "norm-wrong-axis": ("each_position_is_treated_alone", "samples_are_independent", *MATCHES),
    "ffn-activation-missing": ("is_not_affine", *MATCHES),
}
# The kinds of part that are judged alone on each stage. Where one of them fails, the fault is told there.
JUDGED_IN = {
    "norm": ("norm",),
    "token map": ("feed_forward", "moe"),
    "embed": ("positions",),
    "join": BLOCKS,
    "head": (),
}
IN_ATTENTION = (*ATTENTIONS, "softmax", "rope")


@dataclass
class Seen:
    """One verdict, on one run."""

    unit: Unit
    judged: Judgement
    verdict: Verdict

    @property
    def layer(self) -> Layer | None:
        return next((layer for layer in self.judged.layers if layer.part is self.verdict.part), None)


def explain(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind in ("softmax", "positions", "rope", "additive"):
        return
    runs = list(_runs(scene))
    found = [Seen(unit, judged, v) for unit, judged in runs for v in judged.verdicts if v.fails]
    named: dict[str, Cause] = {}
    unnamed: dict[str, Cause] = {}
    for seen in found:
        stage = seen.verdict.stage
        group, parts = (stage, JUDGED_IN[stage]) if stage in JUDGED_IN else ("attention", IN_ATTENTION)
        # One run may flatter a slip, so only the runs that are made to tell slips apart may name one.
        fault = _confirmed(scene, seen, runs) if seen.verdict.faults and seen.unit.case in _cases(scene) else None
        told = scene.part_failed(*parts, unnamed=True) or (stage == "join" and joins.told_by_a_block(scene))
        if fault is not None and fault not in named and not told:
            named[fault] = _cause(scene, seen, fault)
        if fault is not None or scene.part_failed(*parts, *BLOCKS):
            unnamed[group] = Cause(None, None)
        elif group not in unnamed:
            unnamed[group] = _cause(scene, seen, None)
    told_of = {cause.spot: cause.fault for causes in scene.parts.values() for cause in causes}
    yield from (cause for cause in named.values() if told_of.get(cause.spot, cause.fault) == cause.fault)
    yield from (cause for cause in unnamed.values() if cause.spot)


def _cases(scene: Scene) -> list[Case]:
    """Each switch both ways, at sizes that tell the slips apart."""
    probe = scene.subject.probe
    masked = [probe.but(masked=True, causal=causal) for causal in (False, True)]
    wanted = [probe, probe.but(causal=True), *masked]
    wanted += [masked[0].but(batch=probe.heads), masked[1].but(keys=probe.length)] * bool(scene.subject.masks)
    wanted += [probe.but(head_size=16)] * ("rotary" in design_of(scene.subject).features)
    return list(dict.fromkeys(map(scene.subject.fit, wanted)))


def _runs(scene: Scene) -> Iterator[tuple[Unit, Judgement]]:
    failing = [scene.failures[name].case for name in (*MATCHES, "padding_may_lie_anywhere") if name in scene.failures]
    crosses = isinstance(getattr(scene.failures.get("keys_may_be_another_sequence"), "error", None), Mismatch)
    for case in dict.fromkeys([*_cases(scene), *filter(None, failing)]):
        try:
            unit = scene.subject.build(case)
            yield unit, unit.judged()
            if crosses and not case.causal:
                yield unit, unit.judged(unit.input(cross=True))
        except RUN_FAILURES:
            continue


def _confirmed(scene: Scene, seen: Seen, runs: list[tuple[Unit, Judgement]]) -> str | None:
    fault, layer = seen.verdict.faults[0], seen.layer
    if layer is not None and seen.verdict.stage == "scores" and fault.startswith("scale"):
        return _scale_at_another_size(scene, seen, layer)
    if fault == "samples-mixed" and seen.verdict.stage == "mix":
        return fault if scene.failed("samples_are_independent") else None
    if fault not in ("causal-dropped", "mask-dropped") or layer is None or layer.sight is None:
        return "causal-inverted" if fault == "causal-negated" else fault
    # A mask that has no effect on one run has several causes. The other runs tell them apart.
    others = [(one.sight, _faults(judged)) for _, judged in runs for one in judged.layers if one.role == layer.role]
    alone = [
        sight
        for sight, faults in others
        if sight and fault not in faults and (sight.causal, sight.mask is None) == (fault == "causal-dropped",) * 2
    ]
    if alone and layer.sight.causal and layer.sight.mask is not None:
        return "causal-lost-with-padding"
    with seen.unit.training():
        in_training = _faults(seen.unit.judged(seen.unit.input().but()))
    return "causal-only-in-training" if fault == "causal-dropped" and fault not in in_training else "mask-ignored"


def _faults(judged: Judgement) -> set[str]:
    return {fault for verdict in judged.of_attention for fault in verdict.faults}


def _scale_at_another_size(scene: Scene, seen: Seen, layer: Layer) -> str | None:
    """One size can flatter a scale: the root of 4 heads is also the root of a typed 4."""
    faults = list(seen.verdict.faults)
    other = _other_size(scene, seen, layer)
    if other is not None:
        faults = [fault for fault in faults if fault in _faults(other)]
    elif "scale-no-sqrt" in faults and len(faults) > 1:  # at its one size, the head size is the root of the width
        takes_one_root = attention_lines.roots_taken(scene, layer) == 1
        faults = [fault for fault in faults if (fault == "scale-no-sqrt") != takes_one_root]
    return faults[0] if len(faults) == 1 else None


def _other_size(scene: Scene, seen: Seen, layer: Layer) -> Judgement | None:
    for heads, size in ((3, 10), (6, 10), (2, 14)):
        try:
            unit = scene.subject.build(seen.unit.case.but(heads=heads, head_size=size, batch=2, length=9, keys=8))
            if unit.case.width != seen.unit.case.width and unit.judged().layers:
                return unit.judged()
        except RUN_FAILURES:
            continue
    return None


def _is_typed_in(scene: Scene, seen: Seen) -> bool:
    """A scale that stays as it is when the head size changes, and is the root of a number in the code."""
    layer = seen.layer
    other = _other_size(scene, seen, layer) if layer and layer.whole_scale and seen.verdict.stage == "scores" else None
    if layer is None or other is None or not layer.whole_scale or layer.whole_scale < 0:
        return False
    again = next((one for one in other.layers if one.role == layer.role), other.layers[0])
    stays = math.isclose(again.whole_scale or 0, layer.whole_scale, rel_tol=1e-3)
    size = layer.whole_scale**-2
    return stays and again.core.head_sizes != layer.core.head_sizes and size > 1.5 and abs(size - round(size)) < 1e-2


def _cause(scene: Scene, seen: Seen, fault: str | None) -> Cause:
    verdict = seen.verdict
    if fault is None and _is_typed_in(scene, seen):
        fault = "size-hard-coded"
    checks = ("is_wired_right", *MATCHES) if verdict.stage == "join" else SHOWN_BY.get(fault or "", MATCHES)
    shows = partial(_evidence, scene, verdict)
    message = "" if fault else verdict.message
    spot, tensors = _line(scene, seen, fault) or scene.own_spot, partial(_tensors, scene, verdict)
    return Cause(fault, spot, message, checks, seen.unit.case, shows, _heatmaps(seen), tensors=tensors)


def _line(scene: Scene, seen: Seen, fault: str | None) -> Spot | None:
    verdict, anatomy = seen.verdict, seen.judged.anatomy
    op = next(iter(verdict.ops), None)
    if anatomy is None:
        return None
    if verdict.stage == "join":
        return op.spot if op else scene.where_joined(verdict.part, anatomy) if verdict.part else None
    if verdict.stage == "token map" and op and fault in ("ffn-activation-missing", "ffn-activation-last"):
        return layers.in_sequence(scene, verdict.part, op)
    if verdict.stage == "embed" or fault == "sinusoid-wrong-frequency":
        return positions.line_of(scene, fault, verdict)
    if isinstance(verdict.part, Attention):
        return attention_lines.line_of(scene, fault, verdict, anatomy)
    return op.spot if op else None


def _evidence(scene: Scene, verdict: Verdict, case: Case) -> str:
    """What is said of the same stage on another case. It is empty if the fault does not show there."""
    try:
        verdicts = scene.subject.build(case).judged().verdicts
    except RUN_FAILURES:
        return ""
    same = (v for v in verdicts if v.stage == verdict.stage and v.fails)
    return next((v.message for v in same if not verdict.faults or set(v.faults) & set(verdict.faults)), "")


def _tensors(scene: Scene, verdict: Verdict, case: Case) -> Parting | None:
    """From the first layer in which the same stage goes wrong."""
    judged = scene.subject.build(case).judged()
    same = (v for v in judged.verdicts if v.stage == verdict.stage and v.fails)
    return next((parting(v, judged) for v in same if not verdict.faults or set(v.faults) & set(verdict.faults)), None)


def _heatmaps(seen: Seen) -> Heatmaps | None:
    """The head and sample in which the weights differ most."""
    layer = seen.layer
    if (
        layer is None
        or layer.whole_scale is None
        or layer.scale is None
        or layer.features - {"rotary", "window", "norms"}
    ):
        return None
    right = layer.scale / layer.whole_scale * layer.core.head_sizes[-1] ** -0.5 if layer.whole_scale else 0.0
    theirs, expected = layer.core.weights, (layer.products * right).masked_fill(~layer.allowed, -torch.inf).softmax(-1)
    if agree(theirs, expected, 1e-4):
        return None
    worst = int((theirs - expected).nan_to_num(1.0, 1.0, 1.0).abs().sum((2, 3)).argmax())
    rows = (weights.flatten(0, 1)[worst].tolist() for weights in (theirs, expected))
    return Heatmaps(*([[w if abs(w) < float("inf") else None for w in row] for row in table] for table in rows))
