"""Tells a subject's kind from the parts that it turned out to have, and which sizes it can be built at."""

from __future__ import annotations

from dataclasses import replace

from ...forms import agree
from ...kinds import ATTENTIONS
from ...stages import Anatomy
from ...stages.attention import find_sites
from ...stages.ops import CONTRACTIONS, is_product, is_projection
from ..case import CONTEXTS, PROBE, VOCABULARY
from ..errors import Crash, Hollow, Unbound
from ..harness import Harness
from ..text import names
from ..text.syntax import methods, words
from ..unit import Unit
from ..weights import walk
from .causality import hides_by_position
from .guessing import attends, mentions


class NoComponent(Exception):
    """The definition runs, and is no part of a transformer."""


def kind_of(unit: Unit, anatomy: Anatomy, meant: str) -> str:
    """`meant` is what its name or its words make it; the subject's own kind says only which inputs it took."""
    subject = unit.subject
    if (
        anatomy.attentions
        and anatomy.feed_forwards
        and anatomy.feed_forwards[-1].ops[0].index > anatomy.attentions[0].ops[0].index
    ):
        if subject.kind == "gpt":
            return "gpt" if _predicts_next_token(unit, anatomy) else "encoder"
        if (
            len(anatomy.attentions) > 1
            and len(anatomy.feed_forwards) > 1
            and subject.root
            and subject.root.kind
            and not anatomy.embeddings
            and subject.kind != "vision"
        ):
            raise NoComponent(f"checked as a part of {subject.root.name}")
        return subject.kind
    if subject.kind == "vision":
        raise _without_blocks(anatomy)
    if (
        not anatomy.embeddings
        and len(anatomy.attentions) == 1
        and not anatomy.feed_forwards
        and not _lacks_its_half(subject, meant)
    ):
        return _attention_kind(unit, anatomy)
    if not anatomy.attentions and not anatomy.embeddings and meant in ("", "feed_forward", "moe", "norm"):
        keeps_shape = anatomy.output.data.shape == anatomy.trace.inputs["x"].data.shape
        mixes = any(op.name in CONTRACTIONS and not is_projection(op) for op in anatomy.ops)
        if len(anatomy.feed_forwards) == 1 and not anatomy.projections and keeps_shape:
            if anatomy.feed_forwards[0].ranking is not None:
                return "moe"
            if not mixes:
                return "feed_forward"
        if len(anatomy.norms) == 1 and not anatomy.feed_forwards and not anatomy.projections:
            return "norm"
    raise _why_not(unit, anatomy, meant)


def _without_blocks(anatomy: Anatomy) -> Exception:
    if find_sites([op for op in anatomy.trace.ops if op.outputs[0].live]) and not anatomy.attentions:
        return Hollow("No attention takes part in its output.")
    return NoComponent("a model over images that has no transformer block")


def _lacks_its_half(subject: Harness, meant: str) -> bool:
    return meant in ("block", "decoder_block") and names.role_in(names.KINDS, subject.definition.name) == meant


def _attention_kind(unit: Unit, anatomy: Anatomy) -> str:
    subject, part = unit.subject, anatomy.attentions[0]
    if not any(part.projections.values()):
        raise NoComponent("attention with no projections and one input")
    name = names.plain(subject.definition.name)
    scores = sum(
        site.scores.outputs[0].size
        if site.weights
        else site.queries[0].size // site.queries[0].data.shape[-1] * unit.case.length
        for site in part.sites
    )
    several = scores > unit.case.batch * unit.case.length**2 or "multi" in name
    if several or (
        mentions(subject.definition, "heads") and "head" not in name and part.output.size == part.source.size
    ):
        return "multi_head"
    return "head" if subject.definition.is_class else "attention"


def _predicts_next_token(unit: Unit, anatomy: Anatomy) -> bool:
    subject = unit.subject
    if hides_by_position(unit):
        return not names.matches(".*bert.*", subject.definition.name)
    if subject.varies("causal"):  # its own default is not causal
        return names.matches(".*gpt.*", subject.definition.name)
    tables = {size for part in anatomy.embeddings for table in part.weights for size in table.data.shape[:1]}
    scores_tokens = anatomy.output.data.shape[-1] in {VOCABULARY, *tables}
    generates = "generate" in methods(subject.definition.node)
    said = subject.recipe.outline.vocabulary(subject.definition)
    is_encoder = names.matches(".*(bert|encoder|masked|classif).*", subject.definition.name)
    builds_triangle = bool(said & {"tril", "triu", names.CAUSAL_MASK_MAKER}) and scores_tokens and not is_encoder
    steps = scores_tokens and bool(subject.signature.having("offset", "cache"))  # only generation goes step by step
    return generates or steps or builds_triangle or names.matches(names.NEXT_TOKEN_MODELS, subject.definition.name)


def _why_not(unit: Unit, anatomy: Anatomy, meant: str) -> Exception:
    subject = unit.subject
    named = names.role_in(names.KINDS, subject.definition.name)
    parts = {names.role_in(names.KINDS, part.name) for part in subject.recipe.outline.closure(subject.definition)[1:]}
    has_queries = named or any(
        names.matches(".*(query|queries|qkv).*|w?q", name) for name in words(subject.definition.node)
    )
    has_queries = meant in ATTENTIONS and (has_queries or "head" in names.plain(subject.definition.name))
    looks_so = meant in ("", *ATTENTIONS) and attends(subject.definition) and any(map(is_product, anatomy.ops))
    if not anatomy.attentions and (has_queries or looks_so):
        inputs = unit.input()
        output = unit(inputs)
        pools = output.ndim < 3 or output.shape[1] == 1
        if pools or not agree(unit(inputs.changed(0))[:, 1:], output[:, 1:], 1e-9):
            return Unbound(
                "It mixes its tokens, but not by scaled dot-product attention in any form that headcheck knows."
            )
        if not has_queries:
            return NoComponent("no part of a transformer")
        return Hollow("No token's output depends on any other token: it computes no attention.")
    every_step = [op for op in anatomy.trace.ops if op.outputs[0].live]
    discards = anatomy.embeddings and not anatomy.attentions and (find_sites(every_step) or _holds_attention(unit))
    if meant in ("block", "decoder_block", "gpt") and (named or discards or parts & {"block", "feed_forward"}):
        missing = "attention" if not anatomy.attentions else "feed-forward"
        if len(anatomy.projections) > (meant == "gpt") and anatomy.attentions:
            return Unbound("Its feed-forward is neither two layers nor a gated pair, and headcheck has no form for it.")
        if named or not anatomy.attentions or "feed_forward" in parts:
            return Hollow(f"No {missing} takes part in its output.")
    if meant == "norm" and not anatomy.norms and not anatomy.projections:
        return Hollow("It computes no mean or variance of its input.")
    gates = any(op.name == "mul" and len(op.live_inputs) == 2 for op in anatomy.ops)
    if meant == "feed_forward" and gates and not unit.instance.weights:
        return NoComponent("a gate, which is checked in the feed-forward that uses it")
    if meant == "feed_forward" and not unit.instance.weights and _lists_no_layers(unit):
        return Unbound("Its layers come from a list that is empty by default, so as built it has none.")
    if meant == "feed_forward" and not any(map(is_projection, anatomy.ops)) and not anatomy.embeddings:
        return Hollow("No linear layer takes part in its output.")
    if (
        meant == "feed_forward"
        and len(anatomy.projections) == 1
        and len(unit.instance.weights) > 2
        and not anatomy.feed_forwards
    ):
        return Hollow("Only one of its layers takes part in its output.")
    if anatomy.attentions:
        return NoComponent("it has attention but no feed-forward, so it is no block and no model")
    return NoComponent("no part of a transformer")


def _lists_no_layers(unit: Unit) -> bool:
    return any(isinstance(own, list | tuple) and not own for own, _ in unit.instance.build.supplier.given.values())


def _holds_attention(unit: Unit) -> bool:
    """Whether it has built a layer of attention that it has no line to call."""
    outline, own = unit.subject.recipe.outline, methods(unit.subject.definition.node)
    said = {name for title, method in own.items() if title != "__init__" for name in words(method)}
    idle = (held for path, held, _ in walk(unit.instance.owner) if path[0] not in said)
    return any(map(attends, filter(None, (outline.named(type(held).__name__) for held in idle))))


def pools_the_samples(unit: Unit, anatomy: Anatomy) -> bool:
    """As a classifier does that was written for the batch first, round layers that take the sequence first."""
    shape = anatomy.output.data.shape
    return bool(anatomy.embeddings) and len(shape) < 3 and shape[:1] == (unit.case.length,) != (unit.case.batch,)


def settle_limits(subject: Harness, unit: Unit | None) -> Harness:
    """Where a size is no argument, hold the cases to the one that the code has."""
    probe, used = subject.probe, subject.build(subject.probe).instance.build.supplier.used
    limits = replace(subject.limits, layers=None if "layers" in used else 1)
    if unit is not None and subject.definition.is_class:
        anatomy = unit.anatomy
        width = (anatomy.sublayers[0].source if anatomy.sublayers else anatomy.output).data.shape[-1]
        heads = _heads(unit) if anatomy.attentions else probe.heads
        moved = (probe.heads, probe.head_size) != (PROBE.heads, PROBE.head_size)
        if width != probe.width or (moved and "heads" not in used) or not used:
            limits = replace(limits, heads=heads, head_size=max(width // heads, 1))
        elif "heads" not in used and heads > 1:
            limits = replace(
                limits, heads=heads, head_size=None if _keeps_its_heads(subject, heads) else width // heads
            )
        if anatomy.attentions and any("rotary" in layer.features for layer in unit.judged().layers):
            limits = replace(limits, step=max(limits.step, 2))
        if limits.head_size is None and not subject.recipe.is_live and _needs_room(subject):
            limits = replace(limits, least_width=probe.width, least_head_size=probe.head_size)
        subject = subject.but(limits=limits, probe=limits.apply(probe))
    if "context" not in used and probe.length < CONTEXTS[0] and not subject.weightless and subject.kind != "vision":
        longest = next((n for n in range(CONTEXTS[0], probe.length, -1) if _runs(subject, n)), probe.length)
        limits = replace(limits, longest=None if _runs(subject, CONTEXTS[1]) else longest)
    return subject.but(limits=limits)


def _heads(unit: Unit) -> int:
    try:
        layer = unit.judged().masking("self")[0]
    except (Crash, Hollow):
        layer = None
    return unit.case.heads if layer is None else layer.core.heads


def _keeps_its_heads(subject: Harness, heads: int) -> bool:
    """Or it has a fixed head size, and as many heads as that gives."""
    try:
        return all(_heads(Unit(subject, subject.probe.but(heads=heads, head_size=size))) == heads for size in (2, 10))
    except (Crash, Unbound):
        return False


def _needs_room(subject: Harness) -> bool:
    """It fails only when it is tiny, as code does that reads `x[..., :12]` or needs several frequencies."""

    def runs(head_size: int) -> bool:
        try:
            unit = Unit(
                subject, subject.in_layout(subject.limits.apply(subject.probe.but(heads=2, head_size=head_size)))
            )
            unit.run(unit.input())
        except (Crash, Unbound):
            return False
        return True

    return not runs(2) and runs(subject.probe.width) and runs(subject.probe.width + 2)


def _runs(subject: Harness, length: int) -> bool:
    try:
        unit = subject.build(subject.probe).at(length=length, keys=length)
        unit.run(unit.input())
    except Crash:
        return False
    return True
