"""Finds the convention of each mask argument. Once found, the code is held to it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from ..anatomy import Anatomy
from ..anatomy.ops import number
from ..oracle import Style, agree
from ..oracle.fitting import Fit, Observation, best_fit, possible_slips
from ..tracing import Call
from . import names
from .case import FIRST_TOKEN, Case
from .errors import Crash, Hollow, NotApplicable, Unbound
from .masks import ENCODINGS, FULL_SHAPES, PADDING_SHAPES, MaskForm, shape_of
from .observing import observe, zeroes_what_is_hidden
from .signature import UNBATCHED, Signature
from .syntax import nodes

if TYPE_CHECKING:
    from .subject import Subject

Styles = Callable[[str], Sequence[Style]]  # by role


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


def stand_ins(signature: Signature, kind: str, call: Call | None, case: Case) -> Iterator[list[MaskForm]]:
    """Forms in which to pass masks that hide nothing, for code that does not accept None."""
    yield []
    required = [name for name in signature.having("mask") if name in signature.required]
    if required:
        options = [_forms(signature, kind, name, call, case) for name in required]
        plain = [[form for form in forms if form.encoding in ("keep", "hide", "add", "lengths")] for forms in options]
        yield from map(list, zip(*plain, strict=False))


def find_masks(subject: Subject, call: Call | None, styles: Styles) -> None:
    signature = subject.signature
    for name in signature.having("mask"):
        others = [form for form in subject.masks if form.argument != name]
        forms = _forms(signature, subject.kind, name, call, subject.root.probe if subject.root else subject.probe)
        if _said_to_be_binary(subject, name):
            forms = [form for form in forms if form.encoding != "add"]
        if subject.kind == "decoder_block" and not names.matches(".*(tgt|trg|self|slf|causal|look|target).*", name):
            forms += [replace(form, reach=("cross",)) for form in forms if form.reach == ("self",)]
        kept = subject.masks
        idle = subject.causal == "always" and (not _is_read(subject, name) or names.matches(names.PADDING_MASKS, name))
        form = _Search(subject, others, styles).best(forms, idle)
        subject.masks = kept if form is None else [*others, form]
        if form is None and not idle:
            subject.mask_problem = f"headcheck found no shape or type in which it accepts `{name}`."


class _Search:
    def __init__(self, subject: Subject, others: list[MaskForm], styles: Styles) -> None:
        self.subject, self.others, self.styles = subject, others, styles
        self._zeroing: set[MaskForm] = set()  # the forms that give hidden keys, and only those, no weight
        self._plain: dict[str, tuple[Observation, Fit | None]] = {}

    def best(self, forms: list[MaskForm], may_be_idle: bool) -> MaskForm | None:
        """The form in which the code is right; or else one in which a known slip explains it; or any that runs."""
        running: list[tuple[MaskForm, Observation]] = []
        probe = self.subject.probe
        for case in dict.fromkeys([probe, probe.but(keys=probe.length), probe.but(batch=probe.heads)]):
            for form in forms:
                if form not in dict(running) and (seen := self._observe(form, case, [form])):
                    if self._has_effect(form, seen) and any(map(seen.explained_by, self._known(form))):
                        return form
                    running.append((form, seen))
        acting = [(form, seen) for form, seen in running if self._has_effect(form, seen)]
        if may_be_idle and not acting:
            return None
        if working := next((form for form, _ in acting if form in self._zeroing), None):
            return working
        for form, seen in [*acting, *running]:
            slips = [
                slip for slip in possible_slips(seen, self.styles(form.reach[0])) if slip.stage in ("pattern", "fill")
            ]
            if any(
                seen.explained_by(replace(fit, slips=(*fit.slips, slip))) for slip in slips for fit in self._known(form)
            ):
                return form
        explained = (form for form, seen in running[:3] if best_fit(seen, self.styles(form.reach[0])))
        return next(explained, running[0][0] if running else None)

    def _observe(self, form: MaskForm, case: Case, drawn: list[MaskForm]) -> Observation | None:
        self.subject.masks = [*self.others, form]
        try:
            unit = self.subject.try_out(case)
            inputs = unit.masked(unit.input(), drawn)
            seen = next((seen for seen in observe(unit, inputs) if seen.role == form.reach[0]), None)
            if seen is not None and drawn and zeroes_what_is_hidden(seen):
                self._zeroing.add(form)
            return seen.observation if seen else None
        except (Crash, Hollow, Unbound, NotApplicable, RuntimeError):
            return None

    def _without_mask(self, form: MaskForm) -> tuple[Observation, Fit | None] | None:
        role = form.reach[0]
        if (
            role not in self._plain
            and not self.subject.needs_masks
            and (seen := self._observe(form, self.subject.probe, []))
        ):
            self._plain[role] = seen, best_fit(seen, self.styles(role))
        return self._plain.get(role)

    def _known(self, form: MaskForm) -> list[Fit]:
        """What explains the layer when it has no mask."""
        plain = self._without_mask(form)
        return [plain[1]] if plain and plain[1] else [Fit(style) for style in self.styles(form.reach[0])]

    def _has_effect(self, form: MaskForm, seen: Observation) -> bool:
        plain = self._without_mask(form)
        return plain is None or not agree(seen.output, plain[0].output, 1e-9)


def _is_read(subject: Subject, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in nodes(subject.definition.node))


def _said_to_be_binary(subject: Subject, name: str) -> bool:
    """Whether the code's own comments call the mask boolean, and never speak of adding it."""
    text = subject.recipe.outline.text(subject.definition)
    about = " ".join(re.findall(rf"^\W*(?:param )?{name}\b\W*[:(-].*", text, re.MULTILINE)).lower()
    return bool(re.search(r"bool|\btrue\b", about)) and not re.search(
        r"inf|add|float|bias", text.lower().replace("-np.inf", "").replace("padd", "")
    )


def token_padding(subject: Subject, anatomy: Anatomy) -> list[MaskForm]:
    """Padding that a model finds for itself, by comparing tokens with one id. A causal model needs none."""
    stream = "memory" if subject.kind == "encoder_decoder" else "x"
    reach = ("encoder", "cross") if stream == "memory" else ("self",)
    for op in anatomy.trace.ops if subject.kind in ("encoder", "encoder_decoder") else []:
        if op.name in ("eq", "ne", "gt") and op.live_inputs and op.live_inputs[0].origins == {stream}:
            pad = number(op.args[1]) if "int" in str(op.live_inputs[0].data.dtype) else None
            if pad is not None and 0 <= pad < FIRST_TOKEN:
                return [MaskForm("", "bk", "token", reach, int(pad))]
    return []
