"""The steps that `torch.optim` takes, and the ways in which a hand-written Adam departs from them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..tracing import Spot
from .part import close
from .text import Line, Text

_LOST, _CORRECTION = "optimizer-state-lost", "adam-bias-correction-wrong"
FAULTS = {
    "both moments": _LOST, "first moment": _LOST, "second moment": _LOST, "step count": _LOST,
    "correction": _CORRECTION, "no correction": _CORRECTION, "counted for each tensor": _CORRECTION,
}  # fmt: skip
_BETA1, _BETA2, _STEP = (
    "b(eta)?1|beta|momentum|mu",
    "b(eta)?2|rho",
    "t|(time|n|num)?steps?(count|num)?|it(er.*)?|count|n",
)


@dataclass(frozen=True)
class Settings:
    rate: float
    beta1: float
    beta2: float
    decay: float = 0.0


@dataclass(frozen=True)
class Course:
    """Weights to start from, and the gradients of each step."""

    weights: list[Tensor]
    gradients: list[list[Tensor]]
    settings: Settings

    def but(self, **settings: Any) -> Course:
        return replace(self, settings=replace(self.settings, **settings))

    def follow(self, step: Callable[[Sequence[Tensor]], Sequence[Tensor]]) -> Tensor:
        """The change of every weight at every step, in units of the rate: (steps, weights)."""
        path = [joined(self.weights), *(joined(step(gradients)) for gradients in self.gradients)]
        return torch.stack(path).diff(dim=0) / self.settings.rate


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).double()


def valid_steps(family: str, course: Course) -> Iterator[Tensor]:
    """PyTorch's default first. Where epsilon stands makes no difference on gradients as large as a course's."""
    beta1, beta2 = course.settings.beta1, course.settings.beta2
    if family.startswith("Adam"):
        yield _torchs(torch.optim.Adam, course, betas=(beta1, beta2))
    elif family == "SGD":
        plain = _torchs(torch.optim.SGD, course, momentum=beta1)
        yield from (plain, plain * (1 - beta1))  # a sum of gradients, or their running mean
        if beta1:
            yield _torchs(torch.optim.SGD, course, momentum=beta1, nesterov=True)
            yield _torchs(torch.optim.SGD, course, momentum=beta1, dampening=beta1)
    elif family == "RMSprop":
        yield _torchs(torch.optim.RMSprop, course, alpha=beta2, momentum=beta1)
    else:
        yield _torchs(torch.optim.Adagrad, course)


def _torchs(kind: Any, course: Course, **settings: Any) -> Tensor:
    weights = [weight.double() for weight in course.weights]
    optimizer = kind(weights, lr=course.settings.rate, **settings)

    def step(gradients: Sequence[Tensor]) -> list[Tensor]:
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.double()
        optimizer.step()
        return weights

    return course.follow(step)


def adam_slip(course: Course, yours: Tensor) -> str:
    """A key of `FAULTS`, or nothing. Each step must be a multiple of Adam's direction with that slip."""
    settings = course.settings
    t = torch.arange(1, len(yours) + 1, dtype=torch.float64).view(-1, 1)
    right = (1 - settings.beta2**t).sqrt() / (1 - settings.beta1**t)
    if not yours[0].isfinite().any():  # at a step count of 0
        return "correction"
    for lost in ("both moments", "first moment", "second moment"):
        if _factors(course, yours, lost) is not None:
            return lost
    if _factors(course, yours, "corrected in place") is not None:
        return "correction"
    factors = _factors(course, yours, "")
    if factors is None or close(factors / right, (factors / right)[:1, :1].expand_as(factors)):
        return ""
    if close(factors, right[:1].expand_as(factors)):
        return "step count"
    if close(factors, torch.ones_like(factors)):
        return "no correction"
    return "counted for each tensor" if factors.shape[1] > 1 and close(factors[0], right[:2, 0]) else "correction"


def is_plain_slip(course: Course, yours: Tensor) -> bool:
    """Whether it is one that no other ingredient, such as a built-in warm-up, could explain."""
    return adam_slip(course, yours) not in ("", "correction")


def _factors(course: Course, yours: Tensor, slip: str) -> Tensor | None:
    """By step and tensor, the multiple of `m / sqrt(v)` that the step is. None if it is no multiple."""
    beta1, beta2 = course.settings.beta1, course.settings.beta2
    m = v = torch.zeros_like(yours[0])
    sizes, found = [weight.numel() for weight in course.weights], []
    for t, (gradients, step) in enumerate(zip(course.gradients, yours, strict=True), 1):
        m = beta1 * m * (slip not in ("both moments", "first moment")) + (1 - beta1) * joined(gradients)
        v = beta2 * v * (slip not in ("both moments", "second moment")) + (1 - beta2) * joined(gradients) ** 2
        if slip == "corrected in place":
            m, v = m / (1 - beta1**t), v / (1 - beta2**t)
        for direction, taken in zip((-m / v.sqrt()).split(sizes), step.split(sizes), strict=True):
            found.append(taken @ direction / (direction @ direction))
            if not taken.any() or not close(taken / found[-1], direction):
                return None
    return torch.stack(found).view(len(yours), -1)


def line_of(slip: str, text: Text) -> Spot | None:
    def counts(line: Line) -> bool:
        return line.says(_STEP) and line.adds_one and not corrects(line)

    def averages(line: Line) -> bool:
        betas = {"first moment": _BETA1, "second moment": _BETA2}.get(slip, f"{_BETA1}|{_BETA2}")
        return line.computes and line.says(f"{betas}|betas") and not corrects(line)

    update = text.where(
        lambda line: line.computes and line.says("addcdiv"),
        lambda line: line.computes and line.says("lr|learningrate|alpha|stepsize"),
        last=True,
    )
    if slip == "no correction":
        return (
            text.where(lambda line: line.function != "__init__" and line.sets("(m|v)hat|stepsize|(lr|alpha)t"))
            or update
        )
    if slip == "correction":
        return text.where(corrects, lambda line: averages(line) and line.has(ast.Div)) or update
    if slip in ("step count", "counted for each tensor"):
        return text.where(counts, lambda line: line.sets(_STEP) and line.function != "__init__", last=True) or update
    if slip in FAULTS:
        moment = text.where(averages, last=True)
        stores = text.where(lambda line: moment and line.spot > moment and _only_stores(line))
        return text.where(_resets_state) or stores or moment or update
    return update


def corrects(line: Line) -> bool:
    raises = line.has(ast.Pow) or line.says("pow(er)?")
    return line.computes and line.says(f"{_BETA1}|{_BETA2}|betas") and line.says(_STEP) and raises


def _only_stores(line: Line) -> bool:
    stored = (node for target in line.targets for node in getattr(target, "elts", [target]))
    return any(isinstance(node, ast.Subscript) for node in stored) and (line.adds_one or not line.computes)


def _resets_state(line: Line) -> bool:
    """It makes zeros at every step."""
    return line.says("zeros(like)?") and not (
        line.conditional or "init" in line.function or line.says("get|setdefault")
    )
