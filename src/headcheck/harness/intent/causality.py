"""Whether a component is meant to hide the future: by a switch, by its own mask, by its caller's, or by its name."""

from __future__ import annotations

import torch

from ...forms import Sight, agree
from ...stages import Anatomy
from ...stages.ops import TRIANGLES
from ..errors import Hollow
from ..framing import is_named_cross
from ..harness import Harness
from ..instance import switch_of
from ..text import names
from ..text.syntax import words
from ..unit import Unit


def own_causality(subject: Harness) -> str:
    """Whether it has a switch, or hides the future with no help from its caller."""
    unit = subject.build(subject.probe)
    built_with_switch = switch_of(unit.instance.owner) if subject.root else subject.varies("causal")
    if subject.signature.having("causal") or (built_with_switch and subject.kind != "encoder_decoder"):
        return "switch"
    if subject.kind == "encoder" or is_named_cross(subject):
        return "never"
    if subject.root is not None and subject.root.causal == "switch" and not subject.root.causal_by_mask:
        both = [hides_by_position(Unit(subject, subject.fit(subject.probe).but(causal=on))) for on in (False, True)]
        return "switch" if both == [False, True] else "always" if any(both) else "never"
    return "always" if hides_by_position(unit) else "never"


def hides_by_position(unit: Unit) -> bool:
    """Whether it treats the past and the future differently, even if it does so wrongly. A window does not."""
    inputs = unit.input()
    try:
        layer, _ = unit.judged().masking("self", Sight(causal=True))
    except Hollow:
        return False
    if layer is None:
        before, after = (unit(given)[:, 1:2].nan_to_num() for given in (inputs, inputs.changed(-1)))
        return bool(before.numel()) and agree(after, before, 1e-12)
    marked = layer.marked.expand_as(layer.products).flatten(0, 1).all(0)
    return marked.shape[0] == marked.shape[1] and not torch.equal(marked, marked.T)


def meant_to_be_causal(subject: Harness, anatomy: Anatomy | None, asked: bool | None) -> Harness:
    """It hides nothing by itself. Either its caller may make it causal, or it should be and is not."""
    full = any(not form.is_padding and form.reach == ("self",) for form in subject.masks)
    must = subject.kind in ("gpt", "encoder_decoder")
    if full:
        return subject.but(causal="always" if must else "switch", causal_by_mask=True)
    unread = len(subject.masks) < len(subject.signature.having("mask"))  # padding alone cannot make it causal
    if subject.kind == "encoder" or is_named_cross(subject) or (unread and not must):
        return subject
    said = words(subject.definition.node)
    triangle = bool(said & TRIANGLES) or bool(anatomy and any(op.name in TRIANGLES for op in anatomy.trace.ops))
    inherited = subject.root is not None and subject.root.kind == "gpt" and not subject.weightless
    crossing = bool(subject.signature.having("memory")) and subject.kind != "decoder_block"
    named = names.matches(names.CAUSAL_PARTS, subject.definition.name) or subject.kind == "decoder_block"
    from_outside = (inherited or (asked and not subject.weightless)) and not subject.masks  # its caller may be at fault
    if triangle:  # two triangles also make a window that looks both ways
        triangle = not (subject.windowed or any(layer.window for layer in subject.build(subject.probe).judged().layers))
    meant = must or named or (not crossing and (triangle or from_outside))
    return subject.but(causal="always") if meant else subject
