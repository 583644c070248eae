"""A recipe builds one outermost definition at any size. All the parts inside it share its builds."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...guard import current_diversion
from ...loading import Definition, Namespace
from ..case import Size
from ..errors import Crash, TooLarge, Unbound, learner_code
from ..text import names
from ..text.outline import Outline
from ..text.syntax import methods, words
from ..weights import Weight, make_traceable, members, walk, weights_of, widen
from .factories import PREFIX
from .sizing import LIGHT, MOST_NUMBERS, measured
from .supply import Supplier


@dataclass(eq=False)
class Build:
    size: Size
    root: Any  # an instance, or a function
    namespace: Namespace
    supplier: Supplier
    dtype: torch.dtype
    arguments: dict[type, dict[str, Any]]  # what each class with a causal switch was first built with
    stored: list[tuple[Any, Any, Any]]  # the tensors held as plain attributes, before any call
    weights: list[Weight]  # the root's, before any call
    unset: dict[str, Any]  # the root's numbers, before any cache was set up
    drawn: dict[int, Any] = field(default_factory=dict)  # by id, the arrays that have been given random numbers
    unfilled: set[int] = field(default_factory=set)  # by id, those of them that the code had left empty
    heavy: bool = False


@dataclass(eq=False)
class Recipe:
    outline: Outline
    definition: Definition
    factory: Definition | None = None
    hints: dict[str, str | int] = field(default_factory=dict)
    dtype: torch.dtype = torch.float64
    device: str = "cpu"
    values: dict[str, Any] = field(default_factory=dict)  # by role: they overrule the supplier's in every build
    flips: dict[str, Any] = field(default_factory=dict)  # by name: other values for the code's own options
    most: int = MOST_NUMBERS
    supplier: Supplier | None = None  # of the latest attempt, even a failed one
    _builds: dict[Size, Build | Crash | TooLarge] = field(default_factory=dict)

    def but(self, hints: dict[str, str | int], dtype: torch.dtype | None = None) -> Recipe:
        fresh: dict[str, Any] = {"values": {}, "flips": {}, "supplier": None, "_builds": {}}
        return replace(self, hints=self.hints | hints, dtype=dtype or self.dtype, **fresh)

    def anew(self) -> Recipe:
        """The same, with nothing built yet."""
        return replace(self, _builds={})

    def build(self, size: Size) -> Build:
        if size not in self._builds:
            try:
                self._builds[size] = self._alike(size) or self.make(size, self.values, self.most)
            except Crash as crash:
                self._builds[size] = crash
            except TooLarge as error:
                self._builds[size] = TooLarge(*error.args)  # without the frames, which hold what was built so far
        built = self._builds[size]
        if isinstance(built, Exception):
            raise built
        return built

    @property
    def is_live(self) -> bool:
        """Whether it copies a model that the user has built."""
        return False

    @property
    def is_given(self) -> bool:
        """Whether the user said how to build it."""
        return self.factory is not None and self.factory.name.startswith(PREFIX)

    @property
    def was_built(self) -> bool:
        return any(isinstance(build, Build) for build in self._builds.values())

    @property
    def heavy(self) -> bool:
        """Whether the code stays large, however small it is asked to be."""
        builds = [build for build in self._builds.values() if isinstance(build, Build)]
        return bool(builds) and builds[0].heavy

    def _alike(self, size: Size) -> Build | None:
        """A heavy build that differs only in sizes which the code does not take."""
        for build in self._builds.values():
            if isinstance(build, Build) and build.heavy and build.size.flavour == size.flavour:
                old, new = build.supplier, Supplier(self.outline, build.supplier.root, size, self.hints, self.device)
                roles = {self.hints.get(role, role) for role in old.used} - {"dtype", *self.values}
                if all(old.values.get(str(role)) == new.values.get(str(role)) for role in roles):
                    return replace(build, size=size)
        return None

    def make(self, size: Size, values: dict[str, Any] | None = None, most: int = MOST_NUMBERS) -> Build:
        """A build of its own. `values` overrule the supplier's, by role."""
        with self.outline.program.coverage.building():
            build, numbers = measured(lambda: self._make(size, values), most)
        build.heavy = numbers > LIGHT
        return build

    def _make(self, size: Size, values: dict[str, Any] | None) -> Build:
        outline, maker = self.outline, self.factory or self.definition
        dtype = torch.float32 if size.flavour == "fresh" else self.dtype
        keys = [used.key for definition in (maker, *outline.helpers) for used in outline.closure(definition)]
        torch.default_generator.manual_seed(size.width)
        np.random.seed(size.width)
        with current_diversion().afresh(), self.running(dtype), _empty_is_nan():
            supplier = self.supplier = Supplier(outline, maker, size, self.hints, self.device)
            supplier.values |= values or {}
            supplier.flips = self.flips
            namespace = supplier.namespace = outline.program.instantiate(supplier.choose, keys)
            arguments = self._watch_switches(namespace)
            supplier.fill_config_classes()
            root: Any = namespace.get(maker.key)
            if root is None:
                raise Unbound(f"{maker.name} could not be defined without running the script.")
            if self.definition.is_class:
                root = supplier.construct(root)
                widen(root, dtype)
        return self.described(size, root, namespace, supplier, dtype, arguments)

    @staticmethod
    def described(
        size: Size, root: Any, namespace: Namespace, supplier: Supplier, dtype: torch.dtype, arguments: dict[type, Any]
    ) -> Build:
        """A build, with what its root holds before any call."""
        make_traceable(root)
        stored = [found for found in walk(root) if _is_plain_attribute(*found)]
        unset = {name: value for name, value in members(root).items() if type(value) is int}
        return Build(size, root, namespace, supplier, dtype, arguments, stored, weights_of(root), unset)

    def set_up_caches(self, build: Build, batch: int) -> None:
        """Some models cannot run until they are told how many samples to keep a cache for."""
        for name in self._setups:
            vars(build.root).update(build.unset)
            build.supplier.values["batch"] = batch
            with self.running(build.dtype):
                build.supplier.construct(getattr(build.root, name))

    @functools.cached_property
    def _setups(self) -> list[str]:
        return [name for name in methods(self.definition.node) if names.matches("setup(kv)?caches?", name)]

    @contextmanager
    def running(self, dtype: torch.dtype) -> Iterator[None]:
        """The settings under which the learner's code runs."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            device = nullcontext() if self.device == "cpu" else torch.device(self.device)
            with device, learner_code(self.outline.program.owns):
                yield
        finally:
            if torch.get_default_dtype() == dtype:  # if the code changed it, the guard should see that
                torch.set_default_dtype(before)

    def _watch_switches(self, namespace: Namespace) -> dict[type, dict[str, Any]]:
        arguments: dict[type, dict[str, Any]] = {}
        for definition in self.outline.closure(self.factory or self.definition):
            kind = namespace.get(definition.key)
            if isinstance(kind, type) and any(names.setting_role(name) == "causal" for name in words(definition.node)):
                _watch(kind, arguments)
        return arguments


@contextmanager
def exact_kernels() -> Iterator[None]:
    """PyTorch's fast paths change results: the CPU flash kernel misreads a float32 mask on float64 scores."""
    fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast)


def _watch(kind: type, arguments: dict[type, dict[str, Any]]) -> None:
    original = kind.__init__  # type: ignore[misc]

    @functools.wraps(original)
    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if type(self) is kind and kind not in arguments:
            arguments[kind] = dict(list(inspect.signature(original).bind(self, *args, **kwargs).arguments.items())[1:])

    kind.__init__ = noting  # type: ignore[misc]


def _is_plain_attribute(path: Any, member: Any, holder: Any) -> bool:
    return isinstance(member, torch.Tensor) and isinstance(holder, nn.Module) and path[-1] in vars(holder)


@contextmanager
def _empty_is_nan() -> Iterator[None]:
    """So that a weight which is never initialised shows, and does not hold whatever was in memory."""
    empty = torch.empty

    def marked(*args: Any, **kwargs: Any) -> torch.Tensor:
        made = empty(*args, **kwargs)
        if made.is_floating_point():
            made.data.fill_(torch.nan)
        return made

    torch.empty = marked
    try:
        yield
    finally:
        torch.empty = empty
