"""Reports NumPy operations to a builder, through an array subclass that the inputs are viewed as."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .builder import Builder
from .graph import arrays_in, substitute

METHODS = (
    "__getitem__", "reshape", "transpose", "swapaxes", "squeeze", "flatten", "ravel", "repeat", "astype", "copy",
    "dot", "mean", "var", "std", "sum", "max", "min", "clip", "take",
)  # fmt: skip
# These make or return plain arrays without asking the subclass, so they are wrapped while a trace runs.
MAKERS = ("asarray", "array", "zeros", "ones", "empty", "full", "tri")

_builders: list[Builder | None] = [None]  # None while NumPy itself is at work


class Traced(np.ndarray):
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        run = getattr(ufunc, method)
        if out is None:
            return _observe(ufunc.__name__, run, args, kwargs)
        out[0][...] = _observe(ufunc.__name__, run, args, kwargs)
        return out[0]

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _observe(func.__name__, func, args, kwargs)

    def __setitem__(self, index: Any, value: Any) -> None:
        with _paused() as builder:
            if builder is None:
                np.ndarray.__setitem__(self, index, value)
            else:
                builder.add_in_place("setitem", np.ndarray.__setitem__, (self, index, value), {})

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)


def _reporting(name: str, run: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: _observe(name, run, args, kwargs)


for _name in METHODS:
    setattr(Traced, _name, _reporting(_name, getattr(np.ndarray, _name)))


def _plain(nested: Any) -> Any:
    return substitute(nested, Traced, lambda array: array.view(np.ndarray))


@contextmanager
def _paused() -> Iterator[Builder | None]:
    _builders.append(None)
    try:
        yield _builders[-2]
    finally:
        _builders.pop()


def _observe(name: str, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with _paused() as builder:
        result = run(*_plain(args), **_plain(kwargs))
        if builder is None:
            return result
        if isinstance(result, np.floating):
            result = np.asarray(result)
        result = substitute(result, np.ndarray, lambda array: array.view(Traced))
        if arrays := arrays_in(result):
            builder.add(name, run, args, kwargs, arrays)
        return result


@contextmanager
def numpy_ops(builder: Builder) -> Iterator[None]:
    originals = {name: getattr(np, name) for name in MAKERS}
    _builders.append(builder)
    try:
        for name, run in originals.items():
            setattr(np, name, _reporting(name, run))
        yield
    finally:
        _builders.pop()
        for name, run in originals.items():
            setattr(np, name, run)
