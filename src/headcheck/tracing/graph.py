"""The graph of one run: arrays, the operations between them, and the learner's calls around those."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # a torch tensor or a NumPy array
Spot = tuple[str, int]  # a code object's file name, and a line
ARRAY_TYPES = (Tensor, np.ndarray)
_NESTS = (tuple, list, dict)


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """One array at one moment. Changing it in place makes a new value."""

    data: Array
    op: Op | None = None
    origins: frozenset[str] = frozenset()  # the inputs whose numbers flow into it
    learned: bool = False  # made from weights, and from no input

    @property
    def live(self) -> bool:
        return bool(self.origins)

    @property
    def age(self) -> int:
        """The index of the step that made it. Inputs and weights come before all."""
        return -1 if self.op is None else self.op.index

    @property
    def is_real(self) -> bool:
        """Whether it holds measures, and not tokens, indices or a mask."""
        data = self.data
        return bool(
            data.is_floating_point() or data.is_complex() if isinstance(data, Tensor) else data.dtype.kind in "fc"
        )

    @property
    def is_mask(self) -> bool:
        return bool(self.data.dtype == (torch.bool if isinstance(self.data, Tensor) else np.bool_))

    @property
    def is_choice(self) -> bool:
        """A mask, or indices that were worked out from measures, as those of `topk` are."""
        if self.is_real:
            return False
        return self.is_mask or (self.op is not None and any(value.is_real for value in self.op.inputs))

    @property
    def size(self) -> int:
        return int(self.data.numel() if isinstance(self.data, Tensor) else self.data.size)


@dataclass(eq=False, slots=True, repr=False)
class Op:
    """One array operation. Values stand in `args` and `kwargs` where the arrays were."""

    index: int
    name: str  # the same for torch and NumPy, in place or not: "add", "matmul"
    run: Callable[..., Any]  # never changes its arguments
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Value]
    call: Call
    spot: Spot | None
    in_place: bool = False
    outputs: list[Value] = field(default_factory=list)

    @property
    def live_inputs(self) -> list[Value]:
        return [value for value in self.inputs if value.origins]

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)


@dataclass(eq=False, slots=True, repr=False)
class Call:
    """One call of a function or method of the learner's. A trace's root stands for the whole run."""

    code: CodeType | None = None
    parent: Call | None = None
    spot: Spot | None = None  # where it was called from
    owner: Any = None  # `self`
    arguments: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Value] = field(default_factory=dict)  # the arguments that are arrays
    results: list[Value] = field(default_factory=list)
    numbers: dict[str, float] = field(default_factory=dict)  # its plain local numbers, as it returned
    start: int = 0
    stop: int = 0

    @property
    def title(self) -> str:
        """The name of its class, or else of its function."""
        return type(self.owner).__name__ if self.owner is not None else self.code.co_name if self.code else ""

    def holds(self, op: Op) -> bool:
        return self.start <= op.index < self.stop

    def outwards(self) -> Iterator[Call]:
        call: Call | None = self
        while call is not None and call.code is not None:
            yield call
            call = call.parent


@dataclass(eq=False, repr=False)  # a graph's own repr would follow every path through it
class Trace:
    inputs: dict[str, Value] = field(default_factory=dict)
    ops: list[Op] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    current: dict[int, Value] = field(default_factory=dict)  # by the id of the array
    result: Any = None
    error: BaseException | None = None  # the run stopped here; the graph so far is kept

    def value_of(self, array: Array) -> Value | None:
        return self.current.get(id(array))


def arrays_in(nested: Any) -> list[Array]:
    """The arrays in a result, in order, however they are wrapped."""
    if isinstance(nested, ARRAY_TYPES):
        return [nested]
    if isinstance(nested, dict):
        nested = list(nested.values())
    elif hasattr(nested, "__dataclass_fields__"):
        nested = [getattr(nested, name, None) for name in nested.__dataclass_fields__]
    return [array for item in nested for array in arrays_in(item)] if isinstance(nested, (tuple, list)) else []


def substitute(nested: Any, kind: type | tuple[type, ...], change: Callable[[Any], Any]) -> Any:
    """A copy of some arguments, with `change` applied to everything of one kind."""
    if isinstance(nested, kind):
        return change(nested)
    if type(nested) in (tuple, list):  # this runs for every argument of every step, so only what is nested recurses
        changed = [
            change(item) if isinstance(item, kind) else substitute(item, kind, change) if type(item) in _NESTS else item
            for item in nested
        ]
        return type(nested)(changed)
    if type(nested) is dict and nested:
        return {key: substitute(item, kind, change) for key, item in nested.items()}
    return nested


def tensor(array: Array) -> Tensor:
    """Any array as a tensor on the CPU, still tied to its gradient."""
    return array.cpu() if isinstance(array, Tensor) else torch.from_numpy(np.array(array))


def numbers(array: Array) -> Tensor:
    """Any array as plain float64 numbers on the CPU."""
    return tensor(array).detach().double()


def like(source: Tensor, model: Array) -> Array:
    """The numbers of `source`, in the library, type and shape of `model`."""
    source = source.reshape(tuple(model.shape))
    return source.to(model) if isinstance(model, Tensor) else source.detach().numpy().astype(model.dtype)


def ancestors(
    values: Iterable[Value], stop: Collection[Value] = (), reads: Callable[[Op], list[Value]] = lambda op: op.inputs
) -> list[Op]:
    """The operations that these values come from, through the inputs that `reads` gives, in the order of running."""
    found: set[Op] = set()
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if value.op is not None and value.op not in found and value not in stop:
            found.add(value.op)
            waiting += reads(value.op)
    return sorted(found, key=attrgetter("index"))


class Replay:
    """The part of a graph between some values, as a function that can be run on other numbers.

    Rankings stay as they were recorded, since Python code that the graph does not hold may have branched on them.
    """

    def __init__(self, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        self.sources, self.targets = sources, targets
        changed = set(sources)
        self.ops = []
        for op in ancestors(targets, stop=changed):
            if not changed.isdisjoint(op.inputs):
                self.ops.append(op)
                changed.update(value for value in op.outputs if value.is_mask or not value.is_choice)
        self.changed = changed

    def __call__(self, *arrays: Array) -> list[Array]:
        known = dict(zip(self.sources, arrays, strict=True))

        def look_up(value: Value) -> Array:
            return known.get(value, value.data)

        with torch.no_grad(), np.errstate(all="ignore"):
            for op in self.ops:
                result = op.run(*substitute(op.args, Value, look_up), **substitute(op.kwargs, Value, look_up))
                results = [np.asarray(result)] if isinstance(result, np.generic) else arrays_in(result)
                for value, array in zip(op.outputs, results, strict=False):
                    if value in self.changed:
                        known.setdefault(value, array)
        return [look_up(target) for target in self.targets]
