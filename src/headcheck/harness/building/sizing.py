"""Learns how large a build is before its memory is taken, and stops one that is too large."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..errors import Crash, TooLarge

T = TypeVar("T")
MOST_NUMBERS = 60_000_000
WEIGHT = 3  # a parameter counts as so many numbers, since the checks copy it, and take its gradient
LIGHT = 2_000_000  # a build with more is heavy: it is measured before it is made, and is not made twice

_FILLED = (torch.full, torch.ones, torch.rand, torch.randn, torch.zeros)
_FACTORIES = (*_FILLED, torch.empty, torch.randint, torch.normal)
_COPIES = (torch.Tensor.clone, torch.Tensor.__deepcopy__, torch.empty_like, torch.zeros_like, torch.randn_like)
_DRAWS = ("normal", "uniform", "standard_normal", "random")
_NUMPY = ((np, ("empty", "full", "ones", "zeros")), (np.random, ("rand", "randn", *_DRAWS)))


def measured(build: Callable[[], T], most: int) -> tuple[T, int]:
    """What `build` gives, and how many numbers it made. A heavy one is first sketched, in untouched memory."""
    sketch = _Scales(most, sketching=most <= MOST_NUMBERS)
    try:
        with sketch, sketch.numpy(), sketch.parameters():
            made = build()
        if not sketch.skipped:
            return made, sketch.total
        del made
    except Crash:
        if not sketch.skipped:
            raise
    with _Scales(most, sketching=False) as scales, scales.numpy():
        return build(), scales.total


class _Scales(TorchFunctionMode):
    def __init__(self, most: int, sketching: bool) -> None:
        super().__init__()
        self.most, self.sketching = most, sketching
        self.total, self.skipped = 0, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            self._add(math.prod(_shape(args, kwargs)))
        elif func in _COPIES and args and not nn.parameter.is_lazy(args[0]):
            self._add(args[0].numel())
        if self.sketching and self.total > LIGHT:
            target, name = (args[0] if args else kwargs.get("tensor")), getattr(func, "__name__", "")
            if func in _FILLED:
                self.skipped = True
                return torch.empty_strided(shape := _shape(args, kwargs), [0] * len(shape), dtype=kwargs.get("dtype"))
            if name.endswith("_") and not name.endswith("__") and isinstance(target, torch.Tensor):
                self.skipped = True
                return target
        return func(*args, **kwargs)

    def _add(self, numbers: int) -> None:
        self.total += numbers
        if self.total > self.most:
            raise _too_large(f"{self.most:,} parameters and stored numbers")

    @contextmanager
    def parameters(self) -> Iterator[None]:
        sizes: dict[int, int] = {}  # by id, so that a tied weight counts once

        def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
            sizes[id(parameter)] = 0 if nn.parameter.is_lazy(parameter) else parameter.numel()
            if WEIGHT * sum(sizes.values()) > self.most:
                raise _too_large(f"{self.most // WEIGHT:,} parameters")

        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield

    @contextmanager
    def numpy(self) -> Iterator[None]:
        """NumPy has no hook for new arrays, so its functions are swapped for as long as the build lasts."""
        swaps = [(home, name, self._counted(getattr(home, name))) for home, names in _NUMPY for name in names]
        if self.sketching:
            draws = {name: self._counted(getattr(np.random.Generator, name)) for name in _DRAWS}
            counting, usual = type("Generator", (np.random.Generator,), draws), np.random.default_rng
            swaps.append((np.random, "default_rng", lambda seed=None: counting(usual(seed).bit_generator)))
        originals = [(home, name, getattr(home, name)) for home, name, _ in swaps]
        try:
            for swap in swaps:
                setattr(*swap)
            yield
        finally:
            for original in originals:
                setattr(*original)
            self.most = math.inf  # type: ignore[assignment]  # the code may have kept one of our functions

    def _counted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def counted(*args: Any, **kwargs: Any) -> Any:
            self._add(math.prod(_shape(args, kwargs)))
            return function(*args, **kwargs)

        return counted


def _too_large(amount: str) -> TooLarge:
    return TooLarge(
        f"It is too large to check: it has over {amount}, and headcheck found no way to build it smaller. "
        "Take its width, heads, layers, vocabulary and context as arguments."
    )


def _shape(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int]:
    given = (kwargs.get("size"), kwargs.get("shape"), *args)
    shape = next((arg for arg in given if isinstance(arg, tuple | list)), args)
    return [int(size) for size in shape if isinstance(size, int | np.integer)]
