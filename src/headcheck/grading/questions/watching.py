"""Watches code as it runs: for forbidden calls, and to make its random choices comparable with the solution's."""

from __future__ import annotations

import pkgutil
import random
import sys
from collections.abc import Callable, Collection
from functools import cache
from types import FrameType, ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from headcheck.grading import fields
from headcheck.grading.errors import AssignmentError
from headcheck.tracing import Spot
from headcheck.tracing.torch_ops import DROPOUTS

_SHORT = {"F": "torch.nn.functional", "nn": "torch.nn", "np": "numpy", "Tensor": "torch.Tensor"}
_USUAL = ("F", "nn", "torch", "np")
_LIBRARIES = ("torch", "numpy", "einops", "contextlib")


@cache
def resolved(name: str) -> Any:
    """What a name in `forbid` stands for."""
    first, *rest = name.removesuffix("()").split(".")
    try:
        return pkgutil.resolve_name(".".join([_SHORT.get(first, first), *rest]))
    except (ImportError, AttributeError, ValueError):
        if not rest and first.isidentifier() and not any(hasattr(resolved(short), first) for short in _USUAL):
            return ModuleType(first)  # a package need not be installed to be forbidden
        known = [f"{short}.{member}" for short in _USUAL for member in dir(resolved(short)) if member[0] != "_"]
        raise AssignmentError(
            f'"{name}" is not valid in forbid.{fields.did_you_mean(name, known)} Name a function, a class or a whole '
            'package, such as "F.layer_norm", "nn.LayerNorm", "np.einsum" or "torch".'
        ) from None


def _operation(function: Any) -> str:
    """The same for F.softmax, torch.softmax and Tensor.softmax, and for the kernels behind them."""
    return _plain(getattr(function, "__name__", ""))


@cache
def _plain(name: str) -> str:
    return name.partition(".")[0].strip("_").removeprefix("native_").removeprefix("special_")


def _home(thing: Any) -> str:
    owner = getattr(thing, "__self__", None)
    named = getattr(thing, "__module__", None) or getattr(getattr(thing, "__objclass__", None), "__module__", None)
    return str(named or type(thing if owner is None else owner).__module__)


class Watch(TorchFunctionMode):
    """`owns` tells the files whose calls count. The solution's code may call what it likes on their behalf."""

    def __init__(self, forbid: Collection[str], owns: Callable[[str], bool]) -> None:
        super().__init__()
        self._owns, self._banned = owns, {name: resolved(name) for name in forbid}
        self._operations = {
            _operation(thing): name
            for name, thing in self._banned.items()
            if not isinstance(thing, type | ModuleType) and _home(thing).startswith("torch")
        }
        self._ids = set(map(id, self._banned.values()))
        self._classes = tuple(thing for thing in self._banned.values() if isinstance(thing, type))
        self._has_packages = any(isinstance(thing, ModuleType) for thing in self._banned.values())
        self.caught: dict[tuple[str, Spot], None] = {}  # in the order of the calls
        self.draws = 0

    def called(self, function: Any) -> None:
        kind = function if isinstance(function, type) else type(function)
        is_suspect = id(function) in self._ids or issubclass(kind, self._classes) or self._has_packages
        for name, thing in self._banned.items() if is_suspect else ():
            in_package = isinstance(thing, ModuleType) and f"{_home(function)}.".startswith(f"{thing.__name__}.")
            if function is thing or in_package or (isinstance(thing, type) and issubclass(kind, thing)):
                self._catch(name, sys._getframe(2))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _operation(func), kwargs or {}
        if name in self._operations:
            self._catch(self._operations[name], sys._getframe(1))
        if name in DROPOUTS:
            return _dropout(**dict(zip(("input", "p", "training"), args, strict=False)) | kwargs)
        if name == "multinomial" and args and (*args[1:], kwargs.get("num_samples"))[0] == 1:
            self.draws += 1
            return _by_rank(args[0])
        return func(*args, **kwargs)

    def _catch(self, name: str, frame: FrameType | None) -> None:
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
            frame = frame.f_back
        if frame and self._owns(frame.f_code.co_filename):
            self.caught[name, (frame.f_code.co_filename, frame.f_lineno)] = None


def _dropout(input: torch.Tensor, p: float = 0.5, training: bool = True, train: bool = True, **_: Any) -> torch.Tensor:
    """A fixed bend in its place shows where it stands and at what rate, whatever the layout."""
    return input * (1 + p * input.detach().nan_to_num().cos()) if training and train and p else input


def _by_rank(weights: torch.Tensor) -> torch.Tensor:
    """The same draw gives the same token, however the candidates are ordered or cut down."""
    torch.multinomial(weights, 1)  # for its errors
    ordered, places = weights.detach().double().sort(dim=-1, descending=True, stable=True)
    sums = ordered.cumsum(-1)
    draws = torch.tensor([random.random() for _ in range(sums[..., 0].numel())], dtype=torch.float64)
    ranks = (sums < draws.view(*sums.shape[:-1], 1) * sums[..., -1:]).sum(-1, keepdim=True)
    return places.gather(-1, ranks)
