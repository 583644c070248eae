"""Measures the same steps once. They come up again in each layer, and in each component that holds them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor

from .graph import Array, Replay, Value, substitute, tensor

T = TypeVar("T")
LARGEST = 20_000  # the most numbers in an array that is read for an outline
MOST_KNOWN = 512
_known: dict[Hashable, Any] = {}


def once(question: Hashable, replay: Replay, measure: Callable[[], T], arrays: Iterable[Array] = ()) -> T:
    """For an answer that follows from a replay's steps and these arrays, whatever its sources and weights hold."""
    try:
        key = question, _outline(replay), *map(_bytes, arrays)
    except _Unlike:
        return measure()
    if key not in _known:
        if len(_known) >= MOST_KNOWN:
            del _known[next(iter(_known))]
        _known[key] = measure()
    return _known[key]  # type: ignore[no-any-return]


class _Unlike(Exception):
    """The steps read more than an outline can hold: large arrays, weights of zero, or other numbers of the run."""


def _outline(replay: Replay) -> Hashable:
    if any(value.size > LARGEST for value in replay.sources) or any(op.name == "alias" for op in replay.ops):
        raise _Unlike
    names = {value: at for at, value in enumerate(replay.sources)}
    steps: list[Hashable] = [_layout(value.data) for value in replay.sources]

    def name(value: Value) -> int:
        if value not in names:
            if value.live or value.size > LARGEST or (value.learned and not value.data.all()):
                raise _Unlike
            names[value] = len(names)
            steps.append((_layout(value.data), value.learned or _bytes(value.data)))
        return names[value]

    for op in replay.ops:
        arguments = repr(substitute((op.args, op.kwargs), Value, lambda value: {name(value)}))
        steps.append((op.name, getattr(op.run, "__name__", ""), arguments))
        for value in filter(replay.changed.__contains__, op.outputs):
            names.setdefault(value, len(names))
    return tuple(map(name, replay.targets)), *steps


def _layout(array: Array) -> Hashable:
    return tuple(array.shape), array.stride() if isinstance(array, Tensor) else array.strides, array.dtype


def _bytes(array: Array) -> bytes:
    whole = tensor(array).detach()
    return (whole.float() if whole.dtype == torch.bfloat16 else whole).numpy(force=True).tobytes()
