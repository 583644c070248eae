"""What is said of a stage that is not exactly a valid form."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from ..stages import Part
from ..tracing import Op


@dataclass(eq=False)
class Verdict:
    stage: str
    outcome: Literal["slip", "broken", "lawful"]
    message: str  # for a slip, the evidence
    ops: list[Op]  # the step to blame first, or all that are not known
    faults: tuple[str, ...] = ()  # the slips that reproduce it at this size
    part: Part | None = None

    @property
    def fails(self) -> bool:
        return self.outcome != "lawful"


def slip(stage: str, faults: str | Iterable[str], evidence: str, op: Op | None = None) -> Verdict:
    return Verdict(stage, "slip", evidence, [op] if op else [], (faults,) if isinstance(faults, str) else tuple(faults))


def broken(stage: str, message: str, op: Op | None) -> Verdict:
    """For a law that does not hold, or a closed stage that matches no form."""
    return Verdict(stage, "broken", message, [op] if op else [])


def lawful(stage: str, what: str, ops: Iterable[Op | None]) -> Verdict:
    """`what` completes "... , and headcheck has no form for that"."""
    return Verdict(stage, "lawful", what, list(filter(None, ops)))


def new_in(ops: Iterable[Op], known: Collection[str]) -> list[Op]:
    """The steps of a kind that no form of the stage has."""
    return [op for op in ops if op.name not in known]


def show(number: Tensor | float) -> str:
    value = float(number)
    return "NaN" if value != value else f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.3e}"


def difference(yours: Tensor, expected: Tensor) -> str:
    """The two numbers that are furthest apart."""
    yours, expected = yours.flatten(), expected.flatten()
    worst = int((yours - expected).abs().nan_to_num(float("inf")).argmax())
    return f"Yours {show(yours[worst])}, expected {show(expected[worst])}."
