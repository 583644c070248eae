"""Changes code that was written for a GPU, so that it gets the same verdict on every machine.

The device being checked, the CPU unless another was asked for, is the only one there is. Every GPU that the code names
becomes that device, and every question about the hardware is answered from it.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import torch

from .problems import Unavailable
from .steps import Module

_GPUS = ("cuda", "mps", "xpu")
_GPU = re.compile(rf"({'|'.join(_GPUS)})(:\d*)?")
_BACKEND = re.compile(r"torch\.(?:backends\.(?=\w+\.is_(?:available|built)$))?(cuda|mps|xpu|accelerator)\.([\w.]+)")
_PORTABLE = re.compile(r"amp(\..*)?|nvtx|.*(Error|autocast_mode)|random|memory")  # modules and classes that do no harm
_QUESTIONS = ("is_available", "is_built", "is_initialized", "is_bf16_supported", "device_count")
_CHORES = re.compile(r"synchronize|empty_cache|init|(manual_)?seed(_all)?|(set|reset)_\w+|.*_(allocated|reserved)")
_CONTEXTS = ("device", "device_of", "stream", "nvtx.range")
# In these a GPU's name is only text, or selects settings that the CPU must not get.
_NO_DEVICE = re.compile(r"hasattr|startswith|endswith|find|replace|split|autocast|GradScaler|print")
_TAKES_A_DEVICE = ("to", "device", "set_default_device")


def helpers() -> dict[str, object]:
    """The builtins that the changed code calls, for the device that is the default now."""
    device = torch.get_default_device()
    here = str(device) if device.index else device.type

    def followed(named: Any = "cuda") -> Any:
        is_gpu = type(named) is int or (isinstance(named, str) and named.partition(":")[0] in _GPUS)
        return here if is_gpu else named

    return {"__device__": followed, "__backend__": partial(_backend, device)}


def _backend(device: torch.device, kind: str, name: str) -> Any:
    """What stands for `torch.cuda.name` and its like."""
    present = device.type == kind or (kind == "accelerator" and device.type in _GPUS)
    if name.endswith("Tensor"):
        return getattr(torch.cuda if device.type == "cuda" else torch, name)
    answers: dict[str, object] = dict.fromkeys(_QUESTIONS, present) | {"device_count": int(present)}
    answers |= {"current_device": device.index or 0, "current_accelerator": device}
    if name in answers:
        return lambda *_, **__: answers[name]
    if name in _CONTEXTS:
        return _nothing
    if name.startswith("nvtx.") or (_CHORES.fullmatch(name) and not present):
        return lambda *_, **__: 0
    return attrgetter(f"{kind}.{name}")(torch) if present else _absent(f"torch.{kind}.{name}")


@contextmanager
def _nothing(*_: object, **__: object) -> Iterator[None]:
    yield


def _absent(name: str) -> Callable[..., None]:
    def refuse(*_: object, **__: object) -> None:
        raise Unavailable(
            f"It calls {name}, which needs a GPU. Call it only when the input is on one, or on a machine that has one, "
            "check with --device."
        )

    return refuse


def _call(helper: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(helper, ast.Load()), list(arguments), [])


class Portable(ast.NodeTransformer):
    def __init__(self, module: Module) -> None:
        self._module = module

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str) and _GPU.fullmatch(node.value):
            return ast.copy_location(_call("__device__"), node)
        if isinstance(node.value, str) and re.fullmatch(r"torch\.cuda\.\w+Tensor", node.value):
            return self._stand_in(node.value, node)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        """As in f"cuda:{rank}"."""
        is_gpu = len(node.values) == 2 and getattr(node.values[0], "value", None) == "cuda:"
        return ast.copy_location(_call("__device__"), node) if is_gpu else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """As in "cuda:" + str(rank)."""
        is_gpu = isinstance(node.left, ast.Constant) and str(node.left.value).startswith("cuda:")
        return ast.copy_location(_call("__device__"), node) if is_gpu else self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        found = self._stand_in(self._module.full_name(node), node)
        return self.generic_visit(node) if found is node else found

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._stand_in(self._module.full_name(node), node) if node.id in self._module.imports else node

    def _stand_in(self, dotted: str, node: ast.expr) -> ast.AST:
        found = _BACKEND.fullmatch(dotted)
        if not found or not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return node
        if _PORTABLE.fullmatch(found[2]):
            return node
        return ast.copy_location(_call("__backend__", ast.Constant(found[1]), ast.Constant(found[2])), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func).rpartition(".")[2]
        if name == "pin_memory" and isinstance(node.func, ast.Attribute):
            return self.visit(node.func.value)  # type: ignore[no-any-return]
        if name == "cuda" and isinstance(node.func, ast.Attribute):
            node.func.attr, node.args, node.keywords = "to", [ast.Constant("cuda")], []
        if _NO_DEVICE.fullmatch(name) or (name, len(node.args)) in (("getattr", 2), ("get", 1)):
            node.func, node.args = self.visit(node.func), list(map(self._keeping_text, node.args))
            return node
        self.generic_visit(node)
        # The name may also come from elsewhere, such as a file of settings.
        if name in _TAKES_A_DEVICE and node.args and not isinstance(node.args[0], ast.Starred):
            node.args[0] = _call("__device__", node.args[0])
        for keyword in node.keywords:
            if keyword.arg in ("device", "map_location"):
                keyword.value = _call("__device__", keyword.value)
            elif keyword.arg == "pin_memory":
                keyword.value = ast.Constant(False)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.copy_location(ast.Pass(), node) if self._asks_for_gpu(node.test) else self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST:
        """As in `if not torch.cuda.is_available(): raise`."""
        is_denial = isinstance(getattr(node.test, "op", None), ast.Not) and isinstance(node.body[-1], ast.Raise)
        if is_denial and self._asks_for_gpu(node.test.operand):  # type: ignore[attr-defined]
            node.test = ast.Constant(False)
        return self.generic_visit(node)

    def _asks_for_gpu(self, test: ast.expr) -> bool:
        if isinstance(test, ast.BoolOp):
            return all(map(self._asks_for_gpu, test.values))
        if isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq):
            return isinstance(side := test.comparators[0], ast.Constant) and bool(_GPU.fullmatch(str(side.value)))
        asked = _BACKEND.fullmatch(self._module.full_name(test.func)) if isinstance(test, ast.Call) else None
        return bool(asked and asked[2] in _QUESTIONS) or getattr(test, "attr", "") == "is_cuda"

    # Where a GPU's name is looked for and not used, it stays, and so `device == "cuda"` is false on the CPU.

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        node.left, *node.comparators = map(self._keeping_text, (node.left, *node.comparators))
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        node.keys, node.values = [key and self._keeping_text(key) for key in node.keys], [*map(self.visit, node.values)]
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        node.value, node.slice = self.visit(node.value), self._keeping_text(node.slice)
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return node

    def _keeping_text(self, node: ast.expr) -> ast.expr:
        parts = getattr(node, "elts", [node])
        return node if all(isinstance(part, ast.Constant) for part in parts) else self.visit(node)  # type: ignore[no-any-return]
