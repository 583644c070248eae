"""From timings to standings: ratios to the best fused kernel, and how cost grows with length."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass, field

from headcheck.bench.shapes import Shape

FITTED_LENGTHS = 3  # growth is read from the longest few, where fixed costs matter least


@dataclass
class Row:
    """One contender at one shape. It has either a `reason` for not being timed, or figures."""

    race: str
    contender: str
    role: str
    shape: Shape
    one_head: bool = False  # the shape's heads only set the width of the input
    cached: bool = False
    reason: str = ""
    median: float = 0.0
    spread: float = 0.0  # the interquartile range
    flops: int = 0
    peak_bytes: int = 0
    error: float = 0.0
    best: Row | None = field(default=None, repr=False, compare=False)  # the fastest fused kernel at this shape

    @property
    def ratio(self) -> float | None:
        return self.median / self.best.median if self.best else None

    @property
    def gflops(self) -> float:
        return self.flops / self.median / 1e9

    @property
    def setting(self) -> str:
        """All of the shape but its length."""
        shape = self.shape
        size = f"{shape.heads} head{'s' * (shape.heads > 1)} of {shape.head_size}"
        size += f", {shape.kv_heads} for keys and values" * bool(shape.kv_heads)
        mask = "causal" if shape.causal else "not causal"
        passes = "one new token" if shape.decoding else "forward" + " and backward" * shape.backward
        return f"{f'width {shape.width}' if self.one_head else size}, {mask}, {shape.dtype}, {passes}"


@dataclass
class Sweep:
    """The rows of one race that differ only in length and contender."""

    race: str
    setting: str
    rows: list[Row]

    @property
    def curves(self) -> dict[str, list[Row]]:
        """The timed rows of each contender that has several lengths, shortest first."""
        found: dict[str, list[Row]] = {}
        for row in sorted(self.rows, key=lambda row: row.shape.length):
            if not row.reason:
                found.setdefault(row.contender, []).append(row)
        return {name: rows for name, rows in found.items() if len(rows) > 1}


def rank(rows: list[Row]) -> dict[str, list[Sweep]]:
    """Gives each row its yardstick, and returns the sweeps by race."""
    sweeps: dict[tuple[str, Shape], Sweep] = {}
    timed = [row for row in rows if not row.reason]
    for row in timed:
        fused = [o for o in timed if o.role == "fused" and (o.race, o.shape) == (row.race, row.shape)]
        row.best = min(fused, key=lambda other: other.median, default=None)
    for row in rows:
        sweeps.setdefault((row.race, row.shape.but(length=0)), Sweep(row.race, row.setting, [])).rows.append(row)
    races: dict[str, list[Sweep]] = {}
    for sweep in sweeps.values():
        races.setdefault(sweep.race, []).append(sweep)
    return races


def growth(curve: list[Row], measure: str) -> float:
    """The power of the length that a measure follows: 1 is linear, and 2 quadratic."""
    points = [(math.log(row.shape.length), math.log(getattr(row, measure) or 1)) for row in curve[-FITTED_LENGTHS:]]
    return statistics.linear_regression(*zip(*points, strict=True)).slope
