"""Turns our inputs into the arguments that the code wants, and its result back into our layout."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ...tracing import Array, Traced, tensor
from ..errors import Hollow
from .inputs import Inputs
from .signature import LAYOUTS, results_in

if TYPE_CHECKING:
    from ..unit import Unit

# What a required argument gets when the check has nothing to say about it.
IDLE = {"mask": None, "cache": None, "use_cache": False, "offset": 0, "off": False, "causal": False}


def to_theirs(unit: Unit, source: Tensor) -> Array:
    """A copy, so that the code may change it."""
    if source.is_floating_point():
        source = source.to(unit.instance.dtype)
    if unit.subject.signature.numpy:
        return np.array(source.detach().numpy(), order="C").view(Traced)
    return source.to(unit.subject.recipe.device).clone(memory_format=torch.contiguous_format)


def arguments(unit: Unit, inputs: Inputs) -> tuple[dict[str, Any], dict[str, Array]]:
    """The keyword arguments, and the streams among them."""
    signature = unit.subject.signature
    lay_out = LAYOUTS[signature.layout][0]
    ours = _padded(inputs)
    if signature.drops_last:
        ours["x"] = torch.cat([ours["x"], ours["x"][:, -1:]], dim=1)
    streams = {name: to_theirs(unit, lay_out(stream, unit.heads)) for name, stream in ours.items()}
    if signature.layout == "one query, flat":
        streams["x"] = streams["x"][:, 0]
    keys = streams.get("memory", streams["x"])
    by_role = {"x": streams["x"], "key": keys, "value": streams.get("values", keys), "axis": -1, "training": False}
    if "memory" in streams or signature.required.intersection(signature.having("memory")):
        by_role["memory"] = keys
    if unit.subject.causal:
        by_role["causal"] = inputs.causal
    by_role |= {role: _option(unit, inputs, role) for role in signature.fixed} | inputs.options
    if isinstance(by_role.get("targets"), Tensor):
        by_role["targets"] = to_theirs(unit, lay_out(by_role["targets"], 1))

    given = {name: IDLE[role] for name, role in signature.roles.items() if name in signature.required and role in IDLE}
    given |= {name: by_role[role] for name, role in signature.roles.items() if role in by_role}
    for form, mask in inputs.masks.items():
        if form.argument:
            queries = mask.shape[-1] if form.reach[0] == "encoder" else inputs.x.shape[1]
            given[form.argument] = to_theirs(unit, form.render(mask, len(inputs.x), unit.case.heads, queries))
    return given | unit.passed_down(inputs), streams


def _padded(inputs: Inputs) -> dict[str, Tensor]:
    """The streams, with the pad token written in where the code finds its padding by that."""
    streams = inputs.streams
    for form, mask in inputs.masks.items():
        if form.encoding == "token":
            name = "memory" if "encoder" in form.reach else "x"
            streams[name] = streams[name].masked_fill(~mask[:, 0], form.pad)
    return streams


def _option(unit: Unit, inputs: Inputs, role: str) -> Any:
    """An argument that this code must be given, though it is no part of the check."""
    if role == "targets":
        return inputs.x
    if role == "segments":
        return to_theirs(unit, LAYOUTS[unit.subject.signature.layout][0](torch.zeros_like(inputs.x), 1))
    start = inputs.options.get("offset", 0)
    positions = torch.arange(start, start + inputs.x.shape[1])
    return to_theirs(
        unit, positions.expand(len(inputs.x), -1) if unit.subject.signature.fixed[role] == 2 else positions
    )


def output_array(result: Any, index: int = 0) -> Array:
    arrays = results_in(result)
    if not arrays:
        raise Hollow("It returns None." if result is None else f"It returns {type(result).__name__}, not a tensor.")
    return arrays[min(index, len(arrays) - 1)]


def to_ours(unit: Unit, array: Array, inputs: Inputs) -> Tensor:
    """A result of an unexpected shape is left as it is, for the check to report."""
    output = tensor(array).double()
    if unit.subject.signature.image:
        return output.transpose(0, 1) if output.ndim == 3 and len(output) != len(inputs.x) else output
    layout, (batch, length) = unit.subject.signature.layout, inputs.x.shape[:2]
    if unit.subject.kind == "additive" and output.numel() % (batch * length) == 0:
        return output.reshape(batch, length, -1)
    if unit.subject.kind == "positions" and "x" not in unit.subject.signature.roles.values():
        return output.reshape(-1, output.shape[-1])[:length].expand(batch, -1, -1)
    if unit.subject.kind == "positions" and output.numel() == length * output.shape[-1]:  # one table for every sample
        return output.reshape(1, length, -1).expand(batch, -1, -1)
    if unit.subject.is_model and output.ndim == 2 and len(output) == batch * length:  # flattened for the loss
        return (
            output.view(length, batch, -1).transpose(0, 1)
            if layout == "sequence first"
            else output.view(batch, length, -1)
        )
    if output.ndim == LAYOUTS[layout][0](inputs.x, unit.heads).ndim + unit.subject.signature.tokens:
        output = LAYOUTS[layout][1](output, unit.heads)
    if unit.subject.is_model and output.ndim == 3 and output.shape[1] != length == output.shape[2]:  # classes second
        return output.transpose(1, 2)
    return output
