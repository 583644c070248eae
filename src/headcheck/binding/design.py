"""Learns a subject's design: what it is meant to be first, and then which of the valid choices it made."""

from __future__ import annotations

from itertools import product

import torch

from ..anatomy import Anatomy, Attention, FeedForward, wire
from ..anatomy.ops import CONTRACTIONS, TRIANGLES, constants, is_projection
from ..oracle import ACTIVATIONS, Style, agree, tolerance_for
from ..oracle.fitting import best_fit
from ..oracle.positions import ropes, sinusoids
from ..tracing import Call, tensor
from . import names
from .additive import find_additive_mask
from .caching import find_cache
from .case import WINDOW
from .classifying import kind_of, pools_the_samples, settle_limits
from .errors import Crash, Hollow, NewWeights, NotApplicable, Unbound
from .guessing import mentions
from .instance import switch_of
from .mask_probing import find_masks, token_padding
from .observing import hides_keys, observe
from .reading import role_of
from .small_parts import misfit
from .subject import ATTENTIONS, MODELS, Subject
from .syntax import words
from .unit import Unit
from .unknown import refuse_unknown_designs


def learn_design(subject: Subject, meant: str, call: Call | None, causal: bool | None) -> None:
    """`causal` is what the assignment asks for, if anything."""
    unit = subject.try_out(subject.probe)
    if subject.kind == "additive":
        subject.causal = "never"
        return find_additive_mask(unit)
    anatomy = _weightless(unit) if subject.weightless else _structure(unit, meant)
    if subject.root is None:
        settle_limits(subject, unit, None if subject.weightless else anatomy)
    if subject.kind in (*ATTENTIONS, *MODELS, "block", "decoder_block"):
        _learn_attention(subject, anatomy, call, causal)
    else:
        subject.causal = "never"
        subject.masks = subject.masks if subject.needs_masks else []
    if anatomy is not None and not subject.weightless:
        _learn_feed_forward(subject, anatomy)
        _learn_sinusoid(subject, anatomy)
    if subject.kind == "table_block" and anatomy is not None:
        subject.choices.rows_first = (
            unit.case.keys not in anatomy.attentions[0].sites[0].scores.outputs[0].data.shape[-2:]
        )
    if subject.root is None and subject.kind in ("head", "multi_head", "block", "gpt"):
        find_cache(subject)


def _weightless(unit: Unit) -> Anatomy | None:
    misfit(unit)
    trace = unit.trace(unit.input())
    unit.subject.tolerance = tolerance_for(value.data.dtype for op in trace.ops for value in op.outputs if value.live)
    try:
        return unit.dissect(unit.input())
    except Hollow:  # its steps cannot be followed, which only costs us the line of a finding
        return None


def _structure(unit: Unit, meant: str) -> Anatomy:
    subject = unit.subject
    anatomy = unit.dissect(unit.input())
    try:
        subject.kind = kind_of(unit, anatomy, meant)
    except (Hollow, Unbound):
        subject.kind = meant or subject.kind
        raise
    subject.limits.normalises |= bool(anatomy.norms)
    _refuse_new_weights(unit, anatomy)
    if subject.kind in MODELS:
        anatomy = _choose_output(unit, anatomy)
    tables = [table for op in anatomy.ops if op.name == "mul" for table in constants(op)]
    subject.tolerance = tolerance_for(v.data.dtype for v in (*tables, *(op.outputs[0] for op in anatomy.ops)))
    refuse_unknown_designs(anatomy, wire(anatomy))
    return anatomy


def _refuse_new_weights(unit: Unit, anatomy: Anatomy) -> None:
    """Weights that are drawn afresh at every call cannot be read, and nothing about the output can be compared."""
    known = {id(weight.array) for weight in unit.instance.weights}
    new = [weight for part in anatomy.parts for weight in part.weights if id(weight.data) not in known]
    again = {id(value.data) for op in unit.trace(unit.input()).ops for value in op.inputs} if new else set()
    for weight in new:
        if id(weight.data) not in again:
            made = next(op for op in anatomy.trace.ops if any(value.data is weight.data for value in op.inputs))
            raise NewWeights(made.spot)


def _choose_output(unit: Unit, anatomy: Anatomy) -> Anatomy:
    """Some models score every position only when given targets. Some end in a head that is no part of the design."""
    subject, inputs = unit.subject, unit.input()

    def per_token(found: Anatomy) -> bool:
        return unit.output_of(found, inputs).shape[:-1] == inputs.x.shape

    if not per_token(anatomy) and subject.signature.having("targets"):
        subject.signature = subject.signature.but(fixed=subject.signature.fixed | {"targets": 1})
        anatomy = unit.dissect(inputs)
    last: Attention | FeedForward = anatomy.attentions[-1]
    last = next((part for part in anatomy.feed_forwards if part.ops[0].index > last.ops[0].index), last)
    following = [op for op in anatomy.ops if op.index > last.ops[-1].index]
    bans_tokens = anatomy.output.op is not None and anatomy.output.op.name in ("setitem", "masked_fill")
    subject.tapped = not per_token(anatomy) or sum(map(is_projection, following)) > 1 or bans_tokens
    if subject.tapped and "shapes cannot be multiplied" in str(subject.stumble):
        subject.stumble = None
        raise Unbound("Its head takes one length only, so the model cannot be tried at others.")
    subject.instances.clear()
    if subject.tapped:
        pools = pools_the_samples(unit, anatomy)
        anatomy = Unit(subject, unit.case).dissect(inputs)
        leading = unit.output_of(anatomy, inputs).shape[:2]
        subject.turns_inside = leading != inputs.x.shape == leading[::-1]
        if pools and subject.turns_inside:
            raise Hollow("Its head reads the wrong axis: it gives a result for each position, not each sample.")
    return anatomy


def _learn_attention(subject: Subject, anatomy: Anatomy | None, call: Call | None, asked: bool | None) -> None:
    wiring = wire(anatomy) if anatomy is not None and not subject.weightless else None
    parts: dict[str, Attention] = {}
    for part in anatomy.attentions if anatomy is not None and wiring is not None else []:
        parts.setdefault(role_of(wiring, part), part)  # type: ignore[arg-type]
    subject.causal = _own_causality(subject, parts.get("self"))

    def styles(role: str) -> list[Style]:
        return _styles(subject, parts.get(role), role)

    subject.choices.styles = {role: styles(role)[0] for role in ("self", "cross", "encoder")}
    find_masks(subject, call, styles)
    if _has_window(subject) and not subject.needs_masks:  # together they could leave a query with no key
        subject.masks = []
    if anatomy is not None:
        subject.masks += token_padding(subject, anatomy)
    if subject.causal == "never":
        _meant_to_be_causal(subject, anatomy, asked)
    try:
        unit = subject.try_out(subject.probe)
        for seen in observe(unit, unit.input()):
            fit = best_fit(seen.observation, styles(seen.role))
            subject.choices.styles[seen.role] = fit.style if fit else styles(seen.role)[0]
    except (Crash, Hollow):  # the checks will meet this again, and report it
        return
    if subject.kind in ATTENTIONS:
        _learn_other_sequences(subject, call)


def _own_causality(subject: Subject, part: Attention | None) -> str:
    """Whether it has a switch, or hides the future with no help from its caller."""
    unit = subject.try_out(subject.probe)
    built_with_switch = switch_of(unit.instance.owner) if subject.root else subject.varies("causal")
    if subject.signature.having("causal") or (built_with_switch and subject.kind != "encoder_decoder"):
        return "switch"
    if subject.kind == "encoder" or is_named_cross(subject):
        return "never"
    if part is None:
        return "always" if _overlooks_the_last_token(unit, 1e-3) or _hides(unit) else "never"
    if subject.root is not None and subject.root.causal == "switch" and not subject.root.causal_by_mask:
        both = [_hides(Unit(subject, subject.probe.but(causal=causal))) for causal in (False, True)]
        return "switch" if both == [False, True] else "always" if any(both) else "never"
    if hides_keys(part) and _has_window(subject) and not _mentions_causal(subject):
        inputs = unit.input()
        return "always" if agree(unit(inputs.changed(1))[:, 0], unit(inputs)[:, 0], subject.tolerance) else "never"
    loops = _cuts_its_rows(part, unit.case.length) and not _has_window(subject)
    return "always" if hides_keys(part) or (loops and _overlooks_the_last_token(unit, 1e-12)) else "never"


def _cuts_its_rows(part: Attention, length: int) -> bool:
    """A loop over the queries needs no mask: it can take each softmax over the keys so far."""
    steps = [value for site in part.sites for op in (site.scores, *site.between) for value in op.outputs]
    return any(length not in value.data.shape for value in steps)


def _overlooks_the_last_token(unit: Unit, tolerance: float) -> bool:
    inputs = unit.input()
    before, after = (unit(given)[:, 1:2].nan_to_num() for given in (inputs, inputs.changed(-1)))
    return bool(before.numel()) and agree(after, before, tolerance)


def is_named_cross(subject: Subject) -> bool:
    """It attends to another sequence, none of which is the future."""
    named = subject.kind in ATTENTIONS and names.matches("(?!.*(causal|self|masked)).*cross.*", subject.definition.name)
    return named and bool(subject.signature.having("key", "memory"))


def _hides(unit: Unit) -> bool:
    try:
        return any(hides_keys(part, by_query=True) for part in unit.dissect(unit.input()).attentions[:1])
    except Hollow:
        return False


def _mentions_causal(subject: Subject) -> bool:
    return subject.kind == "gpt" or names.matches(names.CAUSAL_PARTS, subject.definition.name)


def _meant_to_be_causal(subject: Subject, anatomy: Anatomy | None, asked: bool | None) -> None:
    """It hides nothing by itself. Either its caller may make it causal, or it should be and is not."""
    full = any(not form.is_padding and form.reach == ("self",) for form in subject.masks)
    must = subject.kind in ("gpt", "encoder_decoder")
    if full:
        subject.causal, subject.causal_by_mask = "always" if must else "switch", True
        return
    unread = len(subject.masks) < len(subject.signature.having("mask"))  # padding alone cannot make it causal
    if subject.kind == "encoder" or is_named_cross(subject) or (unread and not must):
        return
    said = words(subject.definition.node)
    triangle = bool(said & TRIANGLES) or bool(anatomy and any(op.name in TRIANGLES for op in anatomy.trace.ops))
    inherited = subject.root is not None and subject.root.kind == "gpt" and not subject.weightless
    crossing = bool(subject.signature.having("memory")) and subject.kind != "decoder_block"
    named = names.matches(names.CAUSAL_PARTS, subject.definition.name) or subject.kind == "decoder_block"
    from_outside = (inherited or (asked and not subject.weightless)) and not subject.masks  # its caller may be at fault
    if must or named or (not crossing and (triangle or from_outside)):
        subject.causal = "always"


def _has_window(subject: Subject) -> bool:
    closure = subject.recipe.outline.closure(subject.definition)
    passed = any(names.setting_role(name) == "window" for name in subject.signature.having("setting", "parent"))
    built = (subject.root or subject).varies("window") and not subject.weightless
    return passed or (built and any(mentions(definition, "window") for definition in closure))


def _styles(subject: Subject, part: Attention | None, role: str) -> list[Style]:
    steps = [op for role in part.sources for op in part.paths[role]] if part else []
    turned = any(op.name in {"mul", *CONTRACTIONS} and constants(op) for op in steps)
    windows: list[int | None] = [None]
    if role != "cross" and _has_window(subject):
        windows = [WINDOW, WINDOW + 1, *([WINDOW // 2 + 1] if subject.causal != "always" else [])]
    rotations = ropes(subject.recipe.outline.bases[:3]) if turned else [None]
    swaps = (False,) if part is None else (False, True)
    return [Style(swapped, rope, window) for swapped, rope, window in product(swaps, rotations, windows)]


def _learn_other_sequences(subject: Subject, call: Call | None) -> None:
    """Separate arguments for keys promise cross-attention, unless the file only ever passes the same length."""

    def runs(cross: bool) -> bool:
        try:
            unit = subject.try_out(subject.probe.but(keys=subject.probe.length + 2))
            unit(unit.input(cross))
        except (Crash, Hollow, NewWeights, NotApplicable, Unbound):
            return False
        return True

    style = subject.choices.styles["self"]
    if subject.signature.having("key", "memory") and subject.causal != "always" and not style.rope and not style.window:
        root = subject.root
        subject.crosses = root is None or root.kind in ("decoder_block", "encoder_decoder") or runs(cross=True)
        if root is not None and subject.crosses and not runs(cross=True) and not _is_used_across(subject, root):
            subject.crosses = False
    if subject.weightless:
        subject.own_value_size = True
        subject.own_value_size = runs(cross=False)


def _is_used_across(subject: Subject, root: Subject) -> bool:
    unit = Unit(root, root.fit(root.probe))
    calls = [call for call in unit.trace(unit.input()).calls if call.code is subject.code]
    return any(len({value.origins for value in call.values.values() if value.live}) > 1 for call in calls)


def _learn_feed_forward(subject: Subject, anatomy: Anatomy) -> None:
    if anatomy.feed_forwards:
        errors = _activation_errors(anatomy.feed_forwards[0])
        subject.choices.activation, subject.choices.gate = min(errors, key=lambda choice: errors[choice])


def _activation_errors(part: FeedForward) -> dict[tuple[str, int], float]:
    assert part.down is not None
    hidden = tensor(part.down.source.data).detach().double().flatten()
    ups = [tensor(up.output.data).detach().double() for up in part.ups]
    ups = list(ups[0].chunk(2, -1)) if len(ups) == 1 and ups[0].numel() == 2 * len(hidden) else ups
    errors = {("gelu", 0): torch.inf}
    if len(ups) < 3 and all(up.numel() == len(hidden) for up in ups):
        for (name, activate), gate in product(ACTIVATIONS.items(), range(len(ups))):
            expected = activate(ups[gate]) * (ups[1 - gate] if len(ups) == 2 else 1.0)
            errors[name, gate] = float((expected.flatten() - hidden).nan_to_num().abs().max())
    return errors


def _learn_sinusoid(subject: Subject, anatomy: Anatomy) -> None:
    tables = (
        [term for term in wire(anatomy).main.entry if not term.live and not term.learned] if anatomy.embeddings else []
    )
    if not tables or tables[0].data.ndim < 2:
        return
    table = tensor(tables[0].data).double()
    table = table[:, 0] if table.ndim == 3 and subject.signature.layout == "sequence first" else table
    rows = table.reshape(-1, table.shape[-1])[: subject.probe.length]
    for wave in sinusoids(subject.recipe.outline.bases, subject.probe.context):
        expected = wave(torch.arange(len(rows)), rows.shape[-1])
        if agree(rows * expected.norm() / rows.norm(), expected, 2e-4):
            subject.choices.sinusoid = wave
            return
