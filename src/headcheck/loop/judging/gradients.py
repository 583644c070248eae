"""Whether each gradient is used once, and clipped while that still has an effect."""

from __future__ import annotations

from headcheck.loop.code import Code, Stack
from headcheck.loop.record import Mark, Record

from .verdict import NO_STEPS, Slip, Unseen, Verdict, innermost, learns


def gradients_are_cleared(record: Record, code: Code) -> Verdict:
    """No step applies a gradient that an earlier step has applied."""
    if not learns(record):
        return NO_STEPS
    if len(record.steps) < 2:
        return Unseen("a second step, which would show whether gradients are cleared")
    stale = [step for step in record.steps if step.stale is not None]
    if len(stale) < min(2, len(record.steps) - 1):
        return None
    cleared = (mark.stack for mark in record.marks if mark.kind == "clear")  # too seldom, or only some of them
    usual = stale[-1].stale if stale[-1].passes > 1 else record.backwards[-1].stack
    evidence = f"{len(stale)} of {len(record.steps)} steps applied old gradients again."
    return Slip("gradients-not-zeroed", innermost(*cleared, usual), evidence)


def every_gradient_is_used(record: Record, code: Code) -> Verdict:
    """Gradients that are accumulated over several batches all reach the step."""
    if not learns(record):
        return NO_STEPS
    used = {each.stack for each in record.backwards[:-1] if each.cleared is None}
    wasted = [each for each in record.backwards if each.cleared is not None and each.stack in used]
    if len(wasted) < max(2, len(record.steps) - 1):  # now and then, a script may drop a batch on purpose
        return None
    evidence = f"The gradients of {len(wasted)} of {len(record.backwards)} backward passes were cleared unused."
    return Slip("gradients-discarded", innermost(wasted[-1].cleared, wasted[-1].stack), evidence)


def clipping_comes_before_the_step(record: Record, code: Code) -> Verdict:
    """Gradients are clipped after `backward`, at their true scale, and before the step."""
    if not learns(record):
        return NO_STEPS
    marks = [mark for mark in record.marks if mark.kind != "clear"]
    kind = "clip" if any(mark.kind == "clip" for mark in marks) else "scale"  # which is how it is done inline
    clips: dict[Stack, list[tuple[str, str]]] = {}
    for at, mark in enumerate(marks):
        if mark.kind == kind:
            clips.setdefault(mark.stack, []).append((_nearest(marks[:at][::-1]), _nearest(marks[at + 1 :])))
    if not clips:
        return Unseen("any clipping", matters=False)
    reasons = {stack: _misplacement(between, kind) for stack, between in clips.items()}
    if not all(reasons.values()):
        return None
    stack, reason = next(iter(reasons.items()))
    return Slip("clip-misplaced", innermost(stack), reason)


def _nearest(marks: list[Mark]) -> str:
    return next((mark.kind for mark in marks if mark.kind in ("backward", "unscale", "update")), "")


def _misplacement(between: list[tuple[str, str]], kind: str) -> str:
    """From what came before and after each time that one line clipped."""
    before, after = map(set, zip(*between, strict=True))
    if "unscale" in after and "update" not in after and before == {"backward"} and kind == "clip":
        return "It runs before the scaler's `unscale_`, on gradients that are still multiplied by the loss scale."
    if after & {"update", "unscale"} or before <= {"backward", "unscale"}:
        return ""
    return "Each time, the gradients that it saw had been applied already, or were yet to be worked out."
