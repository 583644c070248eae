"""Gradient clipping by the norm of all gradients together."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from ..harness import PROBE, Case, Unbound
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import word
from ..loading import Definition
from .calling import normal, to_array, to_tensor
from .part import OtherThing, Part, Slip, count, first_that_works

_NAMES = (
    "(?!.*(value|per|each|adaptive|agc|unit|auto|layer|loss|ratio|hook))(.*clip.*(grad|norm).*|.*grad.*clip.*|clip)"
)
_NORMS = ".*norm|sqrt|rsqrt|hypot|clipgradnorm"
_SCALING = ".*(coef|coeff|coefficient|scale|factor|ratio).*"


class Clip(Part):
    kind = "clip"
    roles = {  # noqa: RUF012
        "parameters": "(model|named)?(params?|parameters?|weights)(list|iter)?|ps",
        "gradients": "(grads?|gradients?)(list|dict)?|gs?",
        "model": "model|net|module|network",
        "optimizer": "opt|optim|optimi[sz]er",
        "limit": "(max|maximum|clip)(l2|grad|gradient|global|total|gradl2)?(norm|l2|val|value|threshold)?"
        "|(grad|gradient)?(clip|clipping)(val|value|norm|threshold)?|threshold|thresh|theta|limit|m|c",
        "eps": "eps|epsilon",
        "order": "normtype|ord|p",
    }

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        if definition.is_class or not names.matches(_NAMES, definition.name):
            return []
        part = cls(outline, definition)
        return [part] if part.text.says(_NORMS) or part.text.has(ast.Pow) or not part.text.says("cl(amp|ip)") else []

    def bind(self) -> None:
        self.settings = self.caller.settings(self.caller.target)
        if not self.takes("limit") or self.own("order") not in (None, 2):
            raise OtherThing
        self.numpy, self.container = first_that_works(
            product((self.caller.numpy, not self.caller.numpy), (list, dict)), self._try
        )
        self.summary = "by the norm of all gradients"

    def _try(self, way: tuple[bool, Any]) -> None:
        self.numpy, self.container = way
        self.run(PROBE)

    def gradients(self, case: Case) -> list[Tensor]:
        """Two or more, of different shapes and sizes."""
        shapes = [(case.length, case.keys), (case.keys,), *[(2, case.length)] * (case.batch - 1)]
        drawn = [normal(case.seed + n, *shape) for n, shape in enumerate(shapes)]
        return [((gradient + gradient.sign()) * (n + 1) * case.magnitude).float() for n, gradient in enumerate(drawn)]

    def run(self, case: Case) -> list[Tensor]:
        return self.clip(self.gradients(case), 1.0)

    def clip(self, gradients: list[Tensor], limit: float, lazily: bool = False) -> list[Tensor]:
        """The gradients after clipping. `lazily` hands the parameters over as `model.parameters()` does."""
        model = nn.ParameterList(torch.ones_like(gradient) for gradient in gradients)
        for parameter, gradient in zip(model, gradients, strict=True):
            parameter.grad = gradient.clone()
        held = self._contain([to_array(gradient, self.numpy) for gradient in gradients])
        parameters = model.parameters() if lazily else self._contain(list(model))
        values = {"parameters": parameters, "gradients": held, "model": model, "limit": limit}
        result = self.caller.call(self.caller.target, values | {"optimizer": _Groups(list(model))})
        if not self.takes("gradients"):
            after = [parameter.grad for parameter in model]
        else:
            returned = (_items(each) for each in (result, *(result if isinstance(result, tuple) else ()), held))
            after = next((each for each in returned if _shapes(each) == _shapes(gradients)), [])
        if _shapes(_items(after)) != _shapes(gradients):
            raise Unbound("headcheck cannot tell where the clipped gradients go")
        return [to_tensor(gradient) for gradient in _items(after)]

    def _contain(self, arrays: list[Any]) -> Any:
        return arrays if self.container is list else {f"w{n}": array for n, array in enumerate(arrays)}

    @property
    def is_given_a_generator(self) -> bool:
        """Whether the program itself calls it with `model.parameters()`."""
        calls = (n for n in self.text.outline.everything if isinstance(n, ast.Call) and word(n) == self.definition.name)
        given = (argument for call in calls for argument in (*call.args, *(named.value for named in call.keywords)))
        return self.takes("parameters") and any(isinstance(n, ast.Call) and word(n) == "parameters" for n in given)

    def in_words(self, case: Case) -> str:
        return count(len(self.gradients(case)), "gradient")

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        where, limit = self.text.where, self.roles["limit"]
        scaling = where(
            lambda line: line.says(limit) and line.has(ast.Div), lambda line: line.says(_SCALING) and line.computes
        )
        if fault == "clip-iterator-exhausted":
            return Slip(fault, where(lambda line: line.says(self.roles["parameters"]), last=True))
        if fault is not None:
            return Slip(fault, scaling)
        alone = all(self._clips_each_alone(each) for each in (case, PROBE))
        norm = where(
            lambda line: line.computes and (line.calls(f"{_NORMS}|pow|square") or line.has(ast.Pow)), last=alone
        )
        return Slip("clip-per-tensor" if alone else None, norm or scaling)

    def _clips_each_alone(self, case: Case) -> bool:
        gradients = self.gradients(case)
        limit = 0.5 * min(float(gradient.norm()) for gradient in gradients)
        return all(abs(float(after.norm()) / limit - 1) < 1e-2 for after in self.clip(gradients, limit))


class _Groups:
    """As much of an optimiser as clipping needs."""

    def __init__(self, parameters: list[Any]) -> None:
        self.param_groups = [{"params": parameters}]


def _items(container: Any) -> Any:
    return list(container.values()) if isinstance(container, Mapping) else container


def _shapes(arrays: Any) -> list[Any] | None:
    return [tuple(getattr(each, "shape", [None])) for each in arrays] if isinstance(arrays, list | tuple) else None
