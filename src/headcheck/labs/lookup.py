"""One head learns where to look, though nothing tells it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ..suite.lessons import LENGTH, SYMBOLS, TEST_ROWS, Lookup, accuracy, train
from .showing import Progress, page, paragraph, table
from .specimens import Specimen
from .workshop import Made, Need, Refused, Workshop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HEAD = Need("attention function or class", ("head", "multi_head", "attention"), "attention.py")
STEPS = 600


@dataclass
class Lesson:
    target: int
    losses: list[float]
    accuracy: float
    before: list[float]  # the weight that the last token gives each position
    after: list[float]

    @property
    def peak(self) -> int:
        return self.after.index(max(self.after))


def measure(workshop: Workshop, progress: Progress, target: int = 2, steps: int = STEPS, seed: int = 0) -> Made[Lesson]:
    if not 0 <= target < LENGTH:
        raise Refused(f"A row has {LENGTH} positions, so the target must be from 0 to {LENGTH - 1}.")

    def work(specimen: Specimen) -> Lesson:
        torch.set_num_threads(1)  # at this size more threads only wait for one another
        task = Lookup(specimen.subject, target, seed)
        before = task.gaze().tolist()
        losses = train(task, progress.over(range(steps), "Training"), seed)
        return Lesson(target, losses, accuracy(task), before, task.gaze().tolist())

    return workshop.run(HEAD, work)


def describe(made: Made[Lesson]) -> str:
    lesson = made.value
    rows = [
        [f"{place}", f"{before:.2f}", f"{after:.2f}", "#" * round(30 * after if 0 <= after <= 1 else 0)]
        for place, (before, after) in enumerate(zip(lesson.before, lesson.after, strict=True))
    ]
    return page(
        paragraph(
            f"A row holds {LENGTH} random symbols, and its last token must name the one at position {lesson.target}.",
            f"Only {made.by} connects them. This is where the last token looks, before and after",
            f"{len(lesson.losses)} steps of training.",
        ),
        table(["position", "before", "after", ""], rows, "rrrl"),
        paragraph(
            f"Accuracy {lesson.accuracy:.2f} on {TEST_ROWS:,} new rows, where guessing gives {1 / SYMBOLS:.2f}.",
            f"It looks most at position {lesson.peak}.",
        ),
    )


def draw(made: Made[Lesson], figure: Figure) -> None:
    lesson = made.value
    figure.suptitle(f"Learning to look at position {lesson.target}, with {made.by}")
    left, right = figure.subplots(1, 2)
    left.plot(lesson.losses)
    left.set(xlabel="step", ylabel="loss")
    for shift, name in ((-0.2, "before"), (0.2, "after")):
        right.bar([place + shift for place in range(LENGTH)], getattr(lesson, name), 0.4, label=f"{name} training")
    right.set(xlabel="position", ylabel="weight from the last token", xticks=range(LENGTH))
    right.legend()
