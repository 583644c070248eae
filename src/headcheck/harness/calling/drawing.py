"""Draws the inputs that each kind of component takes, from a case's seed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..case import FIRST_TOKEN
from .inputs import Inputs
from .masks import MaskForm

if TYPE_CHECKING:
    from ..unit import Unit

TILES = (2, 0, 3, 1, 4)  # 0 stands for one tile that holds everything
OTHER_THAN_WEIGHTS = 2**31 + 7  # they are drawn from seed 0, and tokens that equal a matrix's rows give equal products


def draw_input(unit: Unit, cross: bool) -> Inputs:
    subject, case, widths = unit.subject, unit.case, unit.instance.widths
    generator = torch.Generator().manual_seed(case.seed or OTHER_THAN_WEIGHTS)

    def stream(length: int, *shape: int) -> Tensor:
        if subject.signature.tokens:
            drawn = torch.randint(FIRST_TOKEN, subject.limits.vocabulary, (case.batch, length), generator=generator)
        else:
            drawn = case.magnitude * torch.randn(case.batch, length, *shape, generator=generator, dtype=torch.float64)
        for position in sorted(case.repeats) if not subject.signature.image else ():
            drawn[:, position : position + 1] = drawn[:, position - 1 : position]
        return drawn

    shapes = {"softmax": (case.keys,), "table_block": (case.keys, widths["x"])}
    x = stream(*subject.signature.image or (case.length, *shapes.get(subject.kind, (widths["x"],))))
    inputs = Inputs(x, causal=case.causal, vocabulary=subject.limits.vocabulary, options=_options(unit))
    cross = cross or subject.kind == "additive"
    if subject.kind in ("decoder_block", "encoder_decoder"):
        inputs = inputs.but(memory=stream(case.keys, widths["memory"]))
    elif cross or (subject.kind == "attention" and subject.weightless):
        keys, value_width = case.keys if cross else case.length, widths["values"] + unit.heads * subject.own_value_size
        memory = stream(keys, widths["memory"])
        values = stream(keys, value_width) if subject.signature.having("value") else None
        inputs = inputs.but(memory=memory, values=values, direct=True, aligned=not cross)
    return draw_masks(unit, inputs, subject.masks if case.masked and subject.kind != "softmax" else [])


def draw_masks(unit: Unit, inputs: Inputs, forms: Sequence[MaskForm]) -> Inputs:
    subject, masks = unit.subject, {}
    length, other = inputs.x.shape[1], (inputs.x if inputs.memory is None else inputs.memory).shape[1]
    for form in subject.masks:
        role = form.reach[0]
        queries, keys = other if role == "encoder" else length, other if role != "self" or inputs.direct else length
        keys = inputs.x.shape[-1] if subject.kind == "softmax" else keys
        over_itself = role == "self" and not form.is_padding
        carries_causal = over_itself and inputs.causal and subject.causal_by_mask
        if form in forms or carries_causal or (subject.needs_masks and form.argument in subject.signature.required):
            mask = form.draw(len(inputs.x), queries, keys, unit.case) | (form not in forms)
            # Code that is causal when given no mask may use the caller's in place of its own.
            masks[form] = mask.tril() if carries_causal or (over_itself and subject.causal == "always") else mask
    return inputs.but(masks=masks)


def _options(unit: Unit) -> dict[str, Any]:
    case = unit.case
    options = {"tile": TILES[case.seed % len(TILES)] or case.length, "n_train": case.cut}
    return {role: value for role, value in options.items() if unit.subject.signature.having(role)}
