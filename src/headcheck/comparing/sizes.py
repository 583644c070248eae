"""Chooses one small size for both models, in the trusted model's proportions. Sizes are kept by role."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from ..harness import Harness
from ..harness.case import CONTEXTS, VOCABULARY, WINDOW
from . import lines
from .contrasts import Difference, called
from .lineup import Run, Stage

Sizes = dict[str, Any]
NOUNS = {
    "width": "width", "heads": "number of heads", "head_size": "head size", "hidden": "feed-forward width",
    "layers": "number of blocks", "vocabulary": "vocabulary", "window": "window",
    "active_experts": "number of experts for each token",
}  # fmt: skip
SMALL = {"width": 128, "hidden": 512, "layers": 6, "experts": 8}  # a model within these is left as it is
HIDDEN = 88  # unlike the other sizes, and unlike twice or half of any
SHORT = 16  # a window of at most this many tokens shows as it is
INNER = "(moe|expert|shared|routed).*(intermediate|hidden|ffn?|inter|mlp).*(size|dim|width)"  # an expert's `hidden`


def own_sizes(subject: Harness) -> Sizes:
    return dict(subject.recipe.supplier.defaults) if subject.recipe.supplier else {}


def small(real: Sizes, mine: Harness) -> Sizes:
    """The head size stays as it is, since scales and rotary frequencies are worked out from it."""
    sizes = real | {"vocabulary": VOCABULARY, "context": CONTEXTS[1]}
    if any(real.get(role, 0) > most for role, most in SMALL.items()):
        sizes |= _narrowed(real, mine)
    window = real.get("window")
    if window and SHORT < window < real.get("context", math.inf) and not _is_typed(window, mine):
        sizes["window"] = WINDOW
    return sizes


def _narrowed(real: Sizes, mine: Harness) -> Sizes:
    heads, groups = real["heads"], real["kv_heads"]
    few = min(heads, 2 if groups in (1, heads) else 4)
    few = heads if mine.limits.heads == heads else few
    sizes = {"heads": few}
    sizes["kv_heads"] = groups if few == heads else few if groups == heads else min(groups, 2)
    sizes["width"] = few * real["head_size"] if real["width"] == heads * real["head_size"] else few * 20
    if mine.limits.head_size:
        sizes["width"] = real["width"] if few == heads else sizes["width"]
    sizes["hidden"] = HIDDEN if mine.varies("hidden") else real["hidden"] * sizes["width"] // real["width"]
    sizes["expert_hidden"] = sizes["hidden"]
    sizes["layers"] = min(real["layers"], max(real.get("period", 2), 2))
    if real.get("experts") and mine.varies("experts") and mine.varies("active_experts"):
        sizes |= {"experts": min(real["experts"], 4), "active_experts": min(real.get("active_experts") or 2, 2)}
    return sizes


def _is_typed(window: int, mine: Harness) -> bool:
    typed = mine.recipe.outline.typed_numbers(mine.definition)
    return not mine.varies("window") and any(number == window for number, _ in typed)


def for_mine(sizes: Sizes, real: Sizes, mine: Harness) -> Sizes:
    """A window that they do not have is made small, so that it shows."""
    own = own_sizes(mine).get("window")
    stray = own and not real.get("window") and own < real.get("context", math.inf)
    return sizes | {"window": min(own, WINDOW) if own and stray else sizes.get("window")}


def measured(run: Run) -> Sizes:
    """The sizes that a build really has."""
    anatomy, found = run.anatomy, Sizes()
    if anatomy.sublayers:
        found["width"] = anatomy.sublayers[0].source.data.shape[-1]
    for layer in run.judgement.layers[:1]:
        found |= {"heads": layer.core.heads, "head_size": layer.core.query.shape[-1]}
    for part in anatomy.feed_forwards[::-1]:
        if part.downs:
            found["expert_hidden" if part.ranking else "hidden"] = part.downs[0].source.data.shape[-1]
    if run.side.unit.subject.is_model:
        found["layers"] = sum(stage.noun == "attention" and "encoder" not in stage.block for stage in run.stages)
        found |= {"vocabulary": run.wiring.head.output.data.shape[-1]} if run.wiring.head else {}
    return found


def stubborn(got: Sizes, asked: Sizes, real: Sizes, mine: Run, theirs: Run) -> Iterator[Difference]:
    """The sizes that the code did not take, unless they are the real ones."""
    subject = mine.side.unit.subject
    for role, size in got.items():
        if size in (asked.get(role), real.get(role)) or role == "vocabulary":
            continue
        kind = "feed-forward" if "hidden" in role else "attention"
        stages = [next((s for s in run.stages if s.kind == kind), run.stages[0]) for run in (mine, theirs)]
        where = [_made(stage) or called(stage) for stage in stages]
        if "hidden" not in role:
            message = f"Your {NOUNS[role]} came out as {size:,} when {asked[role]:,} was asked for."
            yield Difference(f"{message} Theirs is {real[role]:,} at full size.", where[0], where[1], "always")
        elif not math.isclose(own := size / got["width"], other := real[role] / real["width"], rel_tol=0.02):
            message = f"Your feed-forward is {own:.3g} times the width; theirs is {other:.3g} times."
            settable = subject.varies("multiple") or lines.mention(mine.side, r"ratio|mult(iplier)?\b", anywhere=True)
            advice = " Set yours to match before you load their weights."
            yield Difference(
                message + advice * bool(settable), where[0], where[1], "harmless" if settable else "always"
            )


def _made(stage: Stage) -> lines.Line | None:
    weights = stage.part.weights if stage.part else []
    return lines.made(stage.side, stage.side.holder(stage.side.start_of(weights[0]))[0]) if weights else None


def overruled(own: Sizes, real: Sizes, mine: Run, theirs: Run) -> Iterator[Difference]:
    """Two settings change what is computed and the shape of no weight. Both builds were given the same."""
    in_use = {
        "window": any(layer.window for layer in theirs.judgement.layers),
        "active_experts": any(part.ranking for part in theirs.anatomy.feed_forwards),
    }
    for role in filter(in_use.get, in_use):
        if own.get(role) and real.get(role) and own[role] != real[role]:
            where = lines.holding(mine.side, own[role], role), lines.holding(theirs.side, real[role], role)
            yield Difference(f"Your {NOUNS[role]} is {own[role]:,}; theirs is {real[role]:,}.", *where, "always")


def in_words(sizes: Sizes) -> str:
    forms = {"layers": "{} block{}", "width": "width {}", "heads": "{} head{}", "head_size": "head size {}"}
    return ", ".join(form.format(sizes[r], "s" * (sizes[r] != 1)) for r, form in forms.items() if r in sizes)
