"""Whether two results are the same, and whether two arrays hold the same numbers in any layout."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

SAME = 5e-5  # of the largest number: rounding in float32
NEARLY = 2e-3  # another epsilon, or another form of GELU
HIDDEN = -1e4  # any score from here down means "masked"
_SIGMAS = 5.5

Plain = Any  # arrays, text and None, in lists and dicts


def snapshot(value: Any) -> np.ndarray | None:
    """A copy of the numbers in an array or a float."""
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunction():
            value = value.detach().cpu()
            return (value.float() if value.dtype == torch.bfloat16 else value).resolve_conj().numpy().copy()
    is_numeric = isinstance(value, np.ndarray | np.floating) and value.dtype.kind in "biufc"
    return np.array(value) if is_numeric or isinstance(value, float) else None


def plain(value: Any, depth: int = 8) -> Plain:
    """A result without the differences that do not matter: tuple or list, tensor or array, int or float."""
    if (numbers := snapshot(value)) is not None:
        return numbers
    if isinstance(value, int | np.integer | np.bool_):
        return np.array(value)
    if value is None or isinstance(value, str | bytes) or not depth:
        return value if depth else None
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {repr(key): plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    if isinstance(value, list | tuple | range | Iterator):
        items = [plain(item, depth - 1) for _, item in zip(range(10_000), value, strict=False)]
        return np.array(items) if items and all(getattr(item, "ndim", 1) == 0 for item in items) else items
    return f"<{type(value).__name__}>"


def arrays(result: Plain) -> list[np.ndarray]:
    if isinstance(result, list | dict):
        return [array for item in (result.values() if isinstance(result, dict) else result) for array in arrays(item)]
    return [result] if isinstance(result, np.ndarray) else []


def outline(result: Plain) -> str:
    """Its shapes in words."""
    if isinstance(result, list):
        return f"[{', '.join(map(outline, result[:6]))}{', ...' * (len(result) > 6)}]"
    if isinstance(result, dict):
        return "{" + ", ".join(f"{key}: {outline(result[key])}" for key in sorted(result)[:6]) + "}"
    if isinstance(result, np.ndarray):
        return f"shape {result.shape}" if result.ndim else "a number"
    return "None" if result is None else "text"


def gap(mine: Plain, theirs: Plain) -> float:
    """The largest difference, as a share of the largest number in its array."""
    if type(mine) is not type(theirs):
        return math.inf
    if isinstance(theirs, dict):
        return gap([mine[key] for key in theirs], list(theirs.values())) if mine.keys() == theirs.keys() else math.inf
    if isinstance(theirs, list):
        return max(map(gap, mine, theirs), default=0.0) if len(mine) == len(theirs) else math.inf
    if not isinstance(theirs, np.ndarray):
        return 0.0 if mine == theirs else math.inf
    if mine.shape != theirs.shape:
        return math.inf
    own, other = _measures(mine), _measures(theirs)
    if own.shape != other.shape:
        return math.inf
    left = ~((own == other) | ((own <= HIDDEN) & (other <= HIDDEN)))
    if not left.any():
        return 0.0
    apart = float(np.abs(own[left] - other[left]).max())
    scale = np.abs(other[np.isfinite(other) & (other > HIDDEN)]).max(initial=0.0) or np.abs(other).max()
    return apart / max(float(scale), 1e-12 if scale else 0.01) if math.isfinite(apart) else math.inf


def _measures(array: np.ndarray) -> np.ndarray:
    flat = array.ravel()
    return np.concatenate([flat.real, flat.imag]).astype(float) if flat.dtype.kind == "c" else flat.astype(float)


def is_finite(result: Plain) -> bool:
    """Minus infinity is how a mask is written."""
    return not any((np.isnan(flat) | (flat == np.inf)).any() for flat in map(_measures, arrays(result)))


def in_words(mine: Plain, theirs: Plain) -> str:
    if outline(mine) != outline(theirs):
        if isinstance(mine, list) and isinstance(theirs, list) and len(mine) == len(theirs):
            item = next(at for at in range(len(mine)) if outline(mine[at]) != outline(theirs[at]))
            got, wanted = outline(mine[item]), outline(theirs[item])
            return f"At [{item}] of its result it returns {got}, where {wanted} is expected."
        return f"It returns {outline(mine)}, where {outline(theirs)} is expected."
    for own, other in zip(arrays(mine), arrays(theirs), strict=False):
        if gap(own, other) > SAME and own.shape == other.shape:
            with np.errstate(invalid="ignore"):
                apart = np.where(own == other, 0, np.abs(own.astype(complex) - other))
            at = np.unravel_index(np.nan_to_num(apart, nan=np.inf).argmax(), own.shape)
            where = f" at {list(map(int, at))}" * bool(own.ndim)
            return f"It gives {own[at].item():.5g}{where}, where {other[at].item():.5g} is expected."
    return "Its result is not the one that is expected."


class Digest(NamedTuple):
    """Sums that no reshape or transpose changes."""

    size: int
    hidden: int
    total: float
    mass: float
    norm: float

    def matches(self, other: Digest) -> bool:
        slack = 1e-4 * self.mass + 1e-12
        close = abs(self.total - other.total) <= slack and abs(self.mass - other.mass) <= slack
        return self[:2] == other[:2] and close and abs(self.norm - other.norm) <= 1e-4 * self.norm + 1e-12


class Digests:
    def __init__(self, digests: Iterable[Digest]) -> None:
        self._by_size: dict[int, set[Digest]] = defaultdict(set)
        for digest in digests:
            self.add(digest)

    def add(self, digest: Digest) -> None:
        self._by_size[digest.size].add(digest)

    def __contains__(self, digest: Digest) -> bool:
        return any(map(digest.matches, self._by_size[digest.size]))


def digest(array: np.ndarray) -> Digest:
    flat = _measures(array)
    seen = flat[~(flat <= HIDDEN)]
    with np.errstate(all="ignore"):
        return Digest(flat.size, flat.size - seen.size, seen.sum(), np.abs(seen).sum(), math.sqrt(seen @ seen))


def alike_by_chance(mine: list[Plain], theirs: list[Plain]) -> bool:
    """Whether two lists of random results could come from one distribution."""
    if len({outline(result) for result in (*mine, *theirs)}) > 1:
        return {outline(result) for result in mine} == {outline(result) for result in theirs}
    rows = np.array([np.concatenate([[0.0], *map(_measures, arrays(result))])[1:] for result in (*mine, *theirs)])
    rows = np.nan_to_num(rows, nan=-HIDDEN).clip(HIDDEN, -HIDDEN)
    features = [rows, rows**2, np.diff(rows), rows - rows[:, :1]]
    features += [rows == value for value in values] if len(values := np.unique(rows)) <= 64 else [rows == 0]
    table = np.concatenate([*features, *(feature.mean(1, keepdims=True) for feature in features if feature.size)], 1)
    own, other = table[: len(mine)], table[len(mine) :]
    noise = np.sqrt(own.var(0) / len(own) + other.var(0) / len(other))
    return bool((np.abs(own.mean(0) - other.mean(0)) <= _SIGMAS * noise + SAME * np.abs(other).max(0) + 1e-6).all())
