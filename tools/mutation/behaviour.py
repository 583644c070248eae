"""Shows whether a mutant is equivalent, by comparing its outputs and gradients with the original's on many inputs."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from .mutants import Mutant
from .uses import LEADING, Use

# How many seeded uses there are of each way. In a usual one, every argument is given and every size is valid.
WAYS = {"usual": 40, "rank": 20, "default": 10, "sizes": 30}
# What can differ, gravest first.
# A mutant with any but the first three is the same as the original in all that come before.
DIFFERENCES = {
    "crash": "It raises in ordinary use.",
    "shapes": "Its weights have other shapes.",
    "output": "Its outputs differ.",
    "gradient": "Its gradients differ.",
    "rank": "It differs with another number of leading axes.",
    "default": "It differs where an argument is left to its default.",
    "sizes": "It refuses or accepts other sizes.",
    "start": "Its weights start at other values.",
}
TOLERANCE = 1e-9  # in float64
USERS = {"KVCache": "modern/llama.py"}  # the file of its use, where that is not its own
Seen = dict[str, list[Any]] | type[Exception]


def difference(mutant: Mutant) -> str:
    """One of `DIFFERENCES`, or "" if it is equivalent."""
    with _in_float64():
        try:
            names = _names(mutant.file, mutant.definition, mutant.text)
        except Exception:
            return "crash"
        found = set()
        for way, count in WAYS.items():
            for seed in range(count if way != "rank" or mutant.definition in LEADING else 0):
                theirs = _original(mutant.file, mutant.definition, way, seed)
                found.add(_differs(_seen(names, mutant.definition, way, seed), theirs, way))
                if found - {"", "start", "sizes", "gradient"}:
                    break
            if found - {"", "start", "sizes"}:
                break
    return next((name for name in DIFFERENCES if name in found), "")


def _differs(mine: Seen, theirs: Seen, way: str) -> str:
    if isinstance(mine, type) or isinstance(theirs, type):
        if mine is theirs:
            return ""
        return way if way != "usual" else "sizes" if mine is ValueError else "crash"
    if [np.shape(weight) for weight in mine["start"]] != [np.shape(weight) for weight in theirs["start"]]:
        return "shapes" if way == "usual" else way
    found = next((name for name in ("output", "gradient", "start") if not _same(mine[name], theirs[name])), "")
    return found if way == "usual" or found in ("", "start") else way


def _same(mine: list[Any], theirs: list[Any]) -> bool:
    def alike(one: Any, other: Any) -> bool:
        if one is None or other is None:
            return one is other
        one, other = (np.asarray(x.detach() if isinstance(x, torch.Tensor) else x) for x in (one, other))
        return (one.shape, one.dtype) == (other.shape, other.dtype) and np.allclose(one, other, TOLERANCE, TOLERANCE)

    return len(mine) == len(theirs) and all(map(alike, mine, theirs))


@cache
def _original(file: str, definition: str, way: str, seed: int) -> Seen:
    seen = _seen(_names(file, definition), definition, way, seed)
    if isinstance(seen, type) and way != "sizes":  # two crashes would be alike, and show nothing
        raise RuntimeError(f"uses.py cannot use {definition} ({seen.__name__}, in the {way} use with seed {seed}).")
    return seen


def _seen(names: dict[str, Any], definition: str, way: str, seed: int) -> Seen:
    use = Use(names, definition, way, seed)
    try:
        return use.run()
    except Exception as error:
        return type(error)


def _names(file: str, definition: str, text: str | None = None) -> dict[str, Any]:
    """What the file defines or imports. A text is run in its place, and leaves the module as it was."""
    names = dict(vars(_module(file)))
    if text is not None:
        exec(text, names)
    return vars(_module(USERS[definition])) | names if definition in USERS else names


def _module(file: str) -> Any:
    return importlib.import_module("reference." + file.removesuffix(".py").replace("/", "."))


@contextmanager
def _in_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.set_default_dtype(before)
