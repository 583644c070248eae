"""The comparisons that properties make. A failed one says what differed, in numbers."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..forms import Verdict, agree
from ..forms.verdict import show
from ..harness import Harness, Inputs, NotApplicable, Unit
from ..harness.errors import Unknown
from .design import design_of

Item = TypeVar("Item")
# The driver sets this to the subject's, which follows from the lowest precision that its code uses.
tolerance: ContextVar[float] = ContextVar("tolerance", default=3e-5)


class Mismatch(AssertionError):
    """An invariant does not hold."""

    compared: tuple[Tensor, Tensor] | None = None  # the learner's and the expected, where it is two tensors that differ


class NoEffect(Mismatch):
    """The positive half of an invariant does not hold. That confirms no fault by name."""


class NotFinite(Mismatch):
    """A comparison met NaN. That fails it, and confirms no fault by name."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Mismatch(otherwise)


def some(items: Iterable[Item], otherwise: str) -> list[Item]:
    """What a check looks at. A loop over nothing would pass, so the check is skipped instead."""
    found = list(items)
    if not found:
        raise NotApplicable(otherwise)
    return found


def finite(numbers: Tensor) -> Tensor:
    """For a check that NaN would pass, as it passes any test for a difference. It is another check's to report."""
    if not numbers.isfinite().all():
        raise NotApplicable("its numbers are not finite here")
    return numbers


def assert_apart(one: Tensor, other: Tensor, otherwise: str, atol: float = 1e-8, rtol: float = 1e-5) -> None:
    require(not torch.allclose(finite(one), finite(other), rtol, atol), otherwise)


def assert_same(yours: Tensor, expected: Tensor, source: str = "expected", slack: float = 1.0) -> None:
    """NaN is never the same as anything."""
    allowed = slack * tolerance.get()
    if agree(yours, expected, allowed):
        return
    require(
        yours.shape == expected.shape, f"Yours has the shape {tuple(yours.shape)}, {source} {tuple(expected.shape)}."
    )
    try:
        _assert_close(yours.detach().flatten(), expected.detach().flatten(), source, allowed)
    except Mismatch as mismatch:
        mismatch.compared = yours, expected
        raise


def _assert_close(yours: Tensor, expected: Tensor, source: str, allowed: float) -> None:
    if yours.isnan().any() or expected.isnan().any():
        at = int((yours.isnan() | expected.isnan()).long().argmax())
        raise NotFinite(f"Yours {show(yours[at])}, {source} {show(expected[at])}.")
    differing = yours != expected
    gaps = torch.where(differing, (yours - expected).abs().nan_to_num(torch.inf, torch.inf), 0.0)
    worst = int(gaps.argmax())
    largest = float(expected.nan_to_num(0.0, 0.0, 0.0).abs().max())
    require(
        gaps[worst] <= allowed * max(1.0, largest), f"Yours {show(yours[worst])}, {source} {show(expected[worst])}."
    )


def assert_exact(verdicts: list[Verdict], subject: Harness) -> None:
    """Each stage is a valid form. One with a new ingredient fails nothing, and leaves its own lines unchecked."""
    for verdict in verdicts:
        require(not verdict.fails, verdict.message)
    program = subject.recipe.outline.program
    for verdict in verdicts:
        places = dict.fromkeys(str(program.place(*op.spot)) for op in verdict.ops if op.spot)
        where = f" ({', '.join(list(places)[:3])})" if places else ""
        raise Unknown(
            f"{verdict.message}{where}. headcheck has no form for that, so those lines are held to the laws alone."
        )


def assert_differs(unit: Unit, before: Tensor, after: Tensor, what: str, rounding: float = 1e-13) -> None:
    """The positive half of an invariant. A narrow model or a new ingredient may rightly pass a change over.

    Such a case has shown nothing, and is not counted.
    """
    if not agree(finite(after), finite(before), rounding):
        return
    probe = unit.subject.probe
    telling = (unit.case.heads, unit.case.head_size, unit.case.magnitude) == (probe.heads, probe.head_size, 1.0)
    telling = telling and (unit.case.keys > 1 or unit.subject.kind not in ("softmax", "additive"))
    if telling and "lawful" not in design_of(unit.subject).features:
        raise NoEffect(f"{what} should change the output, and does not.")
    raise NotApplicable("the change that it tries does not show in this design")


def assert_matters(unit: Unit, changed: Inputs, what: str, at: Any = slice(None)) -> None:
    """A change to the unit's usual input shows in its output, at these positions."""
    assert_differs(unit, unit(unit.input())[:, at], unit(changed)[:, at], what)


def assert_finite(output: Tensor) -> None:
    broken = output[~output.isfinite()]
    require(not len(broken), f"Yours {show(broken[:1].sum())}, expected a finite number.")
