"""Feeds a sequence to code with a key-value cache, piece by piece, whether the cache is passed in or kept inside."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor

from ..calling.arguments import to_ours
from ..calling.inputs import Inputs
from ..errors import Hollow, Unbound
from ..text import names
from ..unit import Unit


def _own_cache(unit: Unit) -> Any:
    build, owner = unit.instance.build, unit.instance.owner
    makers = [
        getattr(owner, name)
        for name in dir(type(owner))
        if names.matches("(new|init|make|create|empty)(kv)?caches?", name)
    ]
    classes = [d for d in unit.subject.recipe.outline.helpers if names.matches(".*cache", d.name)]
    for maker in (*makers, *(build.namespace.get(definition.key) for definition in classes)):
        with unit.running():
            build.supplier.values["batch"] = unit.case.batch
            return build.supplier.construct(cast(type, maker))
    raise Unbound("no cache class")


# How an empty cache is written.
STARTS: dict[str, Callable[[Unit], Any]] = {
    "none": lambda unit: None,
    "own object": _own_cache,
    "object for each layer": lambda unit: [_own_cache(unit) for _ in range(unit.case.layers)],
    "dict": lambda unit: {},
    "list": lambda unit: [],
    "none for each layer": lambda unit: [None] * unit.case.layers,
    "dict for each layer": lambda unit: [{} for _ in range(unit.case.layers)],
}


def empty_cache(unit: Unit) -> Any:
    assert unit.subject.cache is not None
    return STARTS[unit.subject.cache.start](unit)


def in_pieces(unit: Unit, inputs: Inputs, cuts: Sequence[int]) -> Tensor:
    """The outputs for a sequence that is fed up to each cut in turn, starting from an empty cache."""
    outputs = []
    with emptied(unit):
        cache = empty_cache(unit)
        for start, stop in pairwise([0, *cuts]):
            output, cache = fed(unit, inputs, start, stop, cache)
            outputs.append(output)
    if any(output.ndim != outputs[0].ndim for output in outputs):
        raise Hollow("With a cache, its output has another shape.")
    return torch.cat(outputs, dim=1)


def fed(unit: Unit, inputs: Inputs, start: int, stop: int, cache: Any) -> tuple[Tensor, Any]:
    """The outputs for one piece, and the cache for the next."""
    piece = piece_of(unit, inputs, start, stop, cache)
    result, _ = unit.run(piece)
    return to_ours(unit, unit.output_in(result), piece), next_cache(result, cache)


def piece_of(unit: Unit, inputs: Inputs, start: int, stop: int, cache: Any) -> Inputs:
    piece = inputs.between(start, stop).but(masks={}).with_options(cache=cache, use_cache=True, offset=start)
    rank = unit.subject.cache.positions if unit.subject.cache else 0
    if not rank or "positions" in unit.subject.signature.fixed:
        return piece
    positions = torch.arange(start, stop)
    return piece.with_options(positions=positions.expand(len(inputs.x), -1) if rank == 2 else positions)


def next_cache(result: Any, cache: Any) -> Any:
    """The one that was returned, or else the one that was passed in and filled."""
    fields = result if isinstance(result, dict) else getattr(result, "__dict__", {})
    named = [value for name, value in fields.items() if names.role_in(names.ARGUMENTS, name) == "cache"]
    extras = [
        extra for extra in named or (result[1:] if isinstance(result, (tuple, list)) else []) if not _is_scalar(extra)
    ]
    holders = [extra for extra in extras if not hasattr(extra, "ndim")]  # a bare tensor may be attention weights
    return [cache, *extras, *holders][-1]


def _is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, (int, float)) or getattr(value, "ndim", None) == 0


def reset(unit: Unit) -> None:
    """Call whatever the code offers to empty a cache that it keeps inside."""
    owner = unit.instance.owner
    with unit.running():
        for name in dir(type(owner)):
            if names.matches("(reset|clear)(kv)?(caches?)?", name):
                getattr(owner, name)()


@contextmanager
def emptied(unit: Unit) -> Iterator[None]:
    try:
        reset(unit)
        yield
    finally:
        reset(unit)
