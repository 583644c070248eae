"""Grows a graph as operations are reported to it, and follows the learner's calls to know each one's line."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .graph import ARRAY_TYPES, Array, Call, Op, Spot, Trace, Value, arrays_in, substitute

SAME_AS = {
    "multiply": "mul", "rmul": "mul", "radd": "add", "subtract": "sub", "divide": "div", "true_divide": "div",
    "truediv": "div", "rtruediv": "rdiv", "power": "pow", "concatenate": "cat", "concat": "cat", "negative": "neg",
    "iadd": "add", "isub": "sub", "imul": "mul", "itruediv": "div", "idiv": "div", "rmatmul": "matmul",
    "equal": "eq", "not_equal": "ne", "greater": "gt", "special_softmax": "softmax",
    "floordiv": "floor_divide", "clip": "clamp", "absolute": "abs", "mod": "remainder",
}  # fmt: skip
# These take only a shape or a type from some of their arguments: how many, from the left, give numbers.
TAKES_NUMBERS_FROM = {
    **dict.fromkeys(["to", "type_as", "view_as", "expand_as", "reshape_as"], 1),
    **dict.fromkeys([f"{name}_like" for name in ("zeros", "ones", "empty", "full", "rand", "randn")], 0),
    **dict.fromkeys([f"new_{name}" for name in ("zeros", "ones", "empty", "full", "tensor")], 0),
}


class Builder:
    def __init__(self, inputs: dict[str, Array], weights: Iterable[Array], owns: Callable[[str], bool]) -> None:
        self.trace = Trace()
        self.owns = cache(owns)  # it is asked at every call that Python makes, torch's and our own too
        self.arrays: list[Array] = []  # kept alive, so that no id is used twice
        self.call = Call()
        self.written: list[Tensor] = []  # those that were changed in place
        self.detached: dict[int, list[Tensor]] = {}  # by id, what each result of `.data` or `.detach()` shares
        self.frames: list[FrameType] = []
        self.on_line: Callable[[FrameType, str, Any], object] | None = None
        for weight in weights:
            self._register(weight, Value(weight, learned=True))
        for name, array in inputs.items():
            known = self.trace.value_of(array)
            self.trace.inputs[name] = known or self._register(array, Value(array, origins=frozenset([name])))

    def value(self, array: Array) -> Value:
        return self.trace.current.get(id(array)) or self._register(array, self._stranger(array))

    def add(self, name: str, run: Callable[..., Any], args: Any, kwargs: Any, results: list[Array]) -> Op:
        op = self._begin(name, run, args, kwargs)
        _join_product(op)
        if name in ("data", "detach") and isinstance(source := args[0], Tensor):
            base = source if source._base is None else source._base
            self.detached[id(results[0])] = [base, *self.detached.get(id(base), ())]
        self._finish(op, results)
        return op

    def add_in_place(self, name: str, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run an operation that changes its first argument, and record it as one that returns a changed copy."""

        def on_a_copy(first: Array, *rest: Any, **options: Any) -> Array:
            first = _copy(first)
            run(first, *rest, **options)
            return first

        target = args[0]
        op = self._begin(name, on_a_copy, args, kwargs)
        op.in_place = True
        views = self._views_of(target)
        for array in [target, *views]:
            self.value(array).data = _copy(array)
        result = run(*args, **kwargs)
        self._finish(op, [target])
        self.written += [target] if isinstance(target, Tensor) else []
        for view in views:
            if _is_twin(view, target):
                self.add("clone", torch.clone, (target,), {}, [view])
            else:
                self.add("alias", _write_through(view, target), (view, target), {}, [view])
        return result

    def keep_numbers(self) -> None:
        """A cache inside a module outlives the run, and the next run writes over it. Its views are copied."""
        bases = {id(array if array._base is None else array._base) for array in self.written}
        for array in self.arrays if bases else ():
            if isinstance(array, Tensor) and array._base is not None and id(array._base) in bases:
                value = self.value(array)
                value.data = _copy(array) if value.data is array else value.data

    def on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        """For `sys.settrace`."""
        code = frame.f_code
        if not self.owns(code.co_filename) or (code.co_name[0] == "<" and code.co_name != "<lambda>"):
            return None
        self.frames.append(frame)
        frame.f_trace_lines = self.on_line is not None
        if code.co_name == "<lambda>":  # no call of its own, but its line is where its steps are written
            return self._on_return
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        arguments = {name: frame.f_locals.get(name) for name in names}
        owner = arguments.pop("self", None)
        values = {name: self.value(given) for name, given in arguments.items() if isinstance(given, ARRAY_TYPES)}
        self.call = Call(code, self.call, self._spot(-2), owner, arguments, values, start=len(self.trace.ops))
        self.trace.calls.append(self.call)
        return self._on_return

    def _on_return(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "line" and self.on_line:
            self.on_line(frame, event, result)
        if event != "return":
            return self._on_return
        self.frames.pop()
        if frame.f_code.co_name != "<lambda>" and self.call.parent is not None:
            self.call.results = [self.value(array) for array in arrays_in(result)]
            self.call.stop = len(self.trace.ops)
            self.call.numbers = {name: held for name, held in frame.f_locals.items() if isinstance(held, int | float)}
            self.call = self.call.parent
        return self._on_return

    def _spot(self, at: int = -1) -> Spot | None:
        return (self.frames[at].f_code.co_filename, self.frames[at].f_lineno) if len(self.frames) >= -at else None

    def _begin(self, name: str, run: Callable[..., Any], args: Any, kwargs: Any) -> Op:
        inputs: list[Value] = []

        def note(array: Array) -> Value:
            inputs.append(self.value(array))
            return inputs[-1]

        name = name.strip("_")
        name = SAME_AS.get(name, name)
        args, kwargs = substitute(args, ARRAY_TYPES, note), substitute(kwargs, ARRAY_TYPES, note)
        inputs = inputs[: TAKES_NUMBERS_FROM.get(name)]
        op = Op(len(self.trace.ops), name, run, args, kwargs, inputs, self.call, self._spot())
        self.trace.ops.append(op)
        return op

    def _finish(self, op: Op, results: list[Array]) -> None:
        origins: frozenset[str] = frozenset().union(*[value.origins for value in op.inputs])
        learned = not origins and any(value.learned for value in op.inputs)
        for array in results:
            value = Value(array, op, origins, learned)
            if value.is_choice:  # a comparison or a ranking carries none of the numbers that it was made from
                value.origins = frozenset()
            op.outputs.append(self._register(array, value))

    def _register(self, array: Array, value: Value) -> Value:
        self.arrays.append(array)
        self.trace.current[id(array)] = value
        return value

    def _stranger(self, array: Array) -> Value:
        """An array that no operation made: a stored mask, a weight drawn in `forward`, or a trip through NumPy."""
        if not isinstance(array, Tensor):
            return Value(array)
        for op in self.trace.ops[-20:]:
            if op.name == "numpy" and op.outputs[0].data.ctypes.data == array.data_ptr():
                back = Op(op.index, "from_numpy", torch.from_numpy, (op.outputs[0],), {}, op.outputs, op.call, op.spot)
                back.outputs = [Value(array, back, op.outputs[0].origins)]
                return back.outputs[0]
        return Value(array, learned=isinstance(array, torch.nn.Parameter) and array.requires_grad)

    def _views_of(self, target: Array) -> list[Array]:
        """The other tensors that an in-place change of this one also changes."""
        if not isinstance(target, Tensor):
            return []
        base = target if target._base is None else target._base
        tensors = {id(array): array for array in self.arrays if isinstance(array, Tensor) and array is not target}
        sharing = [base, *self.detached.get(id(base), ())]
        return [array for array in tensors.values() if any(array is one or array._base is one for one in sharing)]


def _join_product(op: Op) -> None:
    """`(q[:, :, None] * k[:, None]).sum(-1)` is one contraction, and is recorded as one."""
    product = op.inputs[0].op if op.name == "sum" and op.inputs and op.inputs[0].data.ndim > 3 else None
    axis = op.argument(1, "dim", op.kwargs.get("axis")) if product else None
    if product and product.name == "mul" and len(set(product.live_inputs)) == 2 and isinstance(axis, int):
        letters = "abcdefghijkl"[: op.inputs[0].data.ndim]
        first, second = (letters[len(letters) - value.data.ndim :] for value in product.inputs)
        total, rest, options = op.run, op.args[1:], op.kwargs
        op.name, op.run = "einsum", lambda _, one, other: total(one * other, *rest, **options)
        op.args = (f"{first},{second}->{letters.replace(letters[axis], '')}", *product.inputs)
        op.kwargs, op.inputs = {}, list(product.inputs)


def _copy(array: Array) -> Array:
    return array.clone() if isinstance(array, Tensor) else np.array(array)


def _is_twin(view: Tensor, target: Tensor) -> bool:
    """The very same cells, as in `x` and `x.data`."""
    return target._base is None and view._base is not target and view.is_set_to(target)


def _write_through(view: Tensor, target: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """What a view holds after another view of the same memory was overwritten."""

    def run(old: Tensor, written: Tensor) -> Tensor:
        cells = torch.arange(view.untyped_storage().nbytes() // view.element_size(), device=view.device)
        mine, theirs = (cells.as_strided(t.shape, t.stride(), t.storage_offset()) for t in (view, target))
        memory = old.new_zeros(len(cells))
        memory[mine] = old
        memory[theirs] = written
        return memory[mine]

    return run
