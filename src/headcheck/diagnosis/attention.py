"""Names the slips in attention: those with which the formula reproduces the layer's output."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from ..anatomy import Anatomy
from ..binding import Case, Hollow, Inputs, Unit
from ..binding.design import is_named_cross
from ..binding.errors import RUN_FAILURES
from ..binding.observing import Seen, observe, weights_of_part
from ..binding.subject import ATTENTIONS, MODELS
from ..oracle import Style, agree
from ..oracle.fitting import Fit, best_fit
from ..oracle.formula import Slip
from ..oracle.positions import ropes
from ..results import Heatmaps
from . import attention_lines
from .cause import Cause, Scene
from .divergence import first_divergence

MATCHES = ("matches_sdpa", "matches_pytorch", "keys_may_be_another_sequence", "runs")
LEAKS = ("future_tokens_do_not_leak", *MATCHES)
SHOWN_BY = {
    "causal-leaks-next": LEAKS,
    "causal-inverted": LEAKS,
    "causal-only-in-training": LEAKS,
    "mask-ignored": LEAKS,
}


@dataclass
class Trial:
    unit: Unit
    inputs: Inputs
    anatomy: Anatomy | None
    seen: Seen
    fit: Fit | None


def explain(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind not in (*ATTENTIONS, *MODELS, "block", "decoder_block"):
        return
    if scene.part_failed(*ATTENTIONS, "softmax", "rope", unnamed=True):
        return
    trials: list[Trial] = []
    for case in _cases(scene):
        trials += list(_trials(scene, case, trials))
    named = {cause.fault: cause for trial in reversed(trials) for cause in _named(scene, trial, trials)}
    yield from named.values()
    lost = next((trial for trial in trials if trial.fit is None), None)
    if (
        lost is not None
        and not named
        and not scene.part_failed(*ATTENTIONS, "softmax", "rope", "block", "decoder_block")
    ):
        spot, message = first_divergence(scene, lost.anatomy, lost.seen)
        yield Cause(None, spot, message, MATCHES, lost.unit.case, heatmaps=_heatmaps(lost))


def _cases(scene: Scene) -> list[Case]:
    """Each switch both ways, at sizes that tell the slips apart."""
    probe = scene.subject.probe
    masked = [probe.but(masked=True, causal=causal) for causal in (False, True)]
    wanted = [
        probe,
        probe.but(causal=True),
        *masked,
        masked[0].but(batch=probe.heads),
        masked[1].but(keys=probe.length),
    ]
    return list(dict.fromkeys(map(scene.subject.fit, wanted)))


def _trials(scene: Scene, case: Case, earlier: list[Trial]) -> Iterator[Trial]:
    try:
        unit = scene.subject.build(case)
        inputs, anatomy = unit.input(), _anatomy(unit)
        found = observe(unit, inputs, anatomy)
    except RUN_FAILURES:
        return
    for seen in found:
        observation = seen.observation
        known = [trial.fit for trial in earlier if trial.seen.role == seen.role]
        if None in known or not all(x.isfinite().all() for x in observation.inputs):
            continue
        styles = _styles(scene, seen.role)
        fits = [Fit(styles[0]), *filter(None, known)]
        fit = next(filter(observation.explained_by, fits), None) or best_fit(
            observation, styles, _more_slips(scene, inputs, seen)
        )
        yield Trial(unit, inputs, anatomy, seen, fit and _with_confirmed_scale(scene, unit, seen, fit, known))


def _anatomy(unit: Unit) -> Anatomy | None:
    try:
        return unit.dissect(unit.input())
    except Hollow:
        return None


def _styles(scene: Scene, role: str) -> list[Style]:
    style = scene.subject.choices.styles[role]
    turned = [replace(style, rope=rope) for rope in ropes(scene.outline.bases[:2]) if style.rope and rope.share == 1]
    return list(dict.fromkeys([style, *turned, replace(style, swapped=not style.swapped)]))


def _more_slips(scene: Scene, inputs: Inputs, seen: Seen) -> list[Slip]:
    """Those that depend on the file: a scale made of one of its own numbers, or the other attention's mask."""
    numbers = scene.outline.find(
        scene.outline.closure(scene.subject.definition), lambda node: isinstance(node, ast.Constant)
    )
    sizes = {node.value for node, _ in numbers if type(node.value) in (int, float) and 2 < node.value <= 4096}
    slips = [Slip("size-hard-coded", "scale", partial(_fixed, size**power)) for size in sizes for power in (-0.5, -1)]
    if seen.role == "cross":
        target = inputs.sights["self"]
        in_its_place = lambda _, visible, __: target.visible(*visible.shape[-2:])  # noqa: E731
        as_well = lambda _, visible, __: target.visible(*visible.shape[-2:]) & visible  # noqa: E731
        if target.causal or target.mask is not None:
            slips += [Slip("cross-attn-wrong-mask", "pattern", do) for do in (in_its_place, as_well)]
    if is_named_cross(scene.subject):
        slips.append(Slip("cross-attn-wrong-mask", "pattern", lambda _, visible, __: visible.tril()))
    return slips[-20:]


def _fixed(scale: float, *sizes: int) -> float:
    return scale


def _with_confirmed_scale(scene: Scene, unit: Unit, seen: Seen, fit: Fit, known: list[Fit | None]) -> Fit | None:
    """One size can flatter a scale: the root of 4 heads is also the root of a typed 4. So try another."""
    other = scene.subject.fit(unit.case.but(heads=3, head_size=10))
    if fit in known or other == unit.case or not any(slip.stage == "scale" for slip in fit.slips):
        return fit
    try:
        again = scene.subject.build(other)
        second = next(found for found in observe(again, again.input()) if found.role == seen.role)
    except RUN_FAILURES:
        return fit
    rest = tuple(slip for slip in fit.slips if slip.stage != "scale")
    options = [fit, *(replace(fit, slips=(*rest, slip)) for slip in _more_slips(scene, unit.input(), seen))]
    return next((f for f in options if seen.observation.explained_by(f) and second.observation.explained_by(f)), None)


def _named(scene: Scene, trial: Trial, trials: list[Trial]) -> Iterator[Cause]:
    if trial.fit is None:
        return
    for slip in trial.fit.slips:
        fault = _fault_of(slip, trial, [other for other in trials if other.seen.role == trial.seen.role])
        spot = attention_lines.line_of(scene, fault, slip.fault, trial.seen.part, trial.anatomy)
        shows = partial(_shows, scene, trial.seen.role, trial.fit, slip)
        yield Cause(fault, spot, "", SHOWN_BY.get(fault, MATCHES), trial.unit.case, shows, _heatmaps(trial))


def _fault_of(slip: Slip, trial: Trial, others: list[Trial]) -> str:
    """A mask that has no effect on one run has several causes. The other runs tell them apart."""
    sight, fits = trial.seen.observation.sight, [(t.seen.observation.sight, t.fit) for t in others if t.fit]
    if slip.fault == "causal-dropped":
        works_alone = any(s.causal and s.mask is None and "causal-dropped" not in fit.faults for s, fit in fits)
        return "causal-lost-with-padding" if works_alone else _unless_in_training(trial)
    if slip.fault == "mask-dropped":
        if sight.causal and any(
            s.mask is not None and not s.causal and "mask-dropped" not in fit.faults for s, fit in fits
        ):
            return "causal-lost-with-padding"
        assert trial.fit is not None
        return (
            "mask-ignored"
            if replace(trial.seen.observation, rows=None).explained_by(trial.fit)
            else "padding-mask-on-queries"
        )
    return "causal-inverted" if slip.fault == "causal-negated" else slip.fault


def _unless_in_training(trial: Trial) -> str:
    assert trial.fit is not None
    causal = replace(trial.fit, slips=tuple(slip for slip in trial.fit.slips if slip.fault != "causal-dropped"))
    with trial.unit.training():
        seen = next(found for found in observe(trial.unit, trial.inputs) if found.role == trial.seen.role)
    return "causal-only-in-training" if seen.observation.explained_by(causal) else "mask-ignored"


def _shows(scene: Scene, role: str, fit: Fit, slip: Slip, case: Case) -> bool:
    """Whether this slip, and not only another, makes a difference on a case."""
    try:
        unit = scene.subject.build(case)
        observation = next(found for found in observe(unit, unit.input()) if found.role == role).observation
        rest = replace(fit, slips=tuple(other for other in fit.slips if other is not slip))
        return not agree(observation.stages(fit).output, observation.stages(rest).output, 1e-3)
    except (*RUN_FAILURES, RuntimeError, StopIteration):
        return False


def _heatmaps(trial: Trial) -> Heatmaps | None:
    """The head and sample in which the weights differ most."""
    observation, part = trial.seen.observation, trial.seen.part
    theirs = (
        observation.stages(trial.fit).weights if trial.fit else weights_of_part(part, observation) if part else None
    )
    expected = observation.stages(
        Fit(trial.fit.style if trial.fit else trial.unit.subject.choices.styles[trial.seen.role])
    ).weights
    if theirs is None or theirs.shape != expected.shape or agree(theirs, expected, 1e-4):
        return None
    worst = int((theirs - expected).nan_to_num(1.0, 1.0, 1.0).abs().sum((2, 3)).argmax())
    rows = (weights.detach().flatten(0, 1)[worst].tolist() for weights in (theirs, expected))
    return Heatmaps(*([[w if abs(w) < float("inf") else None for w in row] for row in table] for table in rows))
