"""Which of two tokens came first? The mask, the positions and the shortcuts are switched off in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch

from ..suite.lessons import ORDER_VOCABULARY, TEST_ROWS, Order, accuracy, train
from .showing import Progress, page, paragraph, table
from .specimens import Specimen
from .workshop import MODEL, Made, Workshop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEPS, LOOK_EVERY, SOLVED = 800, 25, 0.998


@dataclass(frozen=True)
class Variant:
    name: str
    layers: int = 2
    causal: bool = True
    without: tuple[str, ...] = ()


VARIANTS = (
    Variant("full model"),
    Variant("no positions", without=("positions",)),
    Variant("no mask", causal=False),
    Variant("no mask, no positions", causal=False, without=("positions",)),
    Variant("8 blocks", layers=8),
    Variant("8 blocks, no shortcuts", layers=8, without=("shortcuts",)),
)


@dataclass
class Run:
    variant: Variant
    losses: list[float]
    accuracy: float


def measure(
    workshop: Workshop, progress: Progress, steps: int = STEPS, seed: int = 0, variants: Sequence[Variant] = VARIANTS
) -> list[Made[Run]]:
    def work(variant: Variant, specimen: Specimen) -> Run:
        torch.set_num_threads(1)  # at this size more threads only wait for one another
        case = Order.case(variant.layers, variant.causal)
        task = Order(specimen.model(case, variant.without, vocabulary=ORDER_VOCABULARY))
        label = f"[{variants.index(variant) + 1}/{len(variants)}] Training: {variant.name}"

        def solved(step: int) -> bool:
            return step % LOOK_EVERY == 0 and accuracy(task, rows=100) == 1 and accuracy(task) >= SOLVED

        return Run(variant, train(task, progress.over(range(1, steps + 1), label), seed, solved), accuracy(task))

    return [workshop.run(MODEL, partial(work, variant)) for variant in variants]


def describe(runs: list[Made[Run]]) -> str:
    rows = [[run.value.variant.name, f"{len(run.value.losses)}", f"{run.value.accuracy:.2f}", run.by] for run in runs]
    return page(
        paragraph(
            "Every row holds one A and one B among other tokens, and the model must say which came first.",
            "Training stops once it has learned that.",
            f"Accuracy is on {TEST_ROWS:,} new rows, where guessing gives 0.50.",
        ),
        table(["model", "steps", "accuracy", "by"], rows, "lrrl"),
        paragraph(
            "Positions tell the order. So does the causal mask alone, since each token has seen a different past.",
            "With neither, a row is only a bag of tokens. A deep stack with no shortcuts has the information, but",
            "blurs it before it reaches the top.",
        ),
    )


def draw(runs: list[Made[Run]], figure: Figure) -> None:
    left, right = figure.subplots(1, 2)
    figure.suptitle("Which came first?")
    lines = [left.plot(range(1, len(run.value.losses) + 1), run.value.losses, linewidth=1)[0] for run in runs]
    left.set(xlabel="step", ylabel="loss")
    names = [f"{run.value.variant.name}\n({run.by})" for run in runs]
    bars = right.barh(names, [run.value.accuracy for run in runs], color=[line.get_color() for line in lines])
    right.bar_label(bars, fmt="%.2f", padding=3)
    right.axvline(0.5, color="black", linestyle=":")
    right.set(xlabel="accuracy (guessing gives 0.5)", xlim=(0, 1.12))
    right.invert_yaxis()
