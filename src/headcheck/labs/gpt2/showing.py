"""The report of a comparison with GPT-2, and its plot."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ...reports.words import label, sentence
from ..showing import page, paragraph, table
from .comparison import DIVERGES, TOLERANCE, Comparison

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def describe(result: Comparison) -> str:
    if result.obstacles:
        return page(
            paragraph(f"NO MATCH: the weights of {result.model} do not fit the design of {result.name}."),
            table(["yours", "GPT-2"], result.obstacles, "ll"),
            _faults(result) or paragraph("Your design may well be valid. To hold these weights, it must be GPT-2's."),
        )
    compared = "log-probabilities" if result.as_logs else "logits"
    size = f"differ by up to {result.gap:.2g}" if math.isfinite(result.gap) else "are not finite, or of another shape,"
    headline = paragraph(
        f"{'MATCH' if result.matches else 'NO MATCH'}: with the weights of {result.model}, the {compared} of",
        f"{result.name} and of `transformers` {size} on {result.length} tokens. The limit is {TOLERANCE}.",
    )
    texts = "\n".join(f"{writer}: {text}".replace("\n", "\\n") for writer, text in result.texts.items())
    return page(headline, "" if result.matches else _explanation(result), texts, *map(paragraph, result.remarks))


def _explanation(result: Comparison) -> str:
    rows = [[difference.yours, difference.theirs, f"{cost:.2g}"] for difference, cost in result.costs]
    if not rows:
        verdict = "No difference of design was found that explains it."
    elif result.is_explained:
        verdict = "That explains the whole gap: GPT-2, changed in the same way, gives your output."
    else:
        verdict = (
            f"That is not all: GPT-2, changed in the same way, still differs from yours by {result.unexplained:.2g}."
        )
    return page(
        paragraph(f"The first layer that diverges: {result.first_to_diverge}.") if result.first_to_diverge else "",
        table(["yours", "GPT-2", "gap from this alone"], rows, "llr") if rows else "",
        paragraph(
            verdict,
            f"Your code has a switch for biases: try {result.switches}." if result.switches else "",
            "" if result.is_explained or result.faults else f"To look for a slip, run: {result.check_command}",
        ),
        _faults(result),
    )


def _faults(result: Comparison) -> str:
    lines = [
        paragraph(f"{label(f)}{f' at {f.place}' if f.place else ''}: {sentence(f.message)}") for f in result.faults
    ]
    return "\n".join(["The checks find:", *lines, f"For the details, run: {result.check_command}"]) if lines else ""


def draw(result: Comparison, figure: Figure) -> None:
    axes = figure.subplots()
    axes.set_title(f"{result.name} against {result.model}")
    if not result.stages:
        axes.text(0.5, 0.5, "The weights do not fit this design, so nothing was compared.", ha="center")
        axes.set_axis_off()
        return
    names = list(result.stages)
    axes.semilogy([max(gap, 1e-9) for gap in result.stages.values()], "o-", markersize=4)
    axes.axhline(DIVERGES, color="grey", linestyle=":", label="above this, it is more than rounding")
    marked = [at for at, name in enumerate(names) if "," not in name or name.endswith("first norm")]
    axes.set_xticks(marked, [names[at].partition(",")[0] for at in marked], rotation=40, ha="right")
    axes.set_ylabel("gap, as a share of the stage's largest number")
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.legend()
