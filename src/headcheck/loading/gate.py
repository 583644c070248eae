"""Lets a top-level expression run for as long as it only computes, and stops it before it does the script's work.

Names cannot tell `make_mask(8)` from `load_data()`, so the gate watches the calls themselves. Python's profile hook
reports each call before it starts, and a call that leaves the learner's code for anything not listed here is refused.
"""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..guard import no_collection

MAX_CALLS = 20_000  # for one expression: enough to fill a table of positions, too few to train
MAX_ELEMENTS = 20_000_000  # in one tensor: a mask for 4,096 tokens fits
TOO_LARGE = f"makes a tensor of over {MAX_ELEMENTS:,} elements"

# What the learner's code may call, by dotted name. The first row that matches decides; no match means no.
_PLAIN, _TENSORS, _NEVER = "plain", "tensors", "never"
_CALLS = (
    (r"builtins\.(open|input|exec|eval|compile|breakpoint)$", _NEVER),
    (r"(builtins|math|_?operator|_?functools|itertools|_?collections|copy|dataclasses|enum|_?abc|re)\.", _PLAIN),
    (r"(typing|typing_extensions|types|string|_?random|_?warnings|json|namedtuple_\w+)\.", _PLAIN),
    (r"headcheck\.(loading\.|.*\.sizing\.|guard\.quiet\.write$)|sys\.exit$|contextlib\.|threading\.RLock$", _PLAIN),
    (r"argparse\.(__init__|__repr__)$|logging\.getLogger$|importlib\.util\.find_spec$", _PLAIN),
    (r"torch\..*(is_available|is_built|is_bf16_supported|device_count|get_default_\w+)$", _PLAIN),
    (r"torch\.(torch_version\.|__getattr__$)|numpy\.__getattr__$", _PLAIN),
    (r"torch\.(optim|utils\.data|hub|serialization|distributed|jit|onnx|profiler|cuda)\.", _NEVER),
    (r"(torch|numpy)\.(.*\.)?(_?set_\w+|\w*seed|backward|load\w*|save\w*|\w*from_?(txt|file)|tofile|memmap)$", _NEVER),
    (r"(torch|numpy)\.", _TENSORS),
)
# Other packages that top-level code may import and call: they hold settings or reshape tensors.
LIGHT_PACKAGES = frozenset(
    {"addict", "attr", "attrs", "box", "easydict", "einops", "ml_collections", "munch", "packaging", "pydantic", "yacs"}
)
_TELLTALES = {"open": "opens a file", "argv": "reads the command line"}  # names that need no call to be used
_FACTORIES = (torch.empty, torch.full, torch.ones, torch.rand, torch.randint, torch.randn, torch.zeros)
_DECORATORS = ("contextlib", "torch.utils._contextlib", "typing_extensions")
_MAKES_WEIGHTS = torch.nn.Parameter.__new__.__code__


class Work(BaseException):
    """The expression was about to do something that loading never does. `except Exception` cannot hide it."""


class Unknown:
    """A value that only running the script could tell."""

    def __repr__(self) -> str:
        return "UNKNOWN"

    def __reduce__(self) -> str:
        return "UNKNOWN"  # copies stay the same object


UNKNOWN = Unknown()
_closed: list[bool] = []


def is_closed() -> bool:
    return bool(_closed) and _closed[-1]


@contextmanager
def imports_barred(barred: bool = True) -> Iterator[None]:
    _closed.append(barred)
    try:
        yield
    finally:
        _closed.pop()


def before_import(module: str) -> None:
    if is_closed() and module.partition(".")[0] not in LIGHT_PACKAGES:
        raise Work(f"needs {module}")


def only_computes(name: str) -> bool:
    """Whether the function of this dotted name is known to do none of a script's work."""
    return _verdict(name) != _NEVER


def _verdict(name: str) -> str:
    verdict = next((verdict for pattern, verdict in _CALLS if re.match(pattern, name)), _NEVER)
    return _PLAIN if verdict == _NEVER and name.partition(".")[0] in LIGHT_PACKAGES else verdict


class Gate:
    """Watches one expression. `tensors` says whether it may compute with torch and NumPy."""

    def __init__(self, files: Container[str], catches_all: Container[tuple[str, str]], tensors: bool) -> None:
        self._files, self._catches_all, self._tensors = files, catches_all, tensors
        self._calls = 0

    def run(self, evaluate: Callable[[], object]) -> object:
        previous: Any = sys.getprofile()
        # A finaliser would be refused like any call. That takes the hook off unseen, and can crash Python 3.11.
        with imports_barred(), _SmallTensors(), no_collection():
            sys.setprofile(self._see)
            try:
                return evaluate()
            finally:
                sys.setprofile(previous if callable(previous) else None)
                if hasattr(previous, "enable"):  # cProfile
                    previous.enable()

    def _see(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and frame.f_code.co_filename in self._files:
            self._allow(_name_of_builtin(function))
        elif event == "call":
            if frame.f_code is _MAKES_WEIGHTS:
                raise Work("builds a model")
            if frame.f_code.co_filename in self._files:
                self._enter_own(frame)
            elif _caller(frame) in self._files:
                self._allow(_name_of_frame(frame))

    def _enter_own(self, frame: FrameType) -> None:
        code = frame.f_code
        for name in _TELLTALES.keys() & code.co_names:
            raise Work(_TELLTALES[name])
        if code.co_name == "__init__" and code.co_argcount:
            kind = type(frame.f_locals[code.co_varnames[0]])
            if hasattr(kind, "forward") or any("__call__" in vars(base) for base in kind.__mro__):
                raise Work("builds a model")
        if (code.co_filename, code.co_name) in self._catches_all:  # it could swallow Work and go on unwatched
            raise Work(f"calls {code.co_name}")
        self._count()

    def _allow(self, name: str) -> None:
        verdict = _verdict(name)
        if verdict == _NEVER or (verdict == _TENSORS and not self._tensors):
            raise Work(f"calls {name.lstrip('_')}")
        self._count()

    def _count(self) -> None:
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise Work("is a long computation")


class _SmallTensors(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES:
            shape = next((arg for arg in (*args, (kwargs or {}).get("size")) if isinstance(arg, tuple | list)), args)
            if math.prod(size for size in shape if isinstance(size, int)) > MAX_ELEMENTS:
                raise Work(TOO_LARGE)
        return func(*args, **(kwargs or {}))


def _caller(frame: FrameType) -> str:
    """The file that called a frame, looking through decorators."""
    caller = frame.f_back
    while caller and caller.f_globals.get("__name__") in _DECORATORS:
        caller = caller.f_back
    return caller.f_code.co_filename if caller else ""


def _name_of_builtin(function: Any) -> str:
    owner = function.__self__
    if function.__module__ or owner is None or isinstance(owner, ModuleType):
        return f"{function.__module__ or 'torch'}.{function.__name__}"  # only torch's functions have neither
    kind = owner if isinstance(owner, type) else type(owner)
    home = next((base for base in kind.__mro__ if function.__name__ in vars(base)), kind)
    return f"{home.__module__}.{function.__name__}"


def _name_of_frame(frame: FrameType) -> str:
    if frame.f_code.co_filename == "<string>":  # a method that dataclasses or namedtuple wrote
        return f"dataclasses.{frame.f_code.co_name}"
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
