"""Says what shapes met on a line that raised, with their axes named, and what they had to be."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from torch import nn

from ..harness import Case, Crash, Harness
from ..loading import Program
from ..results import Operand, Shapes
from ..tracing.graph import ARRAY_TYPES
from .operands import Failed, failed_operation

PRODUCTS = ("matmul", "bmm", "mm", "dot")
BROADCASTS = ("add", "sub", "mul", "div", "masked_fill", "where", "setitem", "maximum", "logical_and", "logical_or")
JOINS = ("cat", "concat", "concatenate")
Sizes = dict[int, str]  # what an axis of each length runs over


def sizes_of(subject: Harness, case: Case) -> Sizes:
    """A length that two things share names neither."""
    sizes = {"batch": case.batch, "tokens": case.length, "keys": case.keys, "width": case.width}
    if case.heads > 1:
        sizes |= {"heads": case.heads, "head size": case.head_size}
    sizes |= {"context": case.context, "vocabulary": subject.limits.vocabulary}
    for loose in ("context", "keys"):  # these may well be the length itself
        sizes = {name: size for name, size in sizes.items() if name != loose or size != case.length}
    uses = Counter(sizes.values())
    return {size: name for name, size in sizes.items() if uses[size] == 1 and size > 1}


def shapes_of(crash: Crash, program: Program, sizes: Sizes) -> Shapes | None:
    """It runs pieces of the learner's line, so call it inside `guarded`."""
    failed = failed_operation(crash, program)
    if failed is None:
        return None
    arrays = [(code, list(value.shape)) for code, value in failed.operands if isinstance(value, ARRAY_TYPES)]
    operands = [Operand(code, shape, _axes(shape, sizes)) for code, shape in dict(arrays).items() if shape]
    pair = [Operand(code, shape, _axes(shape, sizes)) for code, shape in arrays if shape][:2]
    return Shapes(operands, _needed(failed, pair)) if operands else None


def _axes(shape: Sequence[int], sizes: Sizes) -> list[str]:
    """A last axis as long as the batch or the heads is more often something else, such as half a head."""
    names = [sizes.get(size, "") for size in shape]
    names = ["" if name == "batch" and axis > 1 else name for axis, name in enumerate(names)]
    if names and names[-1] in ("batch", "heads"):
        names[-1] = ""
    if names[-2:] in (["tokens", "tokens"], ["tokens", "keys"]):
        names[-2:] = "queries", "keys"
    return names


def _needed(failed: Failed, operands: list[Operand]) -> str:
    """Empty where no rule of shapes is seen to be broken."""
    first = operands[0]
    if failed.layer is not None and isinstance(failed.fed, ARRAY_TYPES):
        return _by_layer(failed)
    if failed.name == "unpack" and isinstance(found := failed.operands[0][1], tuple | list):
        return f"`{failed.operands[0][0]}` had to give {failed.targets} values, and gives {len(found)}."
    if failed.name in ("view", "reshape"):
        return _by_count(first, [value for _, value in failed.operands if type(value) is int])
    if len(operands) < 2:
        return ""
    second = operands[1]
    if failed.name in PRODUCTS:
        return _by_product(first, second)
    if failed.name in JOINS and len(first.shape) != len(second.shape):
        return "To be joined, they had to have the same number of axes."
    if failed.name in JOINS:
        return "To be joined along one axis, they had to be equal in all the others." * (first.shape != second.shape)
    return _by_broadcast(first, second) if failed.name in BROADCASTS else ""


def _by_layer(failed: Failed) -> str:
    layer, fed = failed.layer, failed.fed
    if isinstance(layer, nn.Embedding) and fed.numel() and fed.max() >= layer.num_embeddings:
        return f"`{layer}` has {layer.num_embeddings} rows, so each index had to be below that. One is {fed.max()}."
    wanted = [layer.in_features] if isinstance(layer, nn.Linear) else list(getattr(layer, "normalized_shape", []))
    if wanted and list(fed.shape[-len(wanted) :]) != wanted:
        shape = _text([*fed.shape[: -len(wanted)], *wanted])
        return f"The input of its {type(layer).__name__} had to be {shape}, and is {_text(fed.shape)}."
    return ""


def _by_count(source: Operand, asked: list[int]) -> str:
    held, wanted = math.prod(source.shape), abs(math.prod(asked))
    if not asked or not wanted or (held % wanted == 0 if -1 in asked else held == wanted):
        return ""
    amount = f"a multiple of {wanted}" if -1 in asked else wanted
    return f"For the shape {_text(asked)} it had to hold {amount} numbers, and it holds {held}."


def _by_product(left: Operand, right: Operand) -> str:
    axis = -min(len(right.shape), 2)
    if left.shape[-1] == right.shape[axis]:
        return _by_broadcast(left, right, skip=2)
    which = "last but one" if axis == -2 else "only axis"
    return (
        f"A product pairs the last axis on its left ({left.axis(-1)}) with the {which} on its right "
        f"({right.axis(axis)}). They had to be equal."
    )


def _by_broadcast(left: Operand, right: Operand, skip: int = 0) -> str:
    fitting = list(right.shape)
    for axis in range(-1 - skip, -1 - min(len(left.shape), len(right.shape)), -1):
        if 1 not in (left.shape[axis], right.shape[axis]):
            fitting[axis] = left.shape[axis]
    clash = next((axis for axis in range(-1, -1 - len(fitting), -1) if fitting[axis] != right.shape[axis]), None)
    if clash is None:
        return ""
    return (
        f"Axes are paired from the last, and each pair had to be equal or hold a 1. Here {left.axis(clash)} meets "
        f"{right.axis(clash)}. A shape such as {_text(fitting)} would fit the first."
    )


def _text(shape: Sequence[int]) -> str:
    return f"({', '.join(map(str, shape))})"
