"""Feeds a sequence to code with a key-value cache, piece by piece, whether the cache is passed in or kept inside."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor

from ..oracle import agree
from . import names
from .calling import to_ours
from .errors import Crash, Hollow, Unbound
from .inputs import Inputs
from .subject import Subject
from .supply import parameters
from .unit import Unit
from .weights import walk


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


def in_pieces(unit: Unit, inputs: Inputs, cuts: Sequence[int]) -> Tensor:
    """The outputs for a sequence that is fed up to each cut in turn, starting from an empty cache."""
    outputs = []
    with emptied(unit):
        cache = STARTS[unit.subject.cache](unit)
        for start, stop in pairwise([0, *cuts]):
            piece = piece_of(unit, inputs, start, stop, cache)
            result, _ = unit.run(piece)
            outputs.append(to_ours(unit, unit.output_in(result), piece))
            cache = next_cache(result, cache)
    if any(output.ndim != outputs[0].ndim for output in outputs):
        raise Hollow("With a cache, its output has another shape.")
    return torch.cat(outputs, dim=1)


def piece_of(unit: Unit, inputs: Inputs, start: int, stop: int, cache: Any) -> Inputs:
    piece = inputs.between(start, stop).but(masks={}).with_options(cache=cache, use_cache=True, offset=start)
    return (
        piece.with_options(positions=torch.arange(start, stop))
        if "positions" not in unit.subject.signature.fixed
        else piece
    )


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


@contextmanager
def emptied(unit: Unit) -> Iterator[None]:
    owner = unit.instance.owner
    resets = [getattr(owner, name) for name in dir(type(owner)) if names.matches("(reset|clear)(kv)?(caches?)?", name)]
    try:
        with unit.running():
            for reset in resets:
                reset()
        yield
    finally:
        with unit.running():
            for reset in resets:
                reset()


def find_cache(subject: Subject) -> None:
    """A cache works when the second piece depends on the first."""
    signature = subject.signature
    if not signature.having("cache", "use_cache", "offset", "positions") or subject.causal == "never" or subject.tapped:
        return
    crashes: dict[str, Crash] = {}
    for subject.cache in STARTS if signature.having("cache") else ["none"]:
        try:
            unit = subject.try_out(subject.probe.but(causal=True))
            inputs = unit.input()
            before, after = (in_pieces(unit, given, [3, 4])[:, 3] for given in (inputs, inputs.changed(slice(3))))
            if not agree(after, before, 1e-9):
                return
        except Crash as crash:
            crashes[subject.cache] = crash
        except (Hollow, Unbound, IndexError):
            continue
    subject.cache = next((start for start in crashes if _is_surely_its_way(subject, start)), "")
    if not subject.cache and signature.having("cache", "use_cache"):
        reason = f" Its best guess ended in {next(iter(crashes.values()))}." if crashes else ""
        subject.cache_problem = f"headcheck found no way to use its cache.{reason}"


def _is_surely_its_way(subject: Subject, start: str) -> bool:
    """It fills the cache from this start, and takes no argument that is unknown. A later crash is then its own."""
    unit = subject.try_out(subject.probe.but(causal=True))
    if parameters(unit.instance.function).keys() - subject.signature.roles.keys() or subject.signature.having("mask"):
        return False
    try:
        with emptied(unit):
            cache = STARTS[start](unit)
            empty = _tensors_in(cache)
            filled = next_cache(unit.run(piece_of(unit, unit.input(), 0, 3, cache))[0], cache)
    except (Crash, Unbound):
        return False
    return _tensors_in(filled) > empty


def _tensors_in(cache: Any) -> int:
    return sum(hasattr(member, "ndim") for _, member, _ in walk(cache))
