"""What is left of the tokens at the top of an untrained stack, with and without shortcuts."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from ..harness import Case, Inputs, Unit
from ..harness.calling.arguments import to_ours
from ..harness.case import FIRST_TOKEN
from ..reports.words import listed
from ..stages import wire
from ..stages.body import end_of_body
from ..suite.sized import batches
from .showing import page, paragraph, table
from .specimens import Specimen
from .workshop import MODEL, Made, Workshop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEPTHS = (2, 8, 32)
ROWS, LENGTH = 8, 16
DRIFT = (
    "These tokens drift together even with shortcuts. That happens when each block adds much beside what the shortcut "
    "carries: with larger starting weights than GPT-2's, or with post-norm."
)


@dataclass
class Top:
    layers: int
    shortcuts: bool
    alike: float  # the mean cosine between two tokens of a row
    size: float  # the mean length of a token's vector


def measure(workshop: Workshop, seed: int = 0) -> list[Made[Top]]:
    return [
        workshop.run(MODEL, partial(_top, layers, shortcuts, seed)) for shortcuts in (True, False) for layers in DEPTHS
    ]


def _top(layers: int, shortcuts: bool, seed: int, specimen: Specimen) -> Top:
    subject = specimen.subject
    length = min(LENGTH, subject.limits.longest or LENGTH)
    case = Case(length=length, heads=4, head_size=8, layers=layers, causal=subject.kind == "gpt")
    unit = specimen.model(case, () if shortcuts else ("shortcuts",))
    generator = torch.Generator().manual_seed(seed)
    tokens = torch.randint(FIRST_TOKEN, subject.limits.vocabulary, (ROWS, length), generator=generator)
    x = torch.cat([_after_the_blocks(unit, inputs) for inputs in batches(unit, tokens)])
    directions = F.normalize(x, dim=-1, eps=1e-300)
    pairs = (directions @ directions.mT)[:, ~torch.eye(length, dtype=torch.bool)]
    return Top(layers, shortcuts, float(pairs.mean()), float(x.norm(dim=-1).mean()))


def _after_the_blocks(unit: Unit, inputs: Inputs) -> Tensor:
    """Before any final norm, which would hide how small the signal has become."""
    anatomy = unit.dissect(inputs)
    final = wire(anatomy).main.final
    return to_ours(unit, (final.source if final else end_of_body(anatomy)).data, inputs)


def _with(shortcuts: bool) -> str:
    return "with shortcuts" if shortcuts else "without shortcuts"


def describe(tops: list[Made[Top]]) -> str:
    rows = [
        [
            "on" if top.shortcuts else "off",
            f"{top.layers}",
            f"{top.alike:.2f}" if top.size else "-",
            f"{top.size:.1e}",
            by,
        ]
        for top, by in ((made.value, made.by) for made in tops)
    ]
    return page(
        paragraph("Random tokens go up an untrained stack. These are their vectors after the last block."),
        table(["shortcuts", "blocks", "alike", "length", "by"], rows, "lrrrl"),
        paragraph(
            '"Alike" is the mean cosine between two tokens: near 0 they are distinct, and at 1 they are the same.',
            "Attention averages, so each block without a shortcut blurs them further, and small starting weights",
            "can fade them too. A shortcut carries each token past both.",
            DRIFT * any(made.value.shortcuts and made.value.alike > 0.25 for made in tops),
        ),
    )


def draw(tops: list[Made[Top]], figure: Figure) -> None:
    left, right = figure.subplots(1, 2)
    for shortcuts in (True, False):
        some = [made for made in tops if made.value.shortcuts == shortcuts]
        label = f"{_with(shortcuts)} ({listed(made.by for made in some)})"
        left.plot(DEPTHS, [made.value.alike for made in some], "o-", label=label)
        right.semilogy(DEPTHS, [made.value.size for made in some], "o-")
    left.set(title="How alike the tokens are at the top", xlabel="blocks", ylabel="mean cosine", xticks=DEPTHS)
    right.set(title="How much signal is left", xlabel="blocks", ylabel="mean length of a vector", xticks=DEPTHS)
    right.yaxis.set_major_formatter("{x:.0e}")
    left.legend()
