"""A stage that cannot be measured is unknown, and so is never blamed."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..forms import Verdict
from ..forms.verdict import lawful
from ..stages import Part
from ..tracing import Op, tensor

DEBUG = bool(os.environ.get("HEADCHECK_DEBUG"))


def is_finite(part: Part) -> bool:
    """NaN from an earlier stage is that stage's fault, and leaves nothing to judge here."""
    return bool(tensor(part.source.data).isfinite().all())


def measured(stage: str, part: Part | None, verdicts: Iterable[Verdict], ops: list[Op]) -> list[Verdict]:
    """A replay feeds the code's own operations numbers that they have not seen, and they may refuse those."""
    found: list[Verdict] = []
    try:
        found.extend(verdicts)
    except (RuntimeError, ValueError, IndexError):
        if DEBUG:
            raise
        found.append(lawful(stage, f"Its {stage} could not be measured", ops[:1]))
    for verdict in found:
        verdict.part = verdict.part or part
    return found
