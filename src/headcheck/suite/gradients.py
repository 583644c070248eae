"""The code's gradients: whether they reach each weight, and whether they are the slopes of its output."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..forms.verdict import show
from ..harness import Harness, Inputs, NotApplicable, Unit
from ..harness.text.syntax import methods, words
from ..stages.owners import noise
from .compare import Mismatch, assert_same
from .projections import same_weights

LARGEST = 100_000  # a weight with more numbers is left out of the slope, to spare memory
ROUNDINGS = {"round", "sign", "floor", "ceil", "trunc"}  # their true slope is 0, so code supplies another on purpose


def has_gradients(subject: Harness) -> bool:
    forward = methods(subject.definition.node).get("forward", subject.definition.node)
    return not subject.signature.numpy and not any("inference_mode" in words(node) for node in forward.decorator_list)


def _total(output: Tensor) -> Tensor:
    """One uneven sum. A plain sum would hide much: that of a softmax has no gradient at all."""
    return (output * torch.arange(output.numel(), dtype=torch.float64).mul(1.7).cos().view(output.shape)).sum()


def gradients_of(unit: Unit, output: Tensor, sources: list[Tensor]) -> list[Tensor | None]:
    if not output.requires_grad or not sources:
        return [None] * len(sources)
    with unit.running(gradients=True):
        found = torch.autograd.grad(_total(output), sources, allow_unused=True)
    return [None if gradient is None else gradient.to_dense() for gradient in found]  # an embedding's may be sparse


def reached_by_gradients(output: Tensor) -> set[int]:
    """The ids of the tensors at which a backward pass would end."""
    steps = [output.grad_fn] if output.grad_fn else []
    seen = set(steps)
    for step in steps:
        earlier = {found for found, _ in step.next_functions if found is not None} - seen
        steps += earlier
        seen |= earlier
    return {id(step.variable) for step in steps if hasattr(step, "variable")}


def _learned(unit: Unit) -> list[Tensor]:
    weights = [w.array for w in unit.instance.weights if getattr(w.holder, "padding_idx", None) is None]
    return [weight for weight in weights if weight.requires_grad and weight.numel() <= LARGEST]


def assert_gradients_are_slopes(unit: Unit) -> None:
    """Nudge the input and the weights, and see whether the output moves as their gradients say.

    The slope is measured with two steps. Where those disagree, the nudge has crossed a kink, and says nothing.
    """
    if not has_gradients(unit.subject) or unit.subject.tolerance > 1e-3:
        raise NotApplicable("it has no gradients, or too little precision to measure a slope")
    inputs, weights = unit.input().with_gradients(), _learned(unit)
    streams = [stream for stream in inputs.streams.values() if stream.requires_grad]
    gradients = gradients_of(unit, unit(inputs, gradients=True), [*streams, *weights])
    nudges = [
        noise(tuple(x.shape)).roll(at) * (float(x.detach().abs().mean()) or 0.1)
        for at, x in enumerate([*streams, *weights])
    ]
    terms = [(found.cpu() * nudge).sum() for found, nudge in zip(gradients, nudges, strict=True) if found is not None]
    claimed, size = float(sum(terms)), float(sum(term.abs() for term in terms))

    def moved(step: float) -> float:
        shifted = {id(stream): stream.detach() + step * nudge for stream, nudge in zip(streams, nudges, strict=False)}
        with unit.changed_weights(weights):
            for weight, nudge in zip(weights, nudges[len(streams) :], strict=True):
                weight.detach().add_(nudge.to(weight), alpha=step)
            return float(_total(unit.afresh(inputs.each(lambda stream: shifted.get(id(stream), stream)))))

    step, slack = (1e-6, 1e-4) if unit.subject.tolerance < 1e-4 else (1e-3, 1e-2)
    slope = (moved(step) - moved(-step)) / (2 * step)
    if abs(slope - claimed) <= slack * max(size, abs(slope), 1.0):
        return
    others = [(moved(times * step) - moved(-times * step)) / (2 * times * step) for times in (0.3, 3.0)]
    # A row that a mask empties, or a norm over one number, may give a gradient of NaN in sound code.
    is_usual = unit.case == unit.subject.fit(unit.subject.probe) and not unit.case.masked
    gap = abs(slope - claimed) if math.isfinite(claimed) else abs(slope) * is_usual
    steady = all(abs(other - slope) < 0.05 * gap for other in others)
    rounds = any(op.name in ROUNDINGS for op in unit.anatomy.ops)
    if steady and not rounds and not _loops(unit):
        raise Mismatch(f"Your gradient gives a slope of {show(claimed)}, and the output's is {show(slope)}.")
    raise NotApplicable("its output has no steady slope to hold the gradient to")


def _loops(unit: Unit) -> bool:
    """A model that runs its layers again and again may follow the gradient through the last rounds alone."""
    layers = unit.anatomy.attentions
    return any(same_weights(layers[0], later) for later in layers[1:])


def assert_matches(unit: Unit, twin: Callable[[Inputs], Tensor]) -> None:
    """In its outputs and, where the code has them, in its gradients for the inputs and for every weight."""
    if not has_gradients(unit.subject):
        return assert_same(unit(unit.input()), twin(unit.input()), "PyTorch's")
    inputs = unit.input().with_gradients()
    sources = [*(stream for stream in inputs.streams.values() if stream.requires_grad), *_learned(unit)]
    outputs = unit(inputs, gradients=True), twin(inputs)
    assert_same(*outputs, "PyTorch's")

    def joined(output: Tensor) -> Tensor:
        pairs = zip(gradients_of(unit, output, sources), sources, strict=True)
        return torch.cat([(0 * source if found is None else found).cpu().double().flatten() for found, source in pairs])

    if sources:
        assert_same(joined(outputs[0]), joined(outputs[1]), "PyTorch's gradient", slack=10)
