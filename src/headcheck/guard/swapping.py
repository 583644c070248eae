"""Puts stand-ins in the place of other modules' functions for a while, also in modules that are imported meanwhile."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Wrap = Callable[[Any, Any], Any]  # from the real function and its row in the table, to the stand-in
_INHERITED = object()


@contextmanager
def swapped(table: Mapping[str, Mapping[str, Any]], wrap: Wrap) -> Iterator[None]:
    with ExitStack() as undo:

        def swap_in(module: ModuleType) -> None:
            for dotted, row in table[module.__name__].items():
                *path, name = dotted.split(".")
                owner: Any = module
                for step in path:
                    owner = getattr(owner, step, None)
                if (real := getattr(owner, name, None)) is not None:
                    undo.callback(_put_back, owner, name, vars(owner).get(name, _INHERITED))
                    is_static = isinstance(owner, type) and isinstance(
                        inspect.getattr_static(owner, name), staticmethod
                    )
                    setattr(owner, name, staticmethod(wrap(real, row)) if is_static else wrap(real, row))

        for name in table.keys() & sys.modules.keys():
            if getattr(sys.modules[name], "__name__", None) == name:
                swap_in(sys.modules[name])
        sys.meta_path.insert(0, finder := _Finder(table, swap_in))
        undo.callback(sys.meta_path.remove, finder)
        yield


def _put_back(owner: object, name: str, value: object) -> None:
    if value is _INHERITED:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


class _Finder:
    def __init__(self, names: Mapping[str, object], imported: Callable[[ModuleType], None]) -> None:
        self._names, self._imported = names, imported

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._names else None
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader

            def execute(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                if self in sys.meta_path:
                    self._imported(module)

            loader.exec_module = execute
        return spec
