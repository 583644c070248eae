"""A call whose arguments can still be changed one by one, and its text."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

Path = tuple[str, ...]


@dataclass(frozen=True)
class Spec:
    callee: str
    given: dict[str, str | Spec] = field(default_factory=dict)  # expressions, by the names of the arguments
    required: tuple[str, ...] = ()  # these go by position, so that a student may rename them
    defaults: dict[str, Any] = field(default_factory=dict)
    is_layer: bool = False

    def text(self, setup: list[str]) -> str:
        """A layer among the arguments is built in `setup`, where it can be given its weights."""
        written = []
        for name, value in self.given.items():
            if isinstance(value, Spec):
                code = value.text(setup)
                variable = f"{name}_{len(setup) + 1}"
                setup += [f"{variable} = {code}"] * value.is_layer
                value = variable if value.is_layer else code
            written.append(value if name in self.required else f"{name}={value}")
        return f"{self.callee}({', '.join(written)})"

    def but(self, path: Path, value: str | Spec | None) -> Spec:
        """None leaves the argument out."""
        inner = self.given.get(path[0])
        changed = inner.but(path[1:], value) if isinstance(inner, Spec) and path[1:] else value
        return replace(self, given={k: v for k, v in (self.given | {path[0]: changed}).items() if v is not None})

    def arguments(self) -> Iterator[tuple[Path, Spec]]:
        """Each argument, given or not, with the call that it belongs to. Those of a config count too."""
        for name in dict.fromkeys([*self.given, *self.defaults]):
            inner = self.given.get(name)
            if isinstance(inner, Spec) and not inner.is_layer:
                yield from (((name, *path), spec) for path, spec in inner.arguments())
            else:
                yield (name,), self


def blank(callee: str, function: Any, is_method: bool = False, is_layer: bool = False) -> Spec:
    """With the function's signature, and no arguments yet."""
    try:
        everything = list(inspect.signature(function).parameters.values())[is_method:]
    except (TypeError, ValueError):
        everything = []
    named = [p for p in everything if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = tuple(p.name for p in named if p.default is p.empty and p.kind is not p.KEYWORD_ONLY)
    defaults = {p.name: p.default for p in named if p.name not in required}
    return Spec(callee, {}, required, defaults, is_layer)


@dataclass(frozen=True)
class Plan:
    call: Spec
    build: Spec | None = None  # of the object whose method is called
    before: str = ""  # statements between the two
    form: str = "{}"  # round the call

    @property
    def code(self) -> str:
        setup: list[str] = []
        if self.build:
            built = self.build.text(setup)
            setup.append(f"layer = {built}")
        call = self.call.text(setup)
        return "; ".join([*setup, *filter(None, [self.before]), self.form.replace("{}", call)])
