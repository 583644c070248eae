"""A learner's own activation functions and dropout, as functions or as modules with no weights."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..forms.activations import ACTIVATIONS
from ..harness import PROBE, Case
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods, nodes
from ..loading import Definition
from .calling import Values, to_array, to_tensor
from .layers import OWN
from .part import OtherThing, Part, Slip, count, first_that_works

# The valid forms of each name.
FORMS = {
    "gelu": ("gelu", "gelu-tanh", "gelu-sigmoid"),
    "swish": ("silu",),
    **{name: (name,) for name in ("relu", "silu", "mish", "sigmoid", "tanh")},
}
_FLAVOUR = "(?:new|exact|approx|approximate|fast|quick)?"
_ACTIVATION = f"{OWN}{_FLAVOUR}(?P<name>{'|'.join(FORMS)}){_FLAVOUR}(activation|fn|function|layer)?"
_INPUT = "x|z|h|inputs?|inp|(input|in)?(tensor|features)|hiddenstates?"


class Elementwise(Part):
    @classmethod
    def of_name(cls, pattern: str, outline: Outline, definition: Definition) -> list[Part]:
        if not names.matches(pattern, definition.name):
            return []
        if not definition.is_class:
            return [cls(outline, definition)]
        return [cls(outline, definition, ["__init__", "forward"])] if "forward" in methods(definition.node) else []

    def bind(self) -> None:
        target = self.caller.target
        self.settings = self.caller.settings(target, *[target.forward] if self.definition.is_class else [])
        if not self.takes("x") or self.extras:
            raise OtherThing
        self.numpy = self.caller.numpy
        first_that_works((self.numpy, not self.numpy), self._try)

    def _try(self, numpy: bool) -> None:
        self.numpy = numpy
        self.run(PROBE)

    def apply(self, x: Tensor, values: Values, training: bool = False) -> Tensor:
        function: Any = self.caller.target
        values = {**values, "training": training, "x": to_array(x.float(), self.numpy)}
        if self.definition.is_class:
            module = self.caller.call(function, values)
            if not isinstance(module, nn.Module) or module.state_dict():
                raise OtherThing
            function = module.train(training).forward
        output = self.caller.call(function, values)
        if not isinstance(output, Tensor | np.ndarray) or output.shape != x.shape:
            raise OtherThing
        return to_tensor(output)


class Activation(Elementwise):
    kind = "activation"
    roles = {"x": _INPUT}  # noqa: RUF012

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        return cls.of_name(_ACTIVATION, outline, definition)

    @property
    def forms(self) -> list[Callable[[Tensor], Tensor]]:
        named = re.fullmatch(_ACTIVATION, names.plain(self.definition.name))
        assert named is not None
        return [ACTIVATIONS[form] for form in FORMS[named["name"]]]

    def input(self, case: Case) -> Tensor:
        """Evenly spaced over the stretch in which every activation bends."""
        return torch.linspace(-3, 3, 2 * case.length + 2, dtype=torch.float64)[None]

    def run(self, case: Case) -> Tensor:
        return self.apply(self.input(case), {})

    def in_words(self, case: Case) -> str:
        return f"{count(self.input(case).numel(), 'number')} from -3 to 3"

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        return Slip(fault, self.text.where(lambda line: line.computes))


class Dropout(Elementwise):
    kind = "dropout"
    roles = {  # noqa: RUF012
        "x": _INPUT,
        "rate": "p|prob|probability|rate|ratio|(dropout|drop|keep)(p|prob|probability|rate|ratio)?|pdrop",
        "training": "(is)?train(ing)?",
    }
    RATE = 0.25

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        return cls.of_name(f"{OWN}dropout(layer|fn)?", outline, definition)

    def bind(self) -> None:
        super().bind()
        self.most_cases = 1
        if not self.takes("rate"):
            raise OtherThing

    def run(self, case: Case, training: bool = True) -> Tensor:
        """What it makes of ones. There are enough for a mean even if whole rows or columns are dropped."""
        ones = torch.ones(200, 200)
        return torch.stack([self.apply(ones, {"rate": self.RATE}, training) for _ in range(12 if training else 1)])

    @property
    def knows_its_mode(self) -> bool:
        """False where its caller decides when to use it, or it has a switch of its own."""
        if self.takes("training") or not self.definition.is_class:
            return self.takes("training")
        own = set(nodes(self.definition.node))
        asking = [n for n in self.text.outline.everything if isinstance(n, ast.Attribute) and n.attr == "training"]
        return not own.isdisjoint(asking) or not (asking or self.text.has(ast.If, ast.IfExp))

    def in_words(self, case: Case) -> str:
        return f"a tensor of ones, at a rate of {self.RATE}"

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        drawing = self.text.where(lambda line: line.calls("(rand|bernoulli|uniform|binomial|dropout).*"))
        scaling = self.text.where(lambda line: line.computes, last=True)
        return Slip(fault, drawing if fault == "dropout-in-eval" else scaling)
