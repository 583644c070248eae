"""Calls a learner's function with values by role, wherever it takes them: as arguments, in a config or as globals."""

from __future__ import annotations

import ast
import contextlib
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..harness.errors import Unbound, learner_code
from ..harness.text import names
from ..harness.text.syntax import nodes, word
from ..loading import Definition
from .text import Text

Values = Mapping[str, Any]  # by role
# Every kind may take these, and none of them is an ingredient of its formula.
COMMON = {
    "device": "(device|dev)(type|str|name)?",
    "rng": "(np)?(rng|rs|gen|generator|randomstate)",
    "dtype": "dtype",
    "plumbing": "pinmemory|nonblocking|foreach|verbose|debug|(show)?progress",
}
_ABSENT = object()


class Config:
    """Stands in for a config: our values where a field has a role, and the learner's own elsewhere."""

    def __init__(self, own: Any, role: Callable[[str], str | None], values: Values) -> None:
        self._own, self._role, self._values = own, role, values

    def get(self, name: str, default: Any = None) -> Any:
        if (role := self._role(name)) in self._values:
            return self._values[role or ""]
        return self._own.get(name, default) if isinstance(self._own, Mapping) else getattr(self._own, name, default)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if (value := self.get(name, _ABSENT)) is _ABSENT:
            raise Unbound(f"headcheck does not know what to give for `{name}`")
        return value

    __getitem__ = __getattr__


class Caller:
    def __init__(self, text: Text, roles: Mapping[str, str]) -> None:
        self.text, self.program = text, text.outline.program
        self.roles = {**roles, **COMMON}
        self.numpy = "np" in text.words and not text.words & {"torch", "F"}  # which arrays to try first
        self.seed = 0
        self._namespace = self.program.instantiate(
            lambda name, value, derived: value, [d.key for d in (text.definition, text.beside) if d]
        )
        self.target = self.defined(text.definition)
        self._globals = self._read_globals()
        self._signatures: dict[Any, list[inspect.Parameter]] = {}

    def defined(self, definition: Definition) -> Any:
        if (found := self._namespace.get(definition.key)) is None:
            raise Unbound(f"{definition.name} could not be defined")
        return found

    def _read_globals(self) -> dict[str, Any]:
        """The data that it reads from globals, as the file left it."""
        found = {}
        for name in self.text.free_names:
            held = [scope[name] for scope in self._namespace.globals if name in scope]
            is_code = held and (callable(held[0]) or inspect.ismodule(held[0])) and not is_config(name)
            if (held and not is_code) or name in self._namespace.unknown:
                found[name] = held[0] if held else _ABSENT
        return found

    def role(self, name: str) -> str | None:
        return names.role_in(self.roles, name)

    def parameters(self, function: Any) -> list[inspect.Parameter]:
        key = getattr(function, "__func__", function), inspect.ismethod(function)
        if key not in self._signatures:
            every = inspect.signature(function).parameters.values()
            self._signatures[key] = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return self._signatures[key]

    def settings(self, *functions: Any) -> dict[str, Any]:
        """All that these functions take from outside, by name, with the file's own value or else None."""
        given = {p.name: self._own_value(p) for function in functions for p in self.parameters(function)}
        given = {name: None if value is _ABSENT else value for name, value in (self._globals | given).items()}
        configs = {name: given.pop(name) for name in list(given) if is_config(name) and not self.role(name)}
        for field in self._fields(set(configs)):
            own = (Config(config, lambda name: None, {}).get(field) for config in configs.values())
            given[field] = next((value for value in own if value is not None), None)
        return {name: value for name, value in given.items() if self.role(name) not in COMMON and name != "self"}

    def _fields(self, configs: set[str]) -> Iterator[str]:
        for node in self.text.nodes if configs else ():
            if self.role(word(getattr(node, "value", None) or node)) == "parameters":
                continue
            if isinstance(node, ast.Attribute | ast.Subscript) and is_config(word(node.value)) and word(node) != "get":
                yield from filter(None, [word(node)])
            elif (
                isinstance(node, ast.Call)
                and word(node) in ("get", "getattr")
                and configs & set(map(word, nodes(node)))
            ):
                yield from (item.value for item in node.args[:2] if isinstance(getattr(item, "value", 0), str))  # type: ignore[attr-defined]

    def _own_value(self, parameter: inspect.Parameter) -> Any:
        if parameter.default is not parameter.empty and not (parameter.default is None and is_config(parameter.name)):
            return parameter.default
        return self._configs.get(getattr(parameter.annotation, "__name__", parameter.annotation), _ABSENT)

    @cached_property
    def _configs(self) -> dict[str, Any]:
        """The file's config classes, whose attributes are their defaults."""
        return {key.rpartition(":")[2]: value for key, value in self._namespace.objects.items() if is_config(key)}

    def call(self, function: Any, values: Values, by_name: Values | None = None) -> Any:
        """Raises Crash if the learner's code does, and Unbound if an argument is a mystery."""
        values = {"device": "cpu", "rng": self._rng, **values}
        for name, own in self._globals.items():
            if (value := self._value(name, own, values)) is not own:
                for scope in self._namespace.globals:
                    if name in scope or own is _ABSENT:
                        scope[name] = value
        positional, named = [], {}
        for parameter in self.parameters(function):
            name = parameter.name
            value = (
                by_name[name] if by_name and name in by_name else self._value(name, self._own_value(parameter), values)
            )
            if value is _ABSENT:
                raise Unbound(f"headcheck does not know what to give for `{name}`")
            if parameter.kind is parameter.KEYWORD_ONLY:
                named[name] = value
            else:
                positional.append(value)
        with self.running():
            return function(*positional, **named)

    def _value(self, name: str, own: Any, values: Values) -> Any:
        if (role := self.role(name)) in values:
            return values[role or ""]
        return Config(own, self.role, values) if is_config(name) else own

    def running(self) -> contextlib.AbstractContextManager[None]:
        return learner_code(self.program.owns)

    def reseed(self, seed: int) -> None:
        """Every source of random numbers, so that a stored case always gives the same result."""
        self.seed = seed
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        vars(self).pop("_rng", None)

    @cached_property
    def _rng(self) -> Any:
        if self.text.words & {"randint", "rand", "randrange"} and "generator" not in self.text.words:
            return random.Random(self.seed) if "randrange" in self.text.words else np.random.RandomState(self.seed)
        if self.numpy or self.text.words & {"integers", "choice", "default_rng"}:
            return np.random.default_rng(self.seed)
        return torch.Generator().manual_seed(self.seed)


def is_config(name: str) -> bool:
    return names.matches(names.CONFIGS, name)


def to_array(tensor: Tensor, numpy: bool) -> Any:
    """A copy, of the kind that the learner's code works on."""
    return tensor.numpy().copy() if numpy else tensor.clone()


def to_tensor(array: Any) -> Tensor:
    """A copy, with floats in float64."""
    try:
        tensor = array.detach().clone() if isinstance(array, Tensor) else torch.from_numpy(np.array(array))
    except (TypeError, ValueError, RuntimeError):
        raise Unbound(f"it gives a {type(array).__name__} where numbers were expected") from None
    return tensor.double() if tensor.is_floating_point() else tensor


def normal(seed: int, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
