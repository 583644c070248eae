"""Binds imported names. The learner's modules come from the same run; other packages are real or lazy."""

from __future__ import annotations

import builtins
import contextlib
import sys
from collections.abc import Callable, Container, Sequence
from types import ModuleType
from typing import Any

from . import gate
from .files import NEVER_LOCAL
from .lazy import Lazy, MissingImport, import_now, is_installed
from .steps import Link, Module


def foreign(link: Link, mentioned: Container[str]) -> object:
    """What an import of someone else's package binds. `mentioned` holds the names that transformer parts use."""
    package, attributes = link.module.partition(".")[0], (link.attribute,) if link.attribute else ()
    is_cheap = package in sys.stdlib_module_names or (package in NEVER_LOCAL and link.module in sys.modules)
    with contextlib.suppress(ImportError):
        if is_cheap or (package in NEVER_LOCAL and link.binds_top and link.module.rpartition(".")[2] in mentioned):
            found = import_now(link.module, attributes)
            return sys.modules[package] if link.binds_top else found
    if link.binds_top and package in NEVER_LOCAL and package in sys.modules:
        return sys.modules[package]
    return Lazy(link.bound_module, attributes)


def foreign_star(link: Link, wanted: set[str]) -> dict[str, object]:
    """The names that `from package import *` binds. `wanted` holds those that parts use and nothing else binds."""
    if not wanted and link.module.partition(".")[0] not in NEVER_LOCAL:
        return {}
    try:
        return public_names(vars(import_now(link.module)), lambda name: import_now(link.module, (name,)))
    except ImportError:
        return {name: Lazy(link.module, (name,)) for name in wanted}


def public_names(names: dict[str, Any], get: Callable[[str], object]) -> dict[str, object]:
    return {name: get(name) for name in names.get("__all__") or [name for name in names if name[0] != "_"]}


def require(link: Link) -> None:
    """Raise as the import would, for a `try` that wants to know. Another package is looked for but not run."""
    package = link.module.partition(".")[0]
    if package in NEVER_LOCAL:
        import_now(link.module, (link.attribute,) if link.attribute.isidentifier() else ())
    elif not is_installed(package):
        raise MissingImport(link.module)


def importer(module: Module, own: Callable[[Module], ModuleType]) -> Callable[..., ModuleType]:
    """The `__import__` for statements inside a module's functions, which run only when they are really needed."""

    def import_(
        name: str, scope: Any = None, _: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        written = "." * level + name
        if written in module.siblings:
            return own(module.siblings[written if fromlist else name.partition(".")[0]])
        if name.partition(".")[0] not in NEVER_LOCAL:
            gate.before_import(written)
        import_now(written)
        return builtins.__import__(name, scope, None, fromlist)

    return import_
