"""Finds the convention of each mask argument. Once found, the code is held to it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from ...forms import Layer, Sight, Verdict
from ...forms.verdict import broken
from ...kinds import PAIRED
from ...stages import Anatomy
from ...stages.ops import constants, number
from ...tracing import Call
from ..calling.masks import ENCODINGS, FULL_SHAPES, PADDING_SHAPES, MaskForm, shape_of
from ..calling.signature import UNBATCHED, Signature
from ..case import FIRST_TOKEN, Case
from ..errors import RUN_FAILURES, SHAPE_ERRORS, Crash, Hollow, NotApplicable, Unbound
from ..harness import Harness
from ..intent.declared import is_declared_flat, may_be_additive
from ..text import names
from ..text.syntax import nodes, word, words

FILLS = r"masked_fil|\.where\("


def _reach(signature: Signature, kind: str, name: str, padding: bool) -> tuple[str, ...]:
    if kind not in ("decoder_block", "encoder_decoder") or not names.matches(names.SOURCE_MASKS, name):
        return ("self",)
    if kind == "decoder_block" or names.matches(names.CROSS_MASKS, name):
        return ("cross",)
    has_own = any(names.matches(names.CROSS_MASKS, other) for other in signature.having("mask"))
    return ("encoder", "cross") if padding and not has_own else ("encoder",)


def _forms(signature: Signature, kind: str, name: str, call: Call | None, case: Case) -> list[MaskForm]:
    """Every convention that the argument may have, the likeliest first."""
    given = call.arguments.get(name) if call else None
    over_source = _reach(signature, kind, name, True) != ("self",)
    shapes = [*PADDING_SHAPES, *FULL_SHAPES] if over_source or signature.tokens else [*FULL_SHAPES, *PADDING_SHAPES]
    if signature.tokens and not over_source and kind != "encoder":
        shapes = [*FULL_SHAPES, *PADDING_SHAPES]
    if names.matches(names.PADDING_MASKS, name):
        shapes = [*PADDING_SHAPES, "bqk", "b1qk"]
    if signature.layout in UNBATCHED:
        shapes = ["qk", "k"]
    shapes = list(dict.fromkeys(filter(None, [shape_of(given, case.batch, case.heads), *shapes])))
    pairs = [("bk", "lengths")] * names.matches(".*len.*", name) + list(product(shapes, ENCODINGS))
    return [MaskForm(name, shape, how, _reach(signature, kind, name, "q" not in shape)) for shape, how in pairs]


def stand_ins(signature: Signature, kind: str, call: Call | None, case: Case) -> Iterator[tuple[MaskForm, ...]]:
    """Forms in which to pass masks that hide nothing, for code that does not accept None."""
    yield ()
    required = [name for name in signature.having("mask") if name in signature.required]
    if required:
        options = [_forms(signature, kind, name, call, case) for name in required]
        plain = [[form for form in forms if form.encoding in ("keep", "hide", "add", "lengths")] for forms in options]
        yield from zip(*plain, strict=False)


def find_masks(subject: Harness, call: Call | None, most_padding: int | None) -> Harness:
    signature = subject.signature
    for name in signature.having("mask"):
        forms = _forms(signature, subject.kind, name, call, subject.root.probe if subject.root else subject.probe)
        forms = [replace(form, most_padding=most_padding) for form in forms]
        forms = [form for form in forms if form.encoding != "add" or may_be_additive(subject, name, form.shape)]
        if subject.causal == "always" and signature.tokens:  # it needs no mask to be causal, so this one is for padding
            forms.sort(key=lambda form: not form.is_padding)
        if subject.kind in PAIRED and not names.matches(".*(tgt|trg|self|slf|causal|look|target|dec).*", name):
            reach = ("cross",) if subject.kind == "decoder_block" else ("encoder", "cross")
            own = [form for form in forms if form.reach == ("self",) and (form.is_padding or len(reach) == 1)]
            forms += [replace(form, reach=reach) for form in own]
        idle = subject.causal == "always" and (not _is_read(subject, name) or names.matches(names.PADDING_MASKS, name))
        idle = idle or (subject.kind not in PAIRED and names.matches(".*(encoder|cross|memory).+", name))
        flat = [form for form in forms if form.shape == "bk" and call is None and is_declared_flat(subject, name)]
        rank, best = _best(subject, flat) if flat else (UNSEEN, None)
        if rank not in (RIGHT, SLIPPED):
            rank, best = _best(subject, forms)
        if best is None and _lengthens(subject, name):
            rank, best = _best(subject, [MaskForm(name, "bk", "after first", most_padding=most_padding)])
        if best is None and _stops_on_any_mask(subject, forms):
            subject = subject.but(masks=(*subject.masks, forms[0]))
        elif best is None and not idle:
            subject = subject.but(mask_problem=f"headcheck found no shape or type in which it accepts `{name}`.")
        elif best is not None and rank != UNSEEN and not (idle and rank == IGNORED):
            subject = best
    return subject


# How well a form fits, the best first.
RIGHT, WRONG_FILL, SLIPPED, IGNORED, WRONG, UNSEEN = range(6)


def _best(subject: Harness, forms: list[MaskForm]) -> tuple[int, Harness | None]:
    """The form in which the code is right; or else one in which a known slip explains it; or any that runs."""
    others, probe = [form for form in subject.masks if form.argument != forms[0].argument], subject.probe
    ranked: dict[MaskForm, tuple[int, Harness | None]] = {}
    for case in dict.fromkeys([probe, probe.but(keys=probe.length), probe.but(batch=probe.heads)]):
        for form in (form for form in forms if form not in ranked):
            candidate = subject.but(masks=(*others, form))
            try:
                unit = candidate.build(case)
                layer, verdicts = unit.judged(unit.masked(unit.input(), [form])).masking(form.reach[0])
                if layer is not None and _adds_an_axis(layer):
                    verdicts = [broken("mask", "The mask has more axes than the scores.", None)]
            except (Crash, Hollow, Unbound, NotApplicable):
                continue
            ranked[form] = UNSEEN if layer is None else max(map(_rank, verdicts), default=_acts(layer)), candidate
            if ranked[form][0] == RIGHT:
                return ranked[form]
    return min(ranked.values(), key=lambda pair: pair[0], default=(UNSEEN, None))


def _stops_on_any_mask(subject: Harness, forms: list[MaskForm]) -> bool:
    """On one line that fills the scores, and never for a reason that another shape or type could mend."""
    crashes = []
    for form in (form for form in forms if form.encoding in ("keep", "hide")):
        try:
            unit = subject.but(masks=(*subject.masks, form)).build(subject.probe)
            unit(unit.masked(unit.input(), [form]))
            return False
        except Crash as crash:
            crashes.append(crash)
        except RUN_FAILURES:
            return False
    spots = {crash.spots[-1] for crash in crashes if crash.spots}
    if len(spots) != 1 or any(crash.refusal or re.search(SHAPE_ERRORS, str(crash)) for crash in crashes):
        return False
    program = subject.recipe.outline.program
    return isinstance(crashes[0].error, NameError) or bool(re.search(FILLS, program.line(program.place(*spots.pop()))))


def _adds_an_axis(layer: Layer) -> bool:
    """Broadcasting accepts a mask with too many axes, and every later step then counts its axes wrongly."""
    steps = [op for op in layer.steps if constants(op) and op.live_inputs]
    return any(op.outputs[0].data.ndim > op.live_inputs[0].data.ndim for op in steps)


def _acts(layer: Layer) -> int:
    """Under a causal mask, real tokens never see the padding anyway. So a form must also be seen to hide something."""
    causal = layer.sight is not None and layer.sight.causal
    return RIGHT if (layer.marked & Sight(causal).visible(*layer.products.shape[2:])).any() else IGNORED


def _rank(verdict: Verdict) -> int:
    if {"mask-dropped", "mask-ignored"}.intersection(verdict.faults):
        return IGNORED
    if {"mask-fill-near-zero", "mask-binary-added", "softcap-after-mask"}.intersection(verdict.faults):
        return WRONG_FILL
    return WRONG if verdict.outcome == "broken" else SLIPPED


def _lengthens(subject: Harness, name: str) -> bool:
    """Whether some line pads the mask, or joins something to it."""
    outline = subject.recipe.outline
    joins = outline.find(outline.closure(subject.definition), lambda node: word(node) in ("pad", "cat"))
    return any(isinstance(node, ast.Call) and name in words(node) for node, _ in joins)


def _is_read(subject: Harness, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in nodes(subject.definition.node))


def token_padding(subject: Harness, anatomy: Anatomy) -> list[MaskForm]:
    """Padding that a model finds for itself, by comparing tokens with one id. A causal model needs none."""
    stream = "memory" if subject.kind == "encoder_decoder" else "x"
    reach = ("encoder", "cross") if stream == "memory" else ("self",)
    for op in anatomy.trace.ops if subject.kind in ("encoder", "encoder_decoder") else []:
        if op.name in ("eq", "ne", "gt") and op.live_inputs and op.live_inputs[0].origins == {stream}:
            pad = number(op.args[1]) if "int" in str(op.live_inputs[0].data.dtype) else None
            if pad is not None and 0 <= pad < FIRST_TOKEN:
                return [MaskForm("", "bk", "token", reach, int(pad))]
    return []
