"""A watched run's figures, in words for the terminal and the page, and laid out for the page's plots."""

from __future__ import annotations

import math
from dataclasses import dataclass

from headcheck.reports.words import count
from headcheck.results import Training

USUAL_RATIO = 1e-3  # a rule of thumb for the update-to-weight ratio, once warm-up is over
FIGURES = {"gradient_norm": "Gradient norm", "update_ratio": "Update-to-weight ratio"}


@dataclass(frozen=True)
class Axis:
    """A logarithmic one, between two powers of ten."""

    low: int
    high: int

    def at(self, value: float) -> float:
        """In hundredths of its length."""
        return round(100 * (math.log10(value) - self.low) / (self.high - self.low), 1)

    @property
    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1, math.ceil((self.high - self.low) / 6))]


def axis(training: Training, figure: str) -> Axis:
    values = [*_values(training, figure).values(), *[USUAL_RATIO] * (figure == "update_ratio")] or [1.0]
    return Axis(math.ceil(math.log10(min(values))) - 1, math.floor(math.log10(max(values))) + 1)


def summary(training: Training) -> list[str]:
    if not training.passes and not training.steps:
        return []
    rates = " to ".join(dict.fromkeys(f"{rate:.3g}" for rate in training.rates))
    lines = [f"{count(training.steps, 'step')}{f', at a rate of {rates}' if rates else ''}."]
    if training.first_loss is not None and training.classes:
        lines.append(
            f"First loss {training.first_loss:.2f}. An even guess among {training.classes:,} gives "
            f"ln {training.classes:,} = {math.log(training.classes):.2f}."
        )
    for figure, title in FIGURES.items():
        if values := _values(training, figure):
            ends = dict.fromkeys(pick(values, key=values.__getitem__) for pick in (min, max))
            lines.append(f"{title}: {' to '.join(f'{values[name]:.2g} ({name})' for name in ends)}.")
    return lines


def table(training: Training) -> list[str]:
    pad = max(len(layer.name) for layer in training.layers)
    rows = [("", "gradient", "update/weight")]
    rows += [(each.name, number(each.gradient_norm), number(each.update_ratio)) for each in training.layers]
    return [f"  {name:<{pad}}  {gradient:>9}  {ratio:>13}" for name, gradient, ratio in rows]


def number(value: float | None) -> str:
    return f"{value:.2g}" if value else "none"


def _values(training: Training, figure: str) -> dict[str, float]:
    return {layer.name: value for layer in training.layers if (value := getattr(layer, figure)) and value > 0}
