"""Builds the twin of one unit, from a trace of one token and from what the judge found at the usual size."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import torch

from ..forms import Layer, agree
from ..forms.embed import sinusoid_of, tables_in
from ..forms.token_map import activation_of
from ..harness import Harness, Hollow, Inputs, Unbound, Unit
from ..stages import Anatomy, Wiring, wire
from ..stages.owners import readings
from ..tracing import numbers
from .attention import AttentionLayer, Style
from .network import Network
from .positions import ropes
from .reading import Choices, read_attention, read_network


class Twin:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit

    @cached_property
    def anatomy(self) -> Anatomy:
        """Of one token, on which every reshape is harmless."""
        one = self.unit.at(batch=1, length=1, keys=1, masked=False, magnitude=1.0, seed=1)
        anatomy = one.dissect(one.input())
        if any(part.source.size != part.source.data.shape[-1] for part in anatomy.sublayers):
            raise Hollow("One token in does not stay one token on the way through.")
        if not anatomy.attentions and self.unit.subject.kind not in ("norm", "feed_forward"):
            raise Unbound("It takes another path for a single token, so its weights cannot be read.")
        return anatomy

    @cached_property
    def wiring(self) -> Wiring:
        return wire(self.anatomy)

    @cached_property
    def attentions(self) -> list[AttentionLayer]:
        """In the order in which they run, before any style is given to them."""
        if self.unit.subject.weightless:
            return [AttentionLayer(self.unit.heads)]
        return [read_attention(part) for part in self.anatomy.attentions]

    @property
    def choices(self) -> Choices:
        subject = self.unit.subject
        if "choices" not in subject.memo.facts:
            subject.memo.facts["choices"] = _choices(subject)
        found: Choices = subject.memo.facts["choices"]
        return replace(found, sinusoid=found.sinusoid.for_context(self.unit.size.context))

    @cached_property
    def network(self) -> Network:
        return read_network(self.anatomy, self.wiring, self.attentions, self.choices)

    def __call__(self, inputs: Inputs) -> torch.Tensor:
        return inputs.without_padding(self.network(inputs.x, inputs.memory, inputs.values, inputs.sights))


def twin_of(unit: Unit) -> Twin:
    return unit.instance.facts.setdefault("twin", Twin(unit))  # type: ignore[no-any-return]


def _choices(subject: Harness) -> Choices:
    unit = subject.build(subject.probe)
    judged, choices = unit.judged(), Choices(dict.fromkeys(("self", "cross", "encoder"), Style()))
    for layer in reversed(judged.layers):
        choices.styles[layer.role] = _style(unit, layer)
    if judged.anatomy and judged.anatomy.feed_forwards:
        choices.activation, choices.gate = activation_of(judged.anatomy.feed_forwards[0]) or ("gelu", 0)
    for term in tables_in(judged.wiring.main) if judged.whole else []:
        if not term.learned and term.data.ndim > 1:
            rows = numbers(term.data).reshape(-1, term.data.shape[-1])
            rows = rows[:: len(rows) // unit.case.length if judged.frame.time_first else 1][: unit.case.length]
            choices.sinusoid = sinusoid_of(rows, judged.frame.bases, unit.size.context) or choices.sinusoid
    return choices


def _style(unit: Unit, layer: Layer) -> Style:
    """The rotation is the one with which the twin's scores are the code's, if one of the usual kinds will do."""
    style = Style(layer.core.swapped, None, layer.window)
    if "rotary" not in layer.features or layer.part is None or unit.subject.weightless:
        return style
    source, attention = layer.part.source, twin_of(unit).attentions[unit.anatomy.attentions.index(layer.part)]
    tokens = readings(source, unit.case.batch, layer.frame.time_first)[0]
    x = numbers(source.data).reshape(len(tokens.ids), -1)[tokens.ids.argsort()].view(tokens.samples, tokens.length, -1)
    options = [replace(style, rope=rope) for rope in ropes(list(layer.frame.bases[:3]))]
    for option in options:
        q, k, _ = replace(attention, style=option).operands(x, x, x)
        scores = q @ k.mT
        if agree(scores * layer.products.norm() / scores.norm(), layer.products, 2e-3):
            return option
    return options[0]
