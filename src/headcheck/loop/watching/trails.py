"""Follows tensors of ids back to the lines that cut them from the data."""

from __future__ import annotations

import weakref
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from headcheck.loop.code import is_theirs, spot_of
from headcheck.loop.record import Trail

IDS = frozenset({torch.int64, torch.int32, torch.int16, torch.uint8, torch.uint16})
_SHIFTS = frozenset({"roll", "cat", "concat", "pad", "narrow"})
_KEPT = 4


class Trails:
    def __init__(self) -> None:
        self._known: dict[int, tuple[weakref.ref[torch.Tensor], Trail]] = {}

    def of(self, tensor: object) -> Trail | None:
        known = self._known.get(id(tensor))
        return known[1] if known and known[0]() is tensor else None

    def follow(self, name: str, args: tuple[Any, ...], result: torch.Tensor, caller: FrameType) -> None:
        first = args[0] if args else None
        is_joined = type(first) in (list, tuple)
        trail = next(filter(None, map(self.of, args[0][:2])), None) if is_joined else self.of(first)
        is_cut = trail is None or name in _SHIFTS or (name == "__getitem__" and _cuts(args[0], args[1], result))
        if name in ("argmax", "max"):
            trail = Trail(predicted=True)
        elif is_cut and is_theirs(caller.f_code.co_filename):
            trail = trail or Trail(drawn="rand" in name)
            trail = Trail((*trail.cuts[1 - _KEPT :], spot_of(caller)), trail.drawn, trail.predicted)
        elif trail and is_joined:
            trail = replace(trail)
        if trail:
            self._known[id(result)] = weakref.ref(result), trail  # Python reuses ids, so the table stays small


def _cuts(source: torch.Tensor, index: Any, result: torch.Tensor) -> bool:
    """A slice with an end, or windows gathered from a stream. Picking rows is no cut."""
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, slice) and (part.start is not None or part.stop is not None) for part in parts):
        return True
    return isinstance(index, torch.Tensor) and result.ndim > source.ndim
