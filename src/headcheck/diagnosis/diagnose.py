"""Runs the explainers, and keeps one cause for each thing that is wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from ..faults import FAULTS
from ..harness.errors import DEBUG, RUN_FAILURES
from ..suite import Mismatch
from ..suite.invariant import invariants_of
from ..suite.peeking import ignores_its_window
from . import (
    additive,
    caches,
    classifiers,
    crashes,
    joins,
    layers,
    options,
    positions,
    predicting,
    stages,
    tiles,
    training,
)
from .attention_lines import window_line
from .cause import Cause, Scene
from .direct import locate


def _window(scene: Scene) -> Iterator[Cause]:
    if scene.failed(WINDOW) and ignores_its_window(scene.subject):
        yield Cause("window-ignored", window_line(scene) or scene.own_spot, checks=(WINDOW,))


WINDOW = "only_the_window_matters"
Explainer = Callable[[Scene], Iterable[Cause]]
EXPLAINERS: tuple[Explainer, ...] = (
    training.randomness, layers.softmax, positions.rotation, positions.tables, stages.explain, additive.explain,
    tiles.explain, joins.unchained, _window, predicting.loss, predicting.generation, caches.explain,
    training.registration, training.gradients, classifiers.explain, options.explain, crashes.sizes,
    crashes.explain,
)  # fmt: skip

# These spoil every stage that they touch, so a stage that is broken beside one of them says nothing more.
SWEEPING = {
    "samples-mixed", "module-built-in-forward", "not-written", "online-rescale-wrong", "online-ragged-tail",
    "padding-mask-wrong-ids", "squeeze-drops-axis",
}  # fmt: skip
# A fault on the left is only a symptom when one on the right is there too.
RANDOM = {"dropout-in-eval", "module-built-in-forward"}
SYMPTOMS = {
    "samples-mixed": RANDOM | {
        "softmax-wrong-axis", "norm-wrong-axis", "merge-heads-no-transpose", "split-heads-no-transpose",
        "mask-wrong-sample", "softmax-overflow", "squeeze-drops-axis",
    },
    "table-test-rows-leak": RANDOM | {
        "samples-mixed", "norm-wrong-axis", "softmax-wrong-axis", "split-heads-no-transpose",
        "merge-heads-no-transpose",
    },
    "parameter-unused": {
        "qkv-projection-reused", "norm-instance-shared", "final-norm-missing", "position-never-added",
        "layers-not-chained", "module-built-in-forward", "cross-attn-wrong-source", "not-written",
    },
    "cross-attn-assumes-square": {"cross-attn-wrong-source", "cross-attn-wrong-mask", "padding-mask-wrong-ids"},
    "heads-do-not-divide": {"size-hard-coded"},
    "softmax-overflow": {"softmax-missing"},
    "cross-attn-wrong-mask": {"cross-attn-wrong-source"},
    "mask-ignored": {"cross-attn-wrong-source", "mask-binary-added"},
}  # fmt: skip


def diagnose(scene: Scene) -> list[Cause]:
    """The subject's own causes. It has none where its parts' errors account for all its failures."""
    causes = [*_confirmed_by_checks(scene), *(cause for explain in EXPLAINERS for cause in _tried(explain, scene))]
    inherited = [cause for found in scene.parts.values() for cause in found]
    present = {cause.fault for cause in (*causes, *inherited)}
    causes = [cause for cause in causes if not SYMPTOMS.get(cause.fault or "", set()) & present]
    kept: list[Cause] = []
    for cause in causes:
        if not any(_covers(other, cause) for other in (*inherited, *kept, *(c for c in causes if _outranks(c, cause)))):
            kept.append(cause)
    if kept or inherited:
        return kept
    name, attempt = next(iter(scene.failures.items()))
    return [Cause(None, scene.own_spot, checks=(name,), case=attempt.case)]


def _outranks(cause: Cause, other: Cause) -> bool:
    return other.fault in (None, "crash") and cause.fault not in (None, "crash")


def _covers(known: Cause, cause: Cause) -> bool:
    if cause.fault is None:
        return known.spot == cause.spot or known.fault in SWEEPING
    if cause.fault == "crash":
        is_its_effect = known.fault == "generate-crop-wrong" and known.checks == cause.checks
        return known.spot == cause.spot or is_its_effect or (cause.spot is None and known is not cause)
    return known.fault == cause.fault


def _confirmed_by_checks(scene: Scene) -> Iterator[Cause]:
    for item in invariants_of(scene.subject.kind):
        attempt = scene.failures.get(item.short)
        if attempt and item.fault and type(attempt.error) is Mismatch and FAULTS[item.fault].severity == "error":
            yield Cause(item.fault, locate(item.fault, scene), checks=(item.short,), case=attempt.case)


def _tried(explain: Explainer, scene: Scene) -> Iterator[Cause]:
    """An explainer runs faulty code in ways that it may not survive. It then has nothing more to say."""
    if scene.subject.problem is not None and explain is not crashes.explain:
        return
    try:
        yield from explain(scene)
    except RUN_FAILURES:
        return
    except Exception:
        if DEBUG:
            raise
