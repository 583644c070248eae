"""Notice that a function of torch, NumPy or headcheck is no longer the one that we started with."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from types import ModuleType

_LIBRARIES = ("torch", "torch.nn", "torch.nn.functional", "torch.testing", "torch.linalg", "torch.autograd", "numpy")
_CLASSES = ("torch.nn.modules", "torch._tensor", "headcheck.")  # whose methods are watched too
_GONE = object()


class Seal:
    def __init__(self) -> None:
        self._seen = [
            (owner, name, value, getattr(value, "__code__", None) if type(value) is type(_owners) else None)
            for owner in _owners()
            for name, value in vars(owner).items()
            if callable(value) or (name.isupper() and isinstance(value, float))  # a tolerance
        ]
        tensor = sys.modules["torch"].Tensor
        self._inherited = [(tensor, name) for name in dir(tensor) if name not in vars(tensor)]

    def broken(self) -> list[str]:
        """The names that have changed."""
        changed = [(owner, name) for owner, name in self._inherited if name in vars(owner)]
        for owner, name, value, code in self._seen:
            now = vars(owner).get(name, _GONE)
            if (now is not value and not _by_torch_itself(now, value)) or (code and value.__code__ is not code):
                changed.append((owner, name))
        return sorted(f"{owner.__name__}.{name}" for owner, name in changed)


def _owners() -> Iterator[ModuleType | type]:
    modules = [module for name, module in sys.modules.items() if name in _LIBRARIES or name.startswith("headcheck.")]
    yield from modules
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    yield from (each for each in classes if each.__module__.startswith(_CLASSES) or each.__name__ == "Tensor")


def _by_torch_itself(now: object, before: object) -> bool:
    """Importing its compiler, as any optimizer does, makes torch wrap a few of its own functions."""
    source = getattr(getattr(now, "__code__", None), "co_filename", "").replace("\\", "/")
    return "/torch/_dynamo/" in source or (source.endswith("/torch/_compile.py") and now.__wrapped__ is before)  # type: ignore[attr-defined]
