"""Explains code that raises or is not written, by finding the one change of size that makes it work."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..harness import Case, Crash, Harness, Hollow
from ..harness.errors import RUN_FAILURES, NewWeights
from ..harness.text.syntax import is_stub, word
from ..tracing import Op, Spot
from .cause import Cause, Scene
from .dropped import dropped_work

SIZES = "uses_the_sizes_it_is_given"


def explain(scene: Scene) -> Iterator[Cause]:
    seen = set()
    for name, attempt in scene.failures.items():
        error, case = attempt.error, attempt.case or scene.subject.probe
        if isinstance(error, NewWeights):
            yield Cause("module-built-in-forward", error.spot, checks=(name,))
            return
        if isinstance(error, Hollow) and not _part_is_hollow(scene) and (cause := dropped_work(scene, error, name)):
            yield cause
            return
        if isinstance(error, (Crash, Hollow)) and (stub := _unwritten(scene, error)):
            yield Cause("not-written", stub, checks=(name,))
            return
        if squeeze := _stray_squeeze(scene.subject, case):
            yield Cause("squeeze-drops-axis", squeeze, checks=(name,), case=case)
            return
        if isinstance(error, Hollow) and not _part_is_hollow(scene):
            yield Cause(None, scene.own_spot, str(error), (name,))
        elif isinstance(error, Crash) and (spot := error.spots[-1] if error.spots else None) not in seen:
            seen.add(spot)
            yield _crash(scene, name, case, error, spot)
        if name == "runs" and isinstance(error, (Crash, Hollow)):
            return


def _part_is_hollow(scene: Scene) -> bool:
    """A slip in a part's numbers does not explain why the whole does no work. A part that does none may."""
    return any("runs" in cause.checks[:1] or not cause.checks for causes in scene.parts.values() for cause in causes)


def _crash(scene: Scene, name: str, case: Case, error: Crash, spot: Spot | None) -> Cause:
    subject, checks = scene.subject, (name,)
    cross = name == "keys_may_be_another_sequence"
    if subject.runs and (name == "runs" or cross):
        if (cross or subject.kind in ("decoder_block", "encoder_decoder")) and _works(
            subject, case.but(keys=case.length), cross
        ):
            return Cause("cross-attn-assumes-square", spot, checks=checks, case=case)
        full = case.but(length=case.context, keys=case.context)
        if (
            subject.probe.length == full.length
            and _works(subject, full)
            and not _works(subject, case.but(keys=case.length, batch=case.length))
        ):
            return Cause("mask-not-cropped", _outside_parts(scene, error) or spot, checks=checks, case=case)
        own = case.but(heads=subject.probe.heads, head_size=subject.probe.head_size)
        # Where it runs at the first size tried, a number counts only on the line that fails.
        typed = _typed_size(scene, {own.heads, own.head_size, own.width}, on=None if subject.stumble else spot)
        if typed and _works(subject, own):
            return Cause("size-hard-coded", typed, checks=checks, case=case)
    return Cause(
        "crash",
        spot,
        f"It stops on valid input: {error}" if spot or name == "runs" else f"Its backward pass stops: {error}",
        checks,
        case,
    )


def sizes(scene: Scene) -> Iterator[Cause]:
    """It runs, but with a number of heads or layers of its own."""
    if not scene.failed(SIZES) or isinstance(scene.failures[SIZES].error, Crash):
        return
    units = [
        scene.subject.build(scene.subject.probe.but(heads=heads, head_size=24, layers=heads - 1)) for heads in (2, 4)
    ]
    for found in (
        {layer.core.heads for unit in units for layer in unit.judged().layers},
        {len(unit.anatomy.feed_forwards) for unit in units},
    ):
        if len(found) == 1 and found != {1} and (typed := _typed_size(scene, found)):
            yield Cause("size-hard-coded", typed, checks=(SIZES,))


def _outside_parts(scene: Scene, error: Crash) -> Spot | None:
    """The innermost line that is in no part which was judged alone."""
    parts = [part.definition for part in scene.parts]
    return next((spot for spot in reversed(error.spots) if scene.outline.holding(spot) not in parts), None)


def _typed_size(scene: Scene, sizes: set[int], on: Spot | None = None) -> Spot | None:
    """Where one of these numbers is written out, other than as a default."""
    typed = scene.outline.typed_numbers(scene.subject.recipe.factory or scene.subject.definition)
    return next((spot for number, spot in typed if number in sizes - {1} and on in (None, spot)), None)


def _works(subject: Harness, case: Case, cross: bool = False) -> bool:
    try:
        unit = subject.but(failure=None).build(case)
        unit(unit.input(cross))
    except RUN_FAILURES:
        return False
    return True


def _unwritten(scene: Scene, error: Crash | Hollow) -> Spot | None:
    if isinstance(error, Crash) and error.stub:
        return error.spots[-1] if error.spots else scene.own_spot
    used = scene.outline.closure(scene.subject.definition)
    bases = {word(base) for definition in used for base in getattr(definition.node, "bases", [])}  # meant to be empty
    found = scene.outline.find((d for d in used if d.name not in bases), lambda n: is_stub(n) or _leaves_a_gap(n))
    stubs = [spot for _, spot in found]
    signs = ("None", "ellipsis", "has no attribute", "no `forward`", "does not depend")
    says_none = any(sign in str(error) for sign in signs)
    if says_none and stubs:
        return stubs[0]
    return (
        scene.own_spot
        if isinstance(error, Hollow) and any(sign in str(error) for sign in ("None", "forward"))
        else None
    )


def _leaves_a_gap(node: ast.AST) -> bool:
    """`x = ...`, as handouts have it."""
    return (
        isinstance(node, (ast.Assign, ast.Return)) and isinstance(node.value, ast.Constant) and node.value.value is ...
    )


def _stray_squeeze(subject: Harness, case: Case) -> Spot | None:
    """A `squeeze` that drops more axes on the failing case than on one whose sizes are all above 1."""
    if subject.problem is not None or not subject.runs:
        return None

    def dropped(size: Case) -> dict[Spot | None, int]:
        unit = subject.build(size)
        ops: list[Op] = [op for op in unit.trace(unit.input()).ops if op.name == "squeeze"]
        return {op.spot: op.inputs[0].data.ndim - op.outputs[0].data.ndim for op in ops}

    try:
        usual = dropped(subject.probe)
        return (
            next((spot for spot, axes in dropped(case).items() if axes > usual.get(spot, axes)), None)
            if usual
            else None
        )
    except RUN_FAILURES:
        return None
