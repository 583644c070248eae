"""Learns what there is to know about a definition that runs: its kind, sizes, masks and cache, and what is meant."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ...forms import tolerance_for
from ...kinds import ATTENTIONS, MAY_BE_CAUSAL, WHOLE
from ...stages import Anatomy, Attention, FeedForward
from ...stages.ops import constants, is_projection
from ...tracing import Call, arrays_in
from ..errors import RUN_FAILURES, Crash, Hollow, NewWeights, Unbound
from ..harness import Harness
from ..intent.causality import meant_to_be_causal, own_causality
from ..intent.classifying import kind_of, pools_the_samples, settle_limits
from ..intent.guessing import mentions
from ..text import names
from ..text.syntax import word
from ..unit import Unit
from .caches import find_cache
from .masks import find_masks, token_padding
from .small_parts import find_additive_mask

WIDE = 16  # longer than any input that is drawn, unless the run is thorough


def learn(subject: Harness, meant: str, call: Call | None, causal: bool | None) -> Iterator[Harness]:
    """Each harness knows more than the last, so that one is at hand if a later step raises.

    `causal` is what the assignment asks for, if anything.
    """
    if subject.kind == "additive":
        yield find_additive_mask(subject.but(causal="never"))
        return
    unit = subject.build(subject.probe)
    anatomy = unit.judged().anatomy
    if anatomy is not None and not subject.weightless:
        yield subject.but(kind=meant or subject.kind)
        limits = replace(subject.limits, normalises=subject.limits.normalises or bool(anatomy.norms))
        yield (subject := subject.but(kind=kind_of(unit, anatomy, meant), limits=limits))
        _refuse_new_weights(unit, anatomy)
        if subject.kind in WHOLE:
            if "shapes cannot be multiplied" in str(subject.stumble):
                yield subject.but(stumble=None)
                raise Unbound("Its head takes one length only, so the model cannot be tried at others.")
            yield (subject := _choose_output(subject, anatomy))
    subject = subject.but(tolerance=_tolerance(unit))
    if subject.root is None:
        subject = settle_limits(subject, None if subject.weightless else subject.build(subject.probe))
    yield subject
    if subject.kind not in (*MAY_BE_CAUSAL, "encoder"):
        yield subject.but(causal="never", masks=subject.masks if subject.needs_masks else ())
        return
    yield (subject := _learn_masks(subject, anatomy, call, causal))
    if subject.kind in ATTENTIONS:
        yield (subject := _learn_other_sequences(subject))
    if subject.root is None and subject.kind in ("head", "multi_head", "block", "gpt"):
        yield find_cache(subject)


def _tolerance(unit: Unit) -> float:
    anatomy = unit.judged().anatomy
    ops = anatomy.ops if anatomy else unit.trace(unit.input()).ops
    tables = [table for op in ops if op.name == "mul" for table in constants(op)]
    return tolerance_for(value.data.dtype for value in (*tables, *(op.outputs[0] for op in ops)))


def _refuse_new_weights(unit: Unit, anatomy: Anatomy) -> None:
    """Weights that are drawn afresh at every call cannot be read, and nothing about the output can be compared."""
    known = {id(weight.array) for weight in unit.instance.weights}
    new = [weight for part in anatomy.parts for weight in part.weights if id(weight.data) not in known]
    again = {id(value.data) for op in unit.trace(unit.input()).ops for value in op.inputs} if new else set()
    for weight in new:
        if id(weight.data) not in again:
            made = next(op for op in anatomy.trace.ops if any(value.data is weight.data for value in op.inputs))
            raise NewWeights(made.spot)


def _choose_output(subject: Harness, anatomy: Anatomy) -> Harness:
    """Some models score every position only when given targets. Some end in a head that is no part of the design."""
    unit = subject.build(subject.probe)
    inputs = unit.input()
    if subject.kind == "vision":
        return subject.but(tapped=True)

    def per_token(found: Anatomy) -> bool:
        return unit.output_of(found, inputs).shape[:-1] == inputs.x.shape

    if not per_token(anatomy) and subject.signature.having("targets"):
        subject = subject.but(signature=subject.signature.but(fixed=subject.signature.fixed | {"targets": 1}))
        unit = subject.build(subject.probe)
        try:
            anatomy = unit.dissect(inputs)
        except Crash as crash:
            raise Unbound("It gives no scores for each token, and does not take one target for each.") from crash
    last: Attention | FeedForward = anatomy.attentions[-1]
    last = next((part for part in anatomy.feed_forwards if part.ops[0].index > last.ops[0].index), last)
    heads = [part for part in (*anatomy.feed_forwards, *anatomy.projections) if part.ops[0].index > last.ops[-1].index]
    deep = bool(heads) and sum(map(is_projection, heads[-1].ops)) > 1 and isinstance(heads[-1], FeedForward)
    deep = deep and heads[-1].output.data.shape[-1] != last.output.data.shape[-1]
    bans_tokens = anatomy.output.op is not None and anatomy.output.op.name in ("setitem", "masked_fill")
    if per_token(anatomy) and not deep and not bans_tokens and sum(part in anatomy.projections for part in heads) < 2:
        return subject
    subject = subject.but(tapped=True)
    tapped = subject.build(subject.probe)
    leading = tapped.output_of(tapped.dissect(inputs), inputs).shape[:2]
    turns = leading != inputs.x.shape == leading[::-1]
    if turns and pools_the_samples(unit, anatomy):
        raise Hollow("Its head reads the wrong axis: it gives a result for each position, not each sample.")
    return subject.but(turns_inside=turns)


def _learn_masks(subject: Harness, anatomy: Anatomy | None, call: Call | None, asked: bool | None) -> Harness:
    subject = subject.but(windowed=_is_told_a_window(subject))
    subject = subject.but(causal=own_causality(subject))
    narrow = subject.windowed or (bool(subject.signature.having("mask")) and _shows_a_window(subject))
    subject = find_masks(subject, call, most_padding=1 if narrow else None)
    if anatomy is not None:
        subject = subject.but(masks=(*subject.masks, *token_padding(subject, anatomy)))
    return meant_to_be_causal(subject, anatomy, asked) if subject.causal == "never" else subject


def _shows_a_window(subject: Harness) -> bool:
    """A window may be too wide for the usual input to show it, and still narrower than the padding of a longer one."""
    for case in (subject.probe.but(batch=1, length=WIDE, keys=WIDE), subject.probe):
        with suppress(*RUN_FAILURES):
            if layers := subject.build(case).judged().layers:
                return any(layer.window for layer in layers)
    return False


def _is_told_a_window(subject: Harness) -> bool:
    closure = subject.recipe.outline.closure(subject.definition)
    passed = any(names.setting_role(name) == "window" for name in subject.signature.having("setting", "parent"))
    built = (subject.root or subject).varies("window") and not subject.weightless
    return passed or (built and any(mentions(definition, "window") for definition in closure))


def _learn_other_sequences(subject: Harness) -> Harness:
    """Separate arguments for keys promise cross-attention, unless the file only ever passes the same length."""

    def runs(candidate: Harness, cross: bool) -> bool:
        try:
            unit = candidate.build(candidate.probe.but(keys=candidate.probe.length + 2))
            unit(unit.input(cross))
        except RUN_FAILURES:
            return False
        return True

    ordered = any(
        layer.features & {"rotary", "window", "bias"} for layer in subject.build(subject.probe).judged().layers
    )
    given = subject.build(subject.probe).instance.given  # a table that its parent hands it is cut to one length
    ordered = ordered or (subject.root is not None and bool(arrays_in(list(given.values()))))
    if subject.signature.having("key", "memory") and subject.causal != "always" and not ordered:
        root = subject.root
        paired = root is not None and root.kind in ("decoder_block", "encoder_decoder")
        promised = _is_used_across(subject, root) if root and paired else not (root or _only_attends_to_itself(subject))
        crosses = promised or (runs(subject, cross=True) and not _is_built_for_one_sequence(subject))
        subject = subject.but(crosses=crosses)
    wider = subject.but(own_value_size=True)
    return wider if subject.weightless and runs(wider, cross=False) else subject


def _is_built_for_one_sequence(subject: Harness) -> bool:
    """Its second sequence is optional, and the instance that the file makes never reads it."""
    if subject.signature.required.intersection(subject.signature.having("key", "memory")):
        return False
    unit = subject.build(subject.probe)
    return "memory" not in unit.dissect(unit.input(cross=True)).output.origins


def _only_attends_to_itself(subject: Harness) -> bool:
    """The file calls something as `attention(x, x, x)`, and says nothing of a second sequence."""
    everything = subject.recipe.outline.everything
    given = ([*node.args, *(k.value for k in node.keywords)][:3] for node in everything if isinstance(node, ast.Call))
    thrice = any(len(three) == 3 and len({getattr(one, "id", id(one)) for one in three}) == 1 for three in given)
    return thrice and not any(
        names.matches(".*(cross(?!entropy)|memory|encout|encoderout).*", word(n)) for n in everything
    )


def _is_used_across(subject: Harness, root: Harness) -> bool:
    unit = Unit(root, root.fit(root.probe))
    calls = [call for call in unit.trace(unit.input()).calls if call.code is subject.code]
    return any(len({value.origins for value in call.values.values() if value.live}) > 1 for call in calls)
