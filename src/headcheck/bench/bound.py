"""Builds a bound subject, the learner's or the reference's, at a benchmark's size, dtype and device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from headcheck.bench.composed import repeats_in
from headcheck.bench.devices import Cpu
from headcheck.bench.shapes import Shape
from headcheck.bench.work import Job, Skipped, Work, exact
from headcheck.forms import split_heads
from headcheck.harness import Case, Harness, Inputs, Unit
from headcheck.harness.building.sizing import MOST_NUMBERS, WEIGHT
from headcheck.harness.calling.arguments import arguments
from headcheck.harness.calling.signature import LAYOUTS
from headcheck.harness.case import CONTEXTS
from headcheck.harness.errors import RUN_FAILURES
from headcheck.harness.weights import walk
from headcheck.oracle import twin_of

TILE = 128  # for code that takes a tile size: its own default is often one for toy inputs


def fitted(subject: Harness, shape: Shape) -> Shape:
    """The nearest shape that the code can do. Its rivals are given that one too."""
    case = subject.fit(_case(subject, shape, 2))
    shape = shape.but(causal=case.causal, kv_heads=_kv_heads(subject, case.heads, shape.kv_heads))
    if not subject.weightless or subject.signature.has_heads:
        return shape.but(heads=case.heads, head_size=case.head_size)
    is_fixed = subject.limits.heads or subject.limits.head_size
    head_size = subject.build(case).instance.widths["x"] if is_fixed else case.head_size
    return shape.but(heads=shape.heads if subject.is_batched else 1, head_size=head_size)


def _kv_heads(subject: Harness, heads: int, wanted: int | None) -> int | None:
    """A third of the heads, unless another number is wanted. None if the code cannot be told."""
    if subject.weightless or not subject.varies("kv_heads"):
        return None
    if "takes kv_heads" not in subject.memo.facts:
        subject.memo.facts["takes kv_heads"] = _takes_kv_heads(subject)
    most = max(heads // 3, 1) if wanted is None else wanted
    return max(n for n in range(1, most + 1) if heads % n == 0) if subject.memo.facts["takes kv_heads"] else None


def _takes_kv_heads(subject: Harness) -> bool:
    """A setting such as `num_kv_groups` may be the size of each group, and not their number."""
    heads = subject.fit(subject.probe).heads
    try:
        unit = model_of(subject, Shape(subject.probe.length, heads, subject.probe.head_size, kv_heads=1))
        return all(repeats_in(layer) == heads for layer in twin_of(unit).network.attentions)
    except RUN_FAILURES:
        return False


def model_of(subject: Harness, shape: Shape) -> Unit:
    """The module with the weights that its race will use, in a form that the oracle can read."""
    unit = _twin(subject, shape, subject.recipe.dtype, "cpu").build(_case(subject, shape, 2))
    with torch.no_grad():
        for weight in unit.instance.weights:
            weight.tensor.copy_(exact(weight.tensor))
    return unit


def built(subject: Harness, work: Work, device: Cpu) -> Unit:
    """As a user would make it: in float32, with a context of just this length."""
    shape = work.shape
    _refuse_impossible(subject, shape, device)
    unit = _twin(subject, shape, torch.float32, device.name).build(_case(subject, shape, shape.length))
    if work.model is not None:
        with torch.no_grad():
            for weight, source in zip(unit.instance.weights, work.model.instance.weights, strict=True):
                weight.tensor.copy_(source.tensor.float())
    elif unit.instance.widths["x"] != unit.heads * shape.head_size:
        raise Skipped("it cannot be built with this head size")
    return unit


def job(subject: Harness, work: Work, device: Cpu) -> Job:
    unit, shape = built(subject, work, device), work.shape
    folded = _heads_as_batch(subject)
    to_theirs = LAYOUTS[subject.signature.layout][0]

    def fold(x: Tensor) -> Tensor:
        return split_heads(x, shape.heads)[0] if folded else x

    inputs = _inputs(unit, [fold(x) for x in work.inputs])
    given, streams = arguments(unit, inputs)
    unit.subject.recipe.set_up_caches(unit.instance.build, len(inputs.x))
    if subject.signature.numpy:
        plain = plain_numpy(unit.instance.owner, given)
        streams = {name: plain[id(stream)] for name, stream in streams.items()}
    weights = [weight.array for weight in unit.instance.weights if isinstance(weight.array, Tensor)]
    masks = [given[form.argument] for form in inputs.masks if form.argument]
    _cast(unit.instance.owner, [*streams.values(), *masks, *weights], getattr(torch, shape.dtype))
    return Job(
        unit.instance.function, given, list(streams.values()), weights, lambda x: to_theirs(fold(x), unit.heads),
        result=subject.signature.result, tolerance=subject.tolerance, owns=subject.recipe.outline.program.owns,
    )  # fmt: skip


def _heads_as_batch(subject: Harness) -> bool:
    """Attention that knows nothing of heads is given them as a batch, which is the same work."""
    return subject.weightless and not subject.signature.has_heads


def _case(subject: Harness, shape: Shape, length: int) -> Case:
    heads = 1 if _heads_as_batch(subject) else shape.heads
    return Case(length=length, keys=length, heads=heads, head_size=shape.head_size, causal=shape.causal)


def _twin(subject: Harness, shape: Shape, dtype: torch.dtype, device: str) -> Harness:
    """The same subject with builds of its own, which are large, and are freed with it."""
    most = WEIGHT * MOST_NUMBERS + 8 * shape.length**2  # with room for stored masks: the referee sees to the memory
    # The checks give a window of a few tokens. Here it hides nothing, so that the work is that of the fused kernels.
    values = {"window": 2 * max(shape.length, CONTEXTS[-1])} | ({"kv_heads": shape.kv_heads} if shape.kv_heads else {})
    recipe = replace(subject.recipe, dtype=dtype, device=device, most=most, _builds={})
    recipe.values = subject.recipe.values | values
    heads = {"heads": shape.heads} if shape.kv_heads else {}  # the oracle reads the probe, whose heads must split too
    root = subject.root and subject.root.but(recipe=recipe, probe=subject.root.probe.but(**heads))
    return subject.but(recipe=recipe, root=root, probe=subject.probe.but(**heads))


def _refuse_impossible(subject: Harness, shape: Shape, device: Cpu) -> None:
    longest = subject.limits.longest
    if longest and shape.length > longest:
        raise Skipped(f"its context is fixed at {longest} tokens; take that as an argument to time longer inputs")
    if subject.signature.numpy and (shape.backward or shape.dtype != "float32" or device.name != "cpu"):
        raise Skipped("NumPy has no bfloat16, no backward pass and no GPU")


def _inputs(unit: Unit, streams: list[Tensor]) -> Inputs:
    """With the masks that the code needs, hiding the future or nothing."""
    usual, length = unit.at(length=2).input(), streams[0].shape[1]
    masks = {}
    for form in usual.masks:
        visible = torch.ones(1, 1 if form.is_padding else length, length, dtype=torch.bool)
        masks[form] = visible.tril() if usual.causal and not form.is_padding else visible
    options = usual.options | ({"tile": TILE} if "tile" in usual.options else {})
    return usual.but(**dict(zip(("x", "memory", "values"), streams, strict=False)), masks=masks, options=options)


def _cast(owner: Any, arrays: list[Any], dtype: torch.dtype) -> None:
    if isinstance(owner, nn.Module) and dtype != torch.float32:
        owner.to(dtype)
    for array in arrays:
        if isinstance(array, Tensor) and array.is_floating_point():
            array.data = array.data.to(dtype)


def plain_numpy(owner: Any, given: dict[str, Any]) -> dict[int, Any]:
    """Swap each array for a float32 one that the tracer does not watch. Gives the new ones by the ids of the old."""
    plain: dict[int, Any] = {}
    for holder, key, array in list(_numpy_arrays([owner, given])):
        dtype = np.float32 if array.dtype.kind == "f" else array.dtype
        holder[key] = plain.setdefault(id(array), np.array(array, dtype=dtype))
    return plain


def _numpy_arrays(root: Any) -> Iterator[tuple[Any, Any, Any]]:
    holders = {id(holder): holder for _, member, holder in walk(root) if isinstance(member, np.ndarray)}
    for holder in holders.values():
        if not isinstance(holder, tuple):
            slots = holder if isinstance(holder, (list, dict)) else vars(holder)
            items = enumerate(slots) if isinstance(slots, list) else slots.items()
            yield from ((slots, key, array) for key, array in items if isinstance(array, np.ndarray))
