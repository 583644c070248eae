"""Follows numbered entries through a trace: which entry of a weight, or of a projection, ends up where."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

from ..stages.ops import CASTS, CONTRACTIONS, LAYOUT
from ..stages.products import View
from ..tracing import Op, Value, arrays_in, numbers
from ..tracing.graph import substitute

Tags = dict[Value, Tensor]  # whole numbers in float64, and NaN for an entry that has none
MOVES = (LAYOUT - CASTS) | {"embedding", "gather", "flip", "roll"}


def run(op: Op, given: Mapping[Value, Tensor], rest: float) -> list[Tensor]:
    """One operation in float64. Its other real arguments are filled with `rest`."""

    def look_up(value: Value) -> object:
        if value not in given and not value.is_real:
            return value.data
        data = given[value] if value in given else filled(value, rest)
        return data if isinstance(value.data, Tensor) else data.numpy()

    result = op.run(*substitute(op.args, Value, look_up), **substitute(op.kwargs, Value, look_up))
    return [numbers(array) for array in arrays_in(result)]


def filled(value: Value, number: float) -> Tensor:
    return torch.full(tuple(value.data.shape), number, dtype=torch.float64)


def carry(seeds: Tags, ops: Iterable[Op], pick: Callable[[Tensor, Tensor], Tensor] = torch.fmin) -> Tags:
    """The tags of all that the operations make. Where two entries meet, `pick` says whose tag goes on."""
    tags = dict(seeds)
    for op in ops:
        known = [tags[value] for value in op.inputs if value in tags]
        if not known or op.name in CONTRACTIONS or op.outputs[0] in tags:
            continue
        shape = tuple(op.outputs[0].data.shape)
        if op.name in MOVES:
            tags.update(zip(op.outputs, run(op, tags, torch.nan), strict=False))
        elif op.name == "view_as_complex":
            tags[op.outputs[0]] = pick(*known[0].unbind(-1))
        elif op.name == "view_as_real":
            tags[op.outputs[0]] = torch.stack([known[0]] * 2, -1)
        elif fitting := [found.expand(shape) for found in known if _spreads(found, shape)]:
            tags[op.outputs[0]] = pick(fitting[0], fitting[-1]).contiguous()
    return tags


def _spreads(found: Tensor, shape: tuple[int, ...]) -> bool:
    pairs = zip(reversed(found.shape), reversed(shape), strict=False)
    return found.ndim <= len(shape) and all(own in (1, size) for own, size in pairs)


def seen_in(view: View, tags: Tags) -> Tensor:
    return view.read({value: tags[value] if value in tags else filled(value, torch.nan) for value in view.values})


def spread(view: View, laid: Tensor) -> Tags:
    """The other way round: tags in the view's layout, put back into the values that it reads."""
    sizes = [value.size for value in view.values]
    flat = torch.full((sum(sizes),), torch.nan, dtype=torch.float64)
    flat[view.index] = laid.double().expand(view.index.shape)
    return {v: some.view(tuple(v.data.shape)) for v, some in zip(view.values, flat.split(sizes), strict=True)}


def partners(wanted: Tensor, keys: Tensor, values: Tensor) -> Tensor | None:
    """What stands in `values` where each wanted tag stands in `keys`."""
    keys, values = (side.flatten() for side in torch.broadcast_tensors(keys, values))
    known = keys.isfinite() & values.isfinite()
    keys, order = keys[known].sort()
    if not len(keys):
        return None
    at = torch.searchsorted(keys, wanted.contiguous()).clamp(max=len(keys) - 1)
    return values[known][order][at] if torch.equal(keys[at], wanted) else None
