"""Which weights serve which role and head. With random weights, numbers are fingerprints, whatever their layout."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor

from ..forms import Layer
from ..stages import Anatomy, Attention
from ..stages.ops import LAYOUT, is_bias, is_projection
from ..stages.parts import weights_in
from ..tracing import Op, Value, numbers, tensor


def groups_of(heads: Tensor) -> list[int]:
    """For each head of some (batch, heads, length, head size) operands, the first head that has the same numbers."""
    rows = heads.transpose(0, 1).flatten(1).tolist()
    return [rows.index(row) for row in rows]


def _as_read(projections: list[Op], steps: list[Op], ends: list[Value], passed: Collection[Op] = ()) -> list[Value]:
    """The projections' results, cut and moved about, as the first step that computes with them gets them."""
    moved, read = {op.outputs[0] for op in projections}, list[Value]()
    for op in steps:
        if op.name in LAYOUT or is_bias(op) or op in passed:
            moved.update(op.outputs if moved.intersection(op.inputs) else ())
        else:
            read += moved.intersection(op.inputs)
    return list(dict.fromkeys([*read, *moved.intersection(ends)]))


def fingerprints(part: Attention, role: str) -> Tensor:
    """The numbers that a role takes from its projections, each once.

    A step that all three roles pass through, such as the sum with an adapter, comes before they are cut apart.
    """
    before_the_cut = set.intersection(*(set(part.paths[each]) for each in part.sources))
    values = _as_read(part.projections[role], part.paths[role], part.operands(role), before_the_cut)
    found = torch.cat(
        [torch.zeros(0), *(numbers(value.data).flatten() for value in values if "complex" not in str(value.data.dtype))]
    ).unique()
    return found[found != 0]


def is_folded(part: Attention) -> bool:
    """Latent attention may fold the layers that tell its keys from its values into other steps."""
    return any(len(site.products) > 1 for site in part.sites)


def share_weights(part: Attention, first: str, second: str) -> bool:
    if is_folded(part):
        return False
    one, other = fingerprints(part, first), fingerprints(part, second)
    common = set(weights_in(part.projections[first])) & set(weights_in(part.projections[second]))
    return bool(common) and 2 * int(torch.isin(one, other).sum()) > max(len(one), len(other))


def share_of_use(anatomy: Anatomy, projection: Op) -> float:
    """How much of what a projection computes is ever read."""
    later = [op for op in anatomy.ops if op.index > projection.index]
    whole = next((op for op in later if is_bias(op) and projection.outputs[0] in op.inputs), projection).outputs[0]
    values = _as_read([projection], later, [anatomy.output])
    if (
        not any(op.name in ("getitem", "split", "chunk", "unbind", "narrow", "select") for op in later)
        or whole in values
    ):
        return 1.0
    made = numbers(whole.data).flatten()
    used = torch.zeros_like(made, dtype=torch.bool)
    for value in values:  # a cast on the way rounds the numbers
        used |= torch.isin(made.to(tensor(value.data).real.dtype).double(), numbers(value.data).flatten())
    return float(used.double().mean()) or 1.0


def has_spare_channels(anatomy: Anatomy, part: Attention) -> bool:
    return any(share_of_use(anatomy, op) < 1 for role in part.sources for op in part.projections[role])


def heads_repeat(layer: Layer) -> bool:
    """Whether two heads get some of the same numbers as their queries."""
    assert layer.part is not None
    rows = numbers(layer.part.source.data).reshape(-1, layer.part.source.data.shape[-1])
    distinct = int(layer.core.query.count_nonzero()) * len(rows.unique(dim=0)) / len(rows)
    return 0 < len(fingerprints(layer.part, layer.core.side("query"))) < 0.9 * distinct


def projects_each_head_alike(layer: Layer) -> bool:
    """Whether one small matrix is applied to every head's slice of a token."""
    assert layer.part is not None
    tokens = layer.core.query.shape[0] * layer.core.query.shape[2]
    ops = layer.part.projections[layer.core.side("query")]
    uses: dict[int, float] = {}
    for op in ops:
        matrix = max((value for value in op.inputs if value.learned), key=lambda value: value.size)
        if matrix.data.ndim == 2 and op.live_inputs[0].data.shape[-1] < layer.part.source.data.shape[-1]:
            uses[id(matrix.data)] = (
                uses.get(id(matrix.data), 0) + op.live_inputs[0].size / op.live_inputs[0].data.shape[-1]
            )
    return any(rows > tokens for rows in uses.values())


def same_weights(first: Attention, second: Attention) -> bool:
    """The same numbers of the same parameter. Layers may each have a slice of one large one."""
    pair = [[v for op in part.projections["query"] for v in op.inputs if v.learned] for part in (first, second)]
    common = set(weights_in(first.projections["query"])) & set(weights_in(second.projections["query"]))
    return bool(common) and all(torch.equal(numbers(a.data), numbers(b.data)) for a, b in zip(*pair, strict=False))


def has_bias(anatomy: Anatomy) -> bool:
    """In the layers that make queries, keys and values or, with no attention, in a feed-forward's first."""
    ops = [op for part in anatomy.attentions for role in part.sources for op in part.making(role)]
    ops = ops or [op for part in anatomy.feed_forwards for up in part.ups for op in up.ops]
    ops = [op for op in ops if not any(op in norm.ops for norm in anatomy.norms)]
    return any(is_bias(op) or (is_projection(op) and sum(v.learned for v in op.inputs) > 1) for op in ops)
