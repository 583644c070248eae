"""Notes the calls that the solution makes of its own parts. They show the shapes and masks that each is for."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from headcheck.grading.homework.bank import target
from headcheck.grading.questions.drafts import Node, statements, words
from headcheck.grading.questions.key import Key
from headcheck.grading.questions.likeness import snapshot
from headcheck.grading.questions.staging import has_weights
from headcheck.grading.setting import specs
from headcheck.grading.setting.specs import Plan, Spec
from headcheck.guard import Timeout, guarded
from headcheck.harness.text.names import matches

LARGEST = 20_000  # numbers in one argument
LARGEST_LITERAL = 600
_KEPT_AS_IT_IS = ".*(mask|cos|sin|freq|angle|table|cache|prob|pos).*|pe"
_DOES_WORK = {
    "open",
    "load",
    "hub",
    "save",
    "backward",
    "step",
    "urlopen",
    "from_pretrained",
    "input",
    "exit",
    "system",
}
_COMPUTES = ("torch", "numpy", "math", "random", "dataclasses", "typing", "copy", "einops")


class _Unspellable(Exception):
    pass


def function_of(key: Key, name: str) -> Any:
    owner, _, method = name.partition(".")
    return inspect.getattr_static(key.loaded.names[owner], method, None) if method else key.loaded.names[owner]


def blank_call(key: Key, name: str) -> Spec:
    """Of a function, or of a method of the object called `layer`."""
    method, function = name.partition(".")[2], function_of(key, name)
    is_module = method == "forward" and issubclass(key.loaded.names[name.partition(".")[0]], torch.nn.Module)
    callee = "layer" if is_module or method == "__call__" else f"layer.{method}" if method else name
    return specs.blank(
        callee, getattr(function, "__func__", function), bool(method) and not isinstance(function, staticmethod)
    )


class Recorder:
    def __init__(self, key: Key) -> None:
        self.key = key
        self.plans: dict[str, list[Plan]] = defaultdict(list)  # by target
        self.builds: dict[str, Spec] = {}  # the latest of each class
        self._built: dict[int, tuple[object, Spec]] = {}
        found = (
            (name, function_of(key, name)) for name in key.draft.nodes if name.partition(".")[0] in key.loaded.names
        )
        functions = ((name, inspect.unwrap(getattr(function, "__func__", function))) for name, function in found)
        self._names = {function.__code__: name for name, function in functions if hasattr(function, "__code__")}

    @contextmanager
    def listening(self) -> Iterator[None]:
        sys.setprofile(self._hear)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _hear(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and (name := self._names.get(frame.f_code)):
            with suppress(_Unspellable), torch._C.DisableTorchFunction():
                self._note(name, dict(frame.f_locals))

    def _note(self, name: str, values: dict[str, Any]) -> None:
        owner, _, method = name.partition(".")
        if method and type(values.get("self")).__name__ != owner:
            return
        if method == "__init__":
            kind = type(values["self"])
            spec = self._filled(specs.blank(owner, kind, is_layer=has_weights(kind)), values)
            self._built[id(values["self"])], self.builds[owner] = (values["self"], spec), spec
        elif len(self.plans[target(name)]) < 8:
            build = self._spell("", values["self"]) if method else None
            assert not isinstance(build, str)
            self.plans[target(name)].append(Plan(self._filled(blank_call(self.key, name), values), build))

    def _filled(self, spec: Spec, values: dict[str, Any]) -> Spec:
        chosen = (n for n in spec.defaults if n in values and not _is_default(values[n], spec.defaults[n]))
        return dataclasses.replace(
            spec, given={name: self._spell(name, values[name]) for name in (*spec.required, *chosen)}
        )

    def _spell(self, name: str, value: Any) -> str | Spec:
        kind = type(value)
        if value is None or kind in (bool, int, float, str, torch.dtype):
            return repr(value)
        if kind is torch.device:
            return "'cpu'"
        if (numbers := snapshot(value)) is not None:
            return _array(name, numbers, value)
        if kind in (tuple, list, torch.Size):
            items = [self._spell(name, item) for item in value]
            inside = "".join(f"{item if isinstance(item, str) else item.text([])}, " for item in items)
            return f"[{inside[:-2]}]" if kind is list else f"({inside[:-1]})"
        if kind is torch.nn.Dropout:
            return Spec("nn.Dropout", {"p": repr(value.p)}, is_layer=True)
        if kind is np.random.Generator:
            return "rng()"
        table = getattr(value, "__dict__", value)
        if kind in (dict, SimpleNamespace) and all(str(key).isidentifier() for key in table):
            return Spec(
                "dict" if kind is dict else "config", {key: self._spell(key, item) for key, item in table.items()}
            )
        return self._object(value)

    def _object(self, value: Any) -> Spec:
        kind = type(value)
        if id(value) in self._built:
            return self._built[id(value)][1]
        if self.key.loaded.names.get(kind.__name__) is not kind:
            raise _Unspellable
        if dataclasses.is_dataclass(value):
            return dataclasses.replace(self._filled(specs.blank(kind.__name__, kind), vars(value)), required=())
        if has_weights(kind):  # a copy of one that was built, or one with no constructor
            return self.builds.get(kind.__name__) or Spec(kind.__name__, is_layer=True)
        own = {key: self._spell(key, item) for key, item in vars(value).items()}
        return Spec("config", {"base": f"{kind.__name__}()", **own}, ("base",))

    def hear_examples(self) -> None:
        """Run what the file does with its own definitions, as far as that only computes, and is small."""
        draft, scope = self.key.draft, dict(self.key.loaded.names)
        body = [
            item for node in draft.sources[0].tree.body for item in (node.body if isinstance(node, ast.If) else [node])
        ]
        examples = [
            node for node in body if isinstance(node, ast.FunctionDef) and matches("(test|check|sanity).*", node.name)
        ]
        for node in [*body, *(item for example in examples for item in statements(example))]:
            if not isinstance(node, Node | ast.While | ast.For) and self._only_computes(node):
                with suppress(Exception, Timeout), guarded(2.0), _Small(), self.listening():
                    torch.default_generator.manual_seed(0)
                    np.random.seed(0)
                    exec(compile(ast.Module([node], []), "<example>", "exec"), scope)

    def _only_computes(self, node: ast.stmt) -> bool:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return ast.unparse(node).split()[1].partition(".")[0] in _COMPUTES and len(getattr(node, "names", [])) == 1
        reached = self.key.draft.reach(words(node))
        packages = {self.key.imports[word].split()[1].partition(".")[0] for word in reached if word in self.key.imports}
        rebinds = {getattr(part, "id", "") for part in getattr(node, "targets", [])} & self.key.settings.keys()
        return packages <= set(_COMPUTES) and not reached & _DOES_WORK and not rebinds & self.key.used


class _Small(TorchFunctionMode):
    """An example may build a model at its real size."""

    made = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.empty, torch.zeros, torch.ones, torch.randn, torch.rand):
            shape = args[0] if args and isinstance(args[0], tuple | list) else args
            self.made += math.prod(size for size in shape if isinstance(size, int))
            if self.made > 10 * LARGEST:
                raise MemoryError
        return func(*args, **(kwargs or {}))


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (
        type(value) is type(default) and isinstance(value, int | float | str) and value == default
    )


def _array(name: str, numbers: np.ndarray, value: Any) -> str:
    """Plain measures are drawn afresh. Anything with a pattern, such as a mask or a table, is kept as it is."""
    shape, is_tensor = ", ".join(map(str, numbers.shape)), isinstance(value, torch.Tensor)
    if numbers.size > LARGEST or (numbers.dtype.kind == "c" and numbers.size > LARGEST_LITERAL):
        raise _Unspellable
    if not numbers.ndim and not is_tensor:
        return repr(numbers.item())
    if (
        numbers.dtype.kind == "f"
        and numbers.size > 1
        and np.isfinite(numbers).all()
        and not matches(_KEPT_AS_IT_IS, name)
    ):
        is_even = (numbers == numbers.flat[0]).all()
        if is_even or (numbers.min() < 0 < numbers.max() and numbers.min() > -1e4):
            code = f"randn({shape}{', scale=0.3' * (numbers.ndim == 2 and matches('w.*', name))})"
            return code if is_tensor else f"array({code})"
    if numbers.size > LARGEST_LITERAL:
        raise _Unspellable
    rounded = (
        np.vectorize(lambda x: float(f"{x:.7g}"), otypes=[float])(numbers) if numbers.dtype.kind == "f" else numbers
    )
    data = repr(rounded.tolist()).replace(" ", "")
    is_usual = str(value.dtype) in ("torch.float32", "torch.int64", "torch.bool", "torch.complex64")
    return (
        f"array({data})" if not is_tensor else f"tensor({data})" if is_usual else f"tensor({data}, '{numbers.dtype}')"
    )
