"""Operands: each token's query, key and value are made from that token, by linear layers, norms and clips."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from ..stages.ops import CONTRACTIONS, LAYOUT, RESHAPES, is_projection
from ..stages.owners import NOBODY, owners, rows_of
from ..tracing import Op
from .layer import Layer
from .verdict import Verdict, broken, lawful, slip

ROLES = {"query": "queries", "key": "keys", "value": "values"}
KNOWN = LAYOUT | CONTRACTIONS | {
    "add", "sub", "mul", "div", "neg", "clamp", "conv1d", "pad", "view_as_complex", "view_as_real", "complex", "real",
    "imag", "addcmul", "flip", "roll",
}  # fmt: skip


def judge(layer: Layer) -> Iterator[Verdict]:
    part = layer.part
    for role, name in ROLES.items() if part else ():
        assert part is not None
        layer.features.update(["norms"] * bool(layer.norms_on(role)))
        new = new_steps(layer, role)
        misplaced = role in layer.core.holders and not is_in_place(layer, role)
        if misplaced and (scrambled := list(_scrambles(layer, role))):
            yield from scrambled
        elif new or misplaced:
            yield lawful("operands", f"Its {name} are made by steps of their own", new or layer.making(role)[-1:])
        elif part.projections["out"] + part.projections["query"] and not any(map(is_projection, layer.making(role))):
            yield lawful("operands", f"Its {name} come from no projection", [part.sites[0].scores])
    if layer.frame.handed and part:
        yield from _given(layer)


def new_steps(layer: Layer, role: str) -> list[Op]:
    assert layer.part is not None
    borrowed = layer.part.borrowed[layer.core.side(role)]
    return [
        op
        for op in layer.making(role)
        if op.name not in KNOWN
        or (op.name == "conv1d" and not is_projection(op))
        or (op.name in CONTRACTIONS | {"mul", "div"} and len(op.live_inputs) > 1)
        or any(value in borrowed for value in op.inputs)
    ]


def is_in_place(layer: Layer, role: str) -> bool:
    """Whether row i is from position i alone, and from the sample of its head's other operands."""
    core = layer.core
    rows, tokens = core.holders[role], core.tokens[role]
    samples = torch.arange(rows.shape[0] * rows.shape[1]).view(*rows.shape[:2], 1, 1) * tokens.samples
    wanted = samples // (rows.shape[0] * rows.shape[1]) * tokens.length + torch.arange(rows.shape[2])[:, None]
    return bool(((tokens.look_up(tokens.ids, rows) == wanted) | (rows == NOBODY)).all())


def _scrambles(layer: Layer, role: str) -> Iterator[Verdict]:
    """A reshape after which the tokens no longer run along one axis stood where a transpose was needed."""
    assert layer.part is not None
    side, tokens = layer.core.side(role), layer.core.tokens[role]
    source, steps = layer.part.sources[side], layer.part.making(side)
    values = [op.outputs[0] for op in steps]
    found = owners([source], [tokens.position[rows_of(source)]], values) if values else []
    first = next((op for op, positions in zip(steps, found, strict=True) if _axes_of_change(positions) > 1), None)
    if first is None or first.name not in RESHAPES:
        return
    evidence = f"After this step, a token's {ROLES[role]} hold numbers from other tokens."
    turned = tuple(layer.core.key.shape[:1:-1])
    last = [op for op in steps if op.name in RESHAPES][-1]
    as_transpose = role == "key" and tuple(last.outputs[0].data.shape[-2:]) == turned
    if as_transpose and (last is first or tuple(last.inputs[0].data.shape[-2:]) == turned[::-1]):
        yield slip("operands", "key-reshaped", evidence, last)
    if not as_transpose or last is not first:
        yield slip("operands", "split-heads-no-transpose", evidence, first)


def _axes_of_change(positions: Tensor) -> int:
    known = positions.masked_fill(positions < 0, positions.max() + 1)
    return sum(bool((positions.amax(axis) > known.amin(axis)).any()) for axis in range(positions.ndim))


def _given(layer: Layer) -> Iterator[Verdict]:
    """Code that is handed queries, keys and values uses each as what it is."""
    assert layer.part is not None and layer.frame.handed is not None
    origins, site = [layer.part.sources[layer.core.side(role)].origins for role in ROLES], layer.part.sites[0]
    wanted = [{name} for name in layer.frame.handed]
    if origins[:2] != wanted[:2] and (origins[1::-1] != wanted[:2] or min(layer.products.shape[2:]) > 1):
        yield broken("operands", "These scores are not each query's products with the keys.", site.scores)
    elif origins[2] != wanted[2]:
        yield broken("operands", "What the weights average here is not the values.", site.mix)
