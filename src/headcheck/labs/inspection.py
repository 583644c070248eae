"""The shape at each stage of a model, and where its parameters sit.

The model is built twice. A narrow one is run, to learn which weight belongs to which part. One of full size is built
on PyTorch's meta device, where a tensor has a shape and no numbers, and gives the sizes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch

from ..harness import Case, Crash, Harness, Unit
from ..kinds import MODELS
from ..oracle import twin_of
from ..stages import Anatomy, Attention, FeedForward
from ..stages.parts import weights_in
from ..suite.sized import Lacks, build
from ..tracing import Value
from .presets import PRESETS, Preset
from .showing import page, paragraph, table
from .specimens import Specimen
from .workshop import Made, Need, Workshop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BATCH, LENGTH, KEYS = 3, 7, 5  # unlike every size in a preset, so that each axis can be told by its number
KINDS = (*MODELS, "table_block", "decoder_block", "block", "multi_head", "head")


@dataclass(frozen=True)
class Stage:
    name: str
    shape: tuple[int, ...]
    place: str  # the line that makes it


@dataclass(frozen=True)
class Share:
    name: str
    each: int
    times: int


@dataclass
class Inspection:
    preset: str
    case: Case
    is_model: bool
    fixed: list[str]  # the preset's sizes that the code does not take
    stages: list[Stage]
    narrow: bool  # the code needs real numbers to run, so the stages are those of the narrow build
    shares: list[Share]

    @property
    def total(self) -> int:
        return sum(share.each * share.times for share in self.shares)


def measure(workshop: Workshop, preset: str = "tiny") -> Made[Inspection]:
    kind = PRESETS[preset].kind
    need = Need("model, block or attention class", (kind, *KINDS), "gpt.py" if kind == "gpt" else "modern/bert.py")
    return workshop.run(need, partial(_inspect, preset))


def _inspect(name: str, specimen: Specimen) -> Inspection:
    subject, preset = specimen.subject, PRESETS[name]
    case = Case(BATCH, LENGTH, KEYS, preset.heads, preset.width // preset.heads, preset.layers, causal=True)
    narrow = build(subject, case.but(head_size=4), (), flavour="random")
    full = _at_full_size(narrow, subject, preset, case)
    try:
        shown, anatomy = full, full.dissect(full.input())
    except Crash:
        shown, anatomy = narrow, narrow.dissect(narrow.input())
    stages = [Stage(label, tuple(value.data.shape), _place(subject, value)) for label, value in _stages(anatomy)]
    fixed = _fixed(subject, preset, full.case)
    return Inspection(name, shown.case, subject.is_model, fixed, stages, shown is narrow, _shares(narrow, full))


def _at_full_size(narrow: Unit, subject: Harness, preset: Preset, case: Case) -> Unit:
    if subject.root is not None:  # a part is reached by running the model round it, so that is kept to one block
        return build(subject, case.but(layers=1), ())
    if preset.published and not isinstance(narrow.instance.owner, torch.nn.Module):
        raise Lacks("is no nn.Module, and cannot be built without memory for its weights")
    with torch.device("meta"):  # PyTorch lists its constructors at this first use, and a build wraps one of them
        torch.empty(0)
    sizes = {"vocabulary": preset.vocabulary, "context": preset.context}
    return build(subject, case, (), None, "fresh", "meta" if preset.published else "cpu", **sizes)


def _fixed(subject: Harness, preset: Preset, case: Case) -> list[str]:
    differs = {"width": case.width != preset.width, "number of heads": case.heads != preset.heads}
    if subject.is_model:
        differs |= {
            "number of blocks": case.layers != preset.layers,
            "vocabulary": not subject.varies("vocabulary"),
            "context": subject.limits.longest not in (None, preset.context),
        }
    return [size for size, is_fixed in differs.items() if is_fixed]


def _stages(anatomy: Anatomy) -> Iterator[tuple[str, Value]]:
    """The first attention layer and the first feed-forward in detail. The others repeat them."""
    yield "tokens" if anatomy.embeddings else "input", anatomy.trace.inputs["x"]
    for embedding in anatomy.embeddings[:1]:
        yield "embeddings", embedding.output
    for attention in anatomy.attentions[:1]:
        site = attention.sites[0]
        each = f", in each of {len(attention.sites)} heads" if len(attention.sites) > 1 else ""
        yield f"queries{each}", site.queries[0]
        if site.weights is not None:  # a fused call never holds them
            yield f"attention weights{each}", _before_dropout(site.weights)
        yield f"mixed values{each}", site.mix.outputs[0]
        yield "attention output", _before_dropout(attention.output)
    for feed_forward in anatomy.feed_forwards[:1]:
        yield "feed-forward, inside", feed_forward.ups[0].output
        yield "feed-forward output", _before_dropout(feed_forward.output)
    if len(anatomy.feed_forwards) > 1:
        yield f"the same, in block {len(anatomy.feed_forwards)}", _before_dropout(anatomy.feed_forwards[-1].output)
    yield "output", anatomy.output


def _before_dropout(value: Value) -> Value:
    return value.op.inputs[0] if value.op is not None and value.op.name == "dropout" else value


def _place(subject: Harness, value: Value) -> str:
    spot = value.op and value.op.spot
    return str(subject.recipe.outline.program.place(*spot)).removeprefix("../") if spot else ""


def _shares(narrow: Unit, full: Unit) -> list[Share]:
    """A weight that serves twice is counted where it is first used."""
    paths = {id(weight.array): weight.path for weight in narrow.instance.weights}
    uncounted = {weight.path: weight.tensor.numel() for weight in full.instance.weights}
    counted: Counter[tuple[str, int]] = Counter()
    for name, weights in _groups(narrow):
        size = sum(uncounted.pop(paths.get(id(weight.data), ()), 0) for weight in weights)
        if weights:
            counted[name if size else f"{name} (tied, counted above)", size] += 1
    if uncounted:
        counted["other weights", sum(uncounted.values())] += 1
    return [Share(name, size, times) for (name, size), times in counted.items()]


def _groups(unit: Unit) -> Iterator[tuple[str, list[Value]]]:
    anatomy, wiring = twin_of(unit).anatomy, twin_of(unit).wiring
    for embedding in anatomy.embeddings:
        yield "token embedding", embedding.weights
    for chain in wiring.chains:
        tables = [term for term in chain.entry if not term.live and term.learned]
        yield "position embedding", [w for term in tables for w in (weights_in([term.op]) if term.op else [term])]
        yield "norm of the embeddings", chain.lead.weights if chain.lead else []
    crosses = [step.part for step in wiring.steps if step.cross and len(wiring.steps) > 1]
    names = {Attention: "attention", FeedForward: "feed-forward"}
    for part in anatomy.sublayers:
        yield "cross-attention" if part in crosses else names[type(part)], part.weights
    for block in wiring.blocks:
        yield "norms of a block", [weight for step in block for weight in step.norm_weights]
    for chain in wiring.chains:
        yield "final norm", chain.final.weights if chain.final else []
    yield "head", wiring.head.weights if wiring.head else []


def describe(made: Made[Inspection]) -> str:
    found, preset = made.value, PRESETS[made.value.preset]
    sizes = f"width {preset.width:,}, {preset.heads} heads"
    if found.is_model:
        sizes += f", {preset.layers} blocks, vocabulary {preset.vocabulary:,}, context {preset.context:,}"
    shares = [
        [s.name, f"{s.each:,}", f"{s.times}", f"{s.each * s.times:,}", f"{s.each * s.times / max(found.total, 1):.1%}"]
        for s in found.shares
    ]
    return page(
        paragraph(
            f"This is {made.by} at the size {found.preset}: {sizes}.",
            f"The code fixes its own {', '.join(found.fixed)}, and is shown with that." * bool(found.fixed),
            f"The input is {found.case.batch} x {found.case.length} tokens.",
            f"It needs real numbers to run, so the shapes are at width {found.case.width}." * found.narrow,
        ),
        table(["stage", "shape", "made at"], ([s.name, str(s.shape), s.place] for s in found.stages), "lll"),
        table(
            ["parameters", "each", "times", "in all", "share"],
            [*shares, ["total", "", "", f"{found.total:,}", ""]],
            "lrrrr",
        ),
        paragraph(_against_published(found, preset)),
    )


def _against_published(found: Inspection, preset: Preset) -> str:
    if preset.published is None or not found.is_model:
        return ""
    if found.total == preset.published:
        return f"That is the published size of {found.preset}."
    return f"The published {found.preset} has {preset.published:,}, with {preset.remark}."


def draw(made: Made[Inspection], figure: Figure) -> None:
    found, axes = made.value, figure.subplots()
    totals: Counter[str] = Counter()
    for share in found.shares:
        totals[share.name] += share.each * share.times
    bars = axes.barh(list(totals), list(totals.values()))
    axes.bar_label(bars, [f"{total:,}" for total in totals.values()], padding=3)
    axes.set(title=f"{found.total:,} parameters: {made.by} as {found.preset}", xticks=[])
    axes.margins(x=0.12)
    axes.invert_yaxis()
