"""Why scores are divided by the root of the head size: without that, a wide head looks at one token only."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..reports.words import listed
from .showing import Progress, page, paragraph, table
from .specimens import Specimen
from .workshop import ATTENTION, Made, Workshop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KEYS = 8
TRIALS = {4: 2000, 16: 2000, 64: 2000, 256: 800, 1024: 400}  # by head size: wide projections are slow


@dataclass
class Row:
    size: int
    trials: int
    spread: float  # of the dot products
    unscaled: Made[float]  # the largest weight, on average
    scaled: Made[float]


def measure(workshop: Workshop, progress: Progress, seed: int = 0, trials: dict[int, int] = TRIALS) -> list[Row]:
    generator, rows = torch.Generator().manual_seed(seed), []
    for size in progress.over(list(trials), "Trying each head size"):
        x = torch.randn(trials[size], KEYS, size, generator=generator, dtype=torch.float64)
        # A key is its token with the channels moved along by one, so a token is no special match for itself.
        asks = torch.eye(size, dtype=torch.float64)
        offers = asks.roll(1, 0)
        spread = float((x[:, -1:] @ (x @ offers.T).mT).std())
        unscaled, scaled = (
            workshop.run(ATTENTION, partial(_top_weight, x, asks, offers, scaled)) for scaled in (False, True)
        )
        rows.append(Row(size, trials[size], spread, unscaled, scaled))
    return rows


def _top_weight(x: Tensor, asks: Tensor, offers: Tensor, scaled: bool, specimen: Specimen) -> float:
    """A trial is a query that sees every key: any of a row's or, under a causal mask, only its last."""
    queries = 1 if specimen.subject.causal == "always" else KEYS
    weights = specimen.head(asks, offers, KEYS, False, scaled)(x[: len(x) // queries])
    return float(weights[:, -queries:].amax(-1).mean())


def describe(rows: list[Row]) -> str:
    headers = ["head size", "trials", "spread of q.k", "unscaled", "by", "scaled", "by"]
    cells = [
        [f"{r.size}", f"{r.trials}", f"{r.spread:.1f}", *(c for m in (r.unscaled, r.scaled) for c in _cells(m))]
        for r in rows
    ]
    return page(
        paragraph(f"A random query meets {KEYS} random keys. How much weight does its favourite get, on average?"),
        table(headers, cells, "rrrrlrl"),
        paragraph(
            "Dot products spread like the root of the head size. Left so, softmax gives nearly everything to one key,",
            "and the others pass back almost no gradient.",
            "Divided by the root, the weight should not depend on the size.",
        ),
    )


def _cells(made: Made[float]) -> tuple[str, str]:
    return f"{made.value:.2f}", made.by


def draw(rows: list[Row], figure: Figure) -> None:
    axes, sizes = figure.subplots(), [row.size for row in rows]
    for name in ("unscaled", "scaled"):
        made = [getattr(row, name) for row in rows]
        axes.semilogx(sizes, [m.value for m in made], "o-", label=f"{name} ({listed(m.by for m in made)})")
    axes.axhline(1 / KEYS, color="grey", linestyle=":", label="an even share")
    axes.set(title=f"The largest of {KEYS} attention weights", xlabel="head size", ylabel="weight", ylim=(0, 1.02))
    axes.set_xticks(sizes, map(str, sizes))
    axes.minorticks_off()
    axes.legend()
