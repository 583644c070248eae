"""Reads learning rates: those that an update uses, and those that the script has worked out."""

from __future__ import annotations

import functools
import linecache
import re
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np
import torch

from headcheck.loop.code import Spot, spot_of, their_frames

_RATE = re.compile(r"(.*_)?(lr|lrate|learn(ing)?_?rate)(_.*|\d)?|_?(rate|eta)", re.IGNORECASE)


def of_optimiser(optimiser: torch.optim.Optimizer) -> tuple[float, ...]:
    return tuple(float(group["lr"]) for group in optimiser.param_groups if _is_number(group.get("lr")))


def of_hand_written() -> list[float]:
    """The rates named on the line of an update, or else those that its function has to hand."""
    for frame in their_frames()[:1]:
        line = set(re.findall(r"\w+", linecache.getline(frame.f_code.co_filename, frame.f_lineno)))
        held = {name: value for (_, name), value in _in_frame(frame)}
        held = dict(_rates({name: frame.f_globals.get(name) for name in line})) | held
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        return [value for name, value in held.items() if is_method or name in line]
    return []


def computed(optimiser: torch.optim.Optimizer | None) -> dict[tuple[Spot, str], float]:
    """Every number named like a rate: in the running functions, or put on the optimiser where it does not look."""
    frames = their_frames()
    found = dict(each for frame in frames for each in _in_frame(frame))
    if frames and optimiser is not None:
        holders = {".{}": vars(optimiser), "defaults['{}']": optimiser.defaults, "['{}']": optimiser.param_groups[0]}
        for form, holder in holders.items():
            found |= {(spot_of(frames[0]), form.format(name)): value for name, value in _rates(holder)}
    return found


def _in_frame(frame: FrameType) -> Iterator[tuple[tuple[Spot, str], float]]:
    local = frame.f_locals
    for names in (local, getattr(local.get("self"), "__dict__", {})):
        for name, value in _rates(names):
            yield (spot_of(frame), name), value


def _rates(names: Mapping[str, Any]) -> list[tuple[str, float]]:
    return [(name, float(value)) for name, value in names.items() if _names_a_rate(name) and _is_number(value)]


@functools.cache
def _names_a_rate(name: object) -> bool:
    return isinstance(name, str) and bool(_RATE.fullmatch(name))


def _is_number(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return value.numel() == 1 and not value.requires_grad
    return isinstance(value, float | np.floating) or type(value) is int
