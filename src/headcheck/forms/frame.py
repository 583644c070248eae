"""What the forms are told about a run: what it was given and asked for. Nothing here is a design."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from ..stages.opaque import Attend
from ..tracing import Op, Spot
from .heads import Sight


@dataclass(frozen=True)
class Setting:
    """A number with a name of its own that is none of the model's sizes. Its author chose it."""

    name: str
    value: float | None = None  # None where it is not known
    configured: bool = True  # it stands in a config, and not in the middle of the model's code
    spot: Spot | None = None

    def explains(self, number: float, bases: Iterable[float]) -> bool:
        """Whether the number is a simple power of this one, times one of the bases."""
        if not self.value or self.value < 0:
            return False
        powers = (self.value**power for power in (1, -1, 0.5, -0.5, 2))
        return any(math.isclose(power * base, number, rel_tol=2e-3) for power in powers for base in bases)


@dataclass(frozen=True, eq=False)
class Bare:
    """Attention that is handed its queries, keys and values, each (batch, heads, length, head size)."""

    query: Tensor
    key: Tensor
    value: Tensor
    output: Tensor
    attend: Attend


@dataclass(frozen=True, eq=False)
class Frame:
    kind: str
    batch: int
    heads: int
    width: int
    context: int
    time_first: bool
    sights: Mapping[str, Sight]  # by role; empty where nothing is known of who should see whom
    rows: Mapping[str, Tensor | None]  # by role: False at padding, where any output will do
    tolerance: float
    factors: Callable[[Op], list[Setting]]  # the settings behind the number that a step multiplies by
    settings: Callable[[Op], list[Setting]]  # those behind any number on a step's line
    bases: Sequence[float] = (10000.0,)  # the numbers that could be a sinusoid's base
    relative: bool = False  # the model learns a bias for each distance
    patches: bool = False  # it is told a patch size
    handed: tuple[str, str, str] | None = None  # where it is handed its queries, keys and values: the inputs' names
    bare: Bare | None = None
