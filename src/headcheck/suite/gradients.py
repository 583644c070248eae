"""Gradients of the code's output and of the oracle's."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..binding import Inputs, NotApplicable, Subject, Unit
from ..binding.syntax import methods, words
from ..oracle.stock import Inexpressible
from .compare import assert_same


def has_gradients(subject: Subject) -> bool:
    forward = methods(subject.definition.node).get("forward", subject.definition.node)
    return not subject.signature.numpy and not any("inference_mode" in words(node) for node in forward.decorator_list)


def gradients_of(unit: Unit, output: Tensor, sources: list[Tensor]) -> list[Tensor | None]:
    """Of one uneven sum of the output. A plain sum would hide much: that of a softmax has no gradient at all."""
    if not output.requires_grad or not sources:
        return [None] * len(sources)
    uneven = torch.arange(output.numel(), dtype=torch.float64).mul(1.7).cos().view(output.shape)
    with unit.running(gradients=True):
        found = torch.autograd.grad((output * uneven).sum(), sources, allow_unused=True)
    return [None if gradient is None else gradient.to_dense() for gradient in found]  # an embedding's may be sparse


def assert_matches(unit: Unit, oracle: Callable[[Inputs], Tensor]) -> None:
    """In its outputs and, where the code has them, in its gradients."""
    inputs = unit.input()
    try:
        if has_gradients(unit.subject) and (inputs.x.is_floating_point() or unit.instance.weights):
            assert_same_gradients(unit, inputs, oracle)
        else:
            assert_same(unit(inputs), oracle(inputs), "PyTorch's")
    except Inexpressible:
        raise NotApplicable("PyTorch's layer cannot express this design") from None


def assert_same_gradients(unit: Unit, inputs: Inputs, oracle: Callable[[Inputs], Tensor]) -> None:
    """The outputs agree, and so do their gradients for the inputs and for every weight."""
    inputs = inputs.with_gradients()
    weights = [w.array for w in unit.instance.weights if getattr(w.holder, "padding_idx", None) is None]
    sources = [source for source in (*inputs.streams.values(), *weights) if source.requires_grad]
    outputs = unit(inputs, gradients=True), oracle(inputs)
    assert_same(*outputs, "PyTorch's")

    def joined(output: Tensor) -> Tensor:
        pairs = zip(gradients_of(unit, output, sources), sources, strict=True)
        return torch.cat([(0 * source if found is None else found).cpu().double().flatten() for found, source in pairs])

    assert_same(joined(outputs[0]), joined(outputs[1]), "PyTorch's gradient", slack=10)
