"""Finds how a key-value cache is started, and whether the code must be told its positions."""

from __future__ import annotations

from itertools import product
from typing import Any

import torch

from ...forms import agree, tolerance_for
from ..building.supply import parameters
from ..errors import Crash, Hollow, Unbound
from ..harness import Cache, Harness
from ..using.caching import STARTS, emptied, empty_cache, in_pieces, next_cache, piece_of
from ..weights import walk


def find_cache(subject: Harness) -> Harness:
    """A cache works when the second piece depends on the first. Of the ways that work, a right one is taken."""
    signature = subject.signature
    if not signature.having("cache", "use_cache", "offset", "positions") or subject.causal == "never" or subject.tapped:
        return subject
    crashes: list[tuple[Harness, Crash]] = []
    working: list[Harness] = []
    ranks = (1, 2, 0) if signature.having("positions") else (0,)
    for start, rank in product(STARTS if signature.having("cache") else ["none"], ranks):
        if working and working[0].cache and working[0].cache.start != start:
            break
        candidate = subject.but(cache=Cache(start, rank))
        try:
            unit = candidate.build(subject.probe.but(causal=True))
            inputs = unit.input()
            before, after = (in_pieces(unit, given, [3, 4])[:, 3] for given in (inputs, inputs.changed(slice(3))))
            if not agree(after, before, 1e-9):
                if agree(before, unit(inputs)[:, 3], subject.tolerance):
                    return candidate
                working.append(candidate)
        except Crash as crash:
            crashes.append((candidate, crash))
        except (Hollow, Unbound, IndexError):
            continue
    if not working and subject.recipe.dtype != torch.float32 and any("Double" in str(crash) for _, crash in crashes):
        narrow = subject.recipe.but({}, torch.float32)  # its cache is always made in float32
        return find_cache(subject.but(recipe=narrow, tolerance=max(subject.tolerance, tolerance_for(["float32"]))))
    found = working or [candidate for candidate, _ in crashes if _is_surely_its_way(candidate)]
    if found or not signature.having("cache", "use_cache") or _is_left_over(subject):
        return found[0] if found else subject
    reason = f" Its best guess ended in {crashes[0][1]}." if crashes else ""
    return subject.but(cache_problem=f"headcheck found no way to use its cache.{reason}")


def _is_left_over(subject: Harness) -> bool:
    """The argument is all that is left of a cache: the code runs alike on an object that nothing can be done with."""
    if subject.signature.having("use_cache", "offset"):
        return False
    unit = subject.build(subject.probe)
    try:
        return agree(unit(unit.input().with_options(cache=object())), unit(unit.input()), 1e-9)
    except (Crash, Hollow, Unbound):
        return False


def _is_surely_its_way(subject: Harness) -> bool:
    """It fills the cache from this start, and takes no argument that is unknown. A later crash is then its own."""
    unit = subject.build(subject.probe.but(causal=True))
    if parameters(unit.instance.function).keys() - subject.signature.roles.keys() or subject.signature.having("mask"):
        return False
    try:
        with emptied(unit):
            cache = empty_cache(unit)
            empty = _tensors_in(cache)
            filled = next_cache(unit.run(piece_of(unit, unit.input(), 0, 3, cache))[0], cache)
    except (Crash, Unbound):
        return False
    return _tensors_in(filled) > empty


def _tensors_in(cache: Any) -> int:
    return sum(hasattr(member, "ndim") for _, member, _ in walk(cache))
