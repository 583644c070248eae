"""The comparisons that properties make. A failed one says what differed, in numbers."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from ..binding import Inputs, Unit
from ..oracle import agree

# The driver sets this to the subject's, which follows from the lowest precision that its code uses.
tolerance: ContextVar[float] = ContextVar("tolerance", default=3e-5)


class Mismatch(AssertionError):
    """An invariant does not hold."""


class NoEffect(Mismatch):
    """The positive half of an invariant does not hold. That confirms no fault by name."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Mismatch(otherwise)


def assert_same(yours: Tensor, expected: Tensor, source: str = "expected", slack: float = 1.0) -> None:
    """NaN counts as equal to NaN. Whether there should be any is a check of its own."""
    allowed = slack * tolerance.get()
    if agree(yours, expected, allowed):
        return
    require(
        yours.shape == expected.shape, f"Yours has the shape {tuple(yours.shape)}, {source} {tuple(expected.shape)}."
    )
    yours, expected = yours.detach().flatten(), expected.detach().flatten()
    differing = (yours != expected) & ~(yours.isnan() & expected.isnan())
    gaps = torch.where(differing, (yours - expected).abs().nan_to_num(torch.inf, torch.inf), 0.0)
    worst = int(gaps.argmax())
    largest = float(expected.nan_to_num(0.0, 0.0, 0.0).abs().max())
    require(
        gaps[worst] <= allowed * max(1.0, largest), f"Yours {_show(yours[worst])}, {source} {_show(expected[worst])}."
    )


def assert_differs(before: Tensor, after: Tensor, right: Callable[[], tuple[Tensor, Tensor]], what: str) -> None:
    """The positive half of an invariant. It is demanded only where the `right` pair differs clearly."""
    if agree(after, before, 1e-9) and not agree(*right(), 1e-2):
        raise NoEffect(f"{what} should change the output, and does not.")


def assert_matters(unit: Unit, changed: Inputs, what: str, at: Any = slice(None)) -> None:
    """A change to the unit's usual input shows in its output, at these positions, wherever it does in the oracle's."""
    pair = unit.input(), changed
    before, after = (unit(inputs)[:, at] for inputs in pair)
    assert_differs(before, after, lambda: (unit.expected(pair[0])[:, at], unit.expected(pair[1])[:, at]), what)


def assert_finite(output: Tensor) -> None:
    broken = output[~output.isfinite()]
    require(not len(broken), f"Yours {_show(broken[:1].sum())}, expected a finite number.")


def _show(number: Tensor) -> str:
    value = float(number)
    return "NaN" if value != value else f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.3e}"
