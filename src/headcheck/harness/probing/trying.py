"""Calls a subject in one way, and says how far from right the code looks when it is called so."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import nn

from ...stages import Anatomy, wire
from ..calling.signature import results_in
from ..case import VOCABULARY, Size
from ..errors import Crash, Hollow, Unbound
from ..harness import Harness
from ..intent.classifying import NoComponent, pools_the_samples
from ..unit import Unit
from ..weights import modules_in
from .small_parts import is_right_additive, misfit


def tried(subject: Harness) -> tuple[int, Harness]:
    """How far from right the code looks when it is called in this way, and what that call has shown."""
    if subject.root is None and subject.signature.tokens:
        subject = subject.but(limits=replace(subject.limits, vocabulary=_vocabulary(subject)))
    subject = _with_spare_token(_with_targets(subject))
    if index := _result_index(Unit(subject, subject.in_layout(subject.probe))):
        subject = subject.but(signature=subject.signature.but(result=index))
    unit, layout = Unit(subject, subject.in_layout(subject.probe)), subject.signature.layout
    if subject.kind == "rope" and subject.root is None and _makes_tables(unit):
        raise NoComponent("a table of angles, which is checked in the attention that uses it")
    if subject.weightless:
        return misfit(unit), subject
    anatomy = unit.dissect(unit.input())
    if subject.kind == "additive":
        if "memory" not in anatomy.output.origins:
            raise Hollow("Its output does not depend on the keys.")
        return not is_right_additive(unit), subject
    oddness = 0 if subject.kind == "vision" else _oddness(unit, anatomy)
    if subject.masks and not torch.as_tensor(anatomy.output.data).isfinite().all():
        return 5, subject
    if layout != "batch first" and subject.root is None:
        if oddness > 1:
            raise Unbound("It runs in this layout, but its attention is not over the tokens.")
        if layout == "sequence first" and pools_the_samples(unit, anatomy):
            raise Unbound("It runs in this layout, but gives no result for each sample.")
    return oddness, subject


def _makes_tables(unit: Unit) -> bool:
    """It takes only a length from its input, and returns the cosines and the sines."""
    trace = unit.trace(unit.input())
    results = [trace.value_of(array) for array in results_in(trace.result)]
    return len(results) == 2 and not any(value and value.live for value in results)


def _with_targets(subject: Harness) -> Harness:
    """Some models give their scores only when they are given targets, and some give only the loss even then."""
    signature = subject.signature
    if not signature.tokens or not signature.having("targets"):
        return subject
    targeted = signature.but(fixed=signature.fixed | {"targets": 1})
    for way in (signature, targeted, targeted.but(hides_logits=True)):
        candidate = subject if way is signature else subject.but(signature=way)
        unit = Unit(candidate, subject.in_layout(subject.probe))
        maps = (unit.case.length,) * 2
        try:
            if any(array.shape[-2:] != maps for array in results_in(unit.run(unit.input())[0])):
                return candidate
        except Crash:
            if way is signature:
                raise
    return subject


def _with_spare_token(subject: Harness) -> Harness:
    """Some models take the whole target, and cut its last token off themselves."""
    if not subject.is_model or not subject.signature.tokens:
        return subject
    unit = Unit(subject, subject.in_layout(subject.probe))
    short = (unit.case.batch, unit.case.length - 1)
    if not any(array.shape[:-1] == short for array in results_in(unit.run(unit.input())[0])):
        return subject
    if subject.kind != "encoder_decoder" or subject.signature.having("mask", "targets"):
        raise Unbound("It drops its last token itself. Shift the targets outside `forward` to have it checked.")
    return subject.but(signature=subject.signature.but(drops_last=True))


def _result_index(unit: Unit) -> int:
    """Among several results: a model's scores for its vocabulary, or else the first that is no table of weights."""
    arrays, case = results_in(unit.run(unit.input())[0]), unit.case
    if not unit.subject.is_model:
        return next((at for at, array in enumerate(arrays) if array.shape[-1] not in (1, case.length, case.keys)), 0)
    return next((at for at, array in enumerate(arrays) if unit.subject.limits.vocabulary in array.shape[1:]), 0)


def _vocabulary(subject: Harness) -> int:
    build = subject.recipe.build(Size.of(subject.probe))
    tables = [module.num_embeddings for module in modules_in(build.root) if isinstance(module, nn.Embedding)]
    return VOCABULARY if "vocabulary" in build.supplier.used or not tables else min(VOCABULARY, tables[0])


def _oddness(unit: Unit, anatomy: Anatomy) -> int:
    kind, length, signature = unit.subject.kind, unit.case.length, unit.subject.signature
    needs_memory = kind in ("gpt", "block") and signature.required.intersection(signature.having("memory"))
    if needs_memory and (signature.tokens or (len(anatomy.attentions) > 1 and anatomy.feed_forwards)):
        raise Unbound("It needs a second sequence.")
    if kind in ("decoder_block", "encoder_decoder"):
        sides = {stream for part in anatomy.embeddings for stream in part.output.origins}
        if len(anatomy.attentions) < 2 or not anatomy.feed_forwards or (kind == "encoder_decoder" and len(sides) < 1):
            return 4
    own = [part for part in anatomy.attentions if part.sources["key"].origins == part.source.origins >= {"x"}]
    if not own or kind == "table_block":
        return 3 * (kind == "decoder_block")
    site, source = own[0].sites[0], own[0].source
    if source.size != unit.case.batch * length * source.data.shape[-1] and anatomy.embeddings:
        return 2 + (not unit.subject.is_batched)
    along_tokens = (
        site.queries[0].data.shape[-2] == length
        if site.weights is None
        else list(site.scores.outputs[0].data.shape).count(length) > 1
    )
    tables = [term for term in wire(anatomy).main.entry if not term.live] if anatomy.embeddings else []
    positions_agree = all(length in table.data.shape for table in tables)
    # `nn.MultiheadAttention` takes the sequence first unless it is told otherwise, which is often overlooked.
    modules = modules_in(unit.instance.owner)
    library = any(isinstance(module, nn.MultiheadAttention) and not module.batch_first for module in modules)
    return (1 if library else 2) * (not along_tokens) + (2 if library else 1) * (not positions_agree)
