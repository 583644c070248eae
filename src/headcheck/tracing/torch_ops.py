"""Reports torch operations to a builder. Dropout is noted but not applied, so that a traced run is repeatable."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .builder import Builder
from .graph import arrays_in

IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__iand__", "__ior__"}
DROPOUTS = {"dropout", "dropout_", "dropout1d", "dropout2d", "alpha_dropout"}
HARMLESS = {"requires_grad_", "retain_grad"}


class TorchOps(TorchFunctionMode):
    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self.builder = builder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":  # a property, such as .T or .shape
            name = getattr(func.__self__, "__name__", "")
        if name in DROPOUTS:
            return self._dropout(args, kwargs)
        if name == "scaled_dot_product_attention":
            return self._fused(func, args, kwargs)
        if name == "multi_head_attention_forward":
            with self:
                return _opened_up(func)(*args, **kwargs)
        in_place = name in IN_PLACE or (name.endswith("_") and not name.endswith("__")) or kwargs.get("inplace")
        if in_place and name not in HARMLESS and args:
            return self.builder.add_in_place(name, func, args, kwargs)
        result = func(*args, **kwargs)
        arrays = arrays_in(result)
        if arrays and not (args and result is args[0]):
            self.builder.add(name, func, args, kwargs, arrays)
        return result

    def _dropout(self, args: Any, kwargs: Any) -> Tensor:
        given = {"p": 0.5, **dict(zip(("input", "p", "training"), args, strict=False)), **kwargs}
        active = bool(given["p"] and given.get("training", given.get("train", True)))
        result: Tensor = given["input"].view_as(given["input"])
        self.builder.add("dropout", lambda x, active: x, (given["input"],), {"active": active}, [result])
        return result

    def _fused(self, func: Callable[..., Tensor], args: Any, kwargs: Any) -> Tensor:
        given = dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args, strict=False)) | kwargs
        rate = given.pop("dropout_p", 0.0)
        operands = tuple(given.pop(name) for name in ("query", "key", "value"))
        result = func(*operands, **given)
        self.builder.add("sdpa", func, operands, given, [result])
        return self._dropout((result, rate), {}) if rate else result


@cache
def _opened_up(func: FunctionType) -> FunctionType:
    """A copy of a torch function that shows its steps, where the original would show as one operation."""
    scope = {**func.__globals__, "has_torch_function": lambda _: False}
    assert func is F.multi_head_attention_forward
    return FunctionType(func.__code__, scope, func.__name__, func.__defaults__)
