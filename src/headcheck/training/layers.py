"""A learner's own `Linear` and `Embedding`: modules that hold one matrix themselves, and wrap no other layer."""

from __future__ import annotations

import ast
from typing import ClassVar

import torch
from torch import Tensor, nn

from ..harness import PROBE, Case, Crash
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods, nodes, word
from ..loading import Definition
from .calling import normal
from .part import OtherThing, Part, Slip, count, first_that_works, works

OWN = "(my|custom|manual|simple|scratch)?"  # what may stand before the name of PyTorch's layer
_FURTHER_STEPS = ".*(relu|gelu|silu|tanh|sigmoid|softmax|norm|quant.*|dropout)|sign|round|clamp|sin|cos|std|mean|pos.*"
_INITIALISERS = "apply|loadstatedict|.*(normal|uniform|orthogonal)|copy|data"


class MatrixLayer(Part):
    """Its sizes are `rows` and `columns`, whichever way round it stores them."""

    named: ClassVar[str]

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        is_module = definition.is_class and {"__init__", "forward"} <= methods(definition.node).keys()
        if not is_module or not names.matches(f"{OWN}({cls.named})(layer)?", definition.name):
            return []
        return [cls(outline, definition, ["__init__", "forward"])]

    def bind(self) -> None:
        self.settings = self.caller.settings(self.caller.target)
        working = (line for line in self.text.lines if not names.matches(".*(init|reset).*", line.function))
        does_more = self.extras or any(line.says(_FURTHER_STEPS) for line in working)
        if does_more or not (self.takes("rows") and self.takes("columns")):
            raise OtherThing
        self.build(PROBE)
        self.flat = False  # it takes a batch, and no batch of sequences
        self.flat = first_that_works((False, True), self._try)

    def _try(self, flat: bool) -> None:
        self.flat = flat
        self.run(PROBE)

    def sizes(self, case: Case) -> tuple[int, int]:
        """They differ, so that a matrix shows which way round it is."""
        return case.width + 1, case.width + 1 + case.keys

    def build(self, case: Case, square: bool = False) -> nn.Module:
        rows, columns = self.sizes(case)
        columns = rows if square else columns
        layer = self.caller.call(self.caller.target, {"rows": rows, "columns": columns, "bias": True})
        if not isinstance(layer, nn.Module) or any(True for _ in (*layer.children(), *layer.buffers())):
            raise OtherThing
        shapes = sorted((sorted(weight.squeeze().shape) for weight in layer.parameters()), key=len, reverse=True)
        if shapes not in ([[rows, columns]], [[rows, columns], [columns]]):
            raise OtherThing
        return layer.float().eval()

    def matrix(self, layer: nn.Module) -> Tensor:
        """(rows, columns), and a view of the layer's own."""
        weight = next(weight.detach().squeeze() for weight in layer.parameters() if weight.squeeze().ndim == 2)
        return weight if len(weight) <= weight.shape[1] else weight.T

    def bias(self, layer: nn.Module) -> Tensor | None:
        return next((weight.detach().squeeze() for weight in layer.parameters() if weight.squeeze().ndim == 1), None)

    def input(self, case: Case) -> Tensor:
        raise NotImplementedError

    def call(self, layer: nn.Module, x: Tensor) -> Tensor:
        with self.caller.running(), torch.no_grad():
            output = layer(x.clone())
        if not isinstance(output, Tensor):
            raise OtherThing
        return output

    def run(self, case: Case) -> Tensor:
        return self.call(self.build(case), self.input(case))

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        if fault == "init-units-alike":
            filling = [line for line in self.text.lines if line.calls("zeros?|ones|full|fill|constant")]
            return Slip(fault, next((line.spot for line in filling if not line.says("b|bias")), None))
        return Slip(fault, next((line.spot for line in self.text.lines_of("forward")[::-1]), None))


class Linear(MatrixLayer):
    kind, named = "linear", "linear|dense"
    roles = {  # noqa: RUF012
        "rows": "(n|d|dim|num|fan)?(in|input)(s|features?|dim|size|channels|units)?|nx",
        "columns": "(n|d|dim|num|fan)?(out|output)(s|features?|dim|size|channels|units)?|nf",
        "bias": "(use|has|with)?bias",
    }

    def input(self, case: Case) -> Tensor:
        x = normal(case.seed, case.batch, case.length, self.sizes(case)[0]).float()
        return x.flatten(0, 1) if self.flat else x

    @property
    def starts_hidden_layers(self) -> bool:
        """Whether hidden layers start from its own initial weights. One layer alone, or a last one, may start at 0."""
        own = set(nodes(self.definition.node))
        others = [node for node in self.text.outline.everything if node not in own]
        said = (word(node) for node in others if isinstance(node, ast.Attribute))
        uses = sum(isinstance(node, ast.Call) and word(node) == self.definition.name for node in others)
        unset = self.text.says("empty") and not self.text.says("init|zeros?|ones|fill")
        return uses > 1 and not unset and not any(names.matches(f"{_INITIALISERS}|linear", name) for name in said)

    def owns(self, crash: Crash) -> bool:
        """It runs where its two sizes are equal, so the call is right and the matrix is the wrong way round."""
        return works(lambda case: self.call(self.build(case, square=True), self.input(case)), PROBE)

    def in_words(self, case: Case) -> str:
        return "{}, {} features in, {} out".format(count(case.batch * case.length, "vector"), *self.sizes(case))


class Embedding(MatrixLayer):
    kind, named = "embedding", "(token|word)?embedding"
    roles = {  # noqa: RUF012
        "rows": "(n|num)(embeddings|tokens|vocab|words)|vocab(ulary)?(size|len)?",
        "columns": "(embedding|embed|emb|hidden|model)(dim|size)|(d|n|dim)(model|embd|embed|emb)|dim|width",
    }

    def input(self, case: Case) -> Tensor:
        """No token is 0, which is often padding."""
        generator = torch.Generator().manual_seed(case.seed)
        tokens = torch.randint(1, self.sizes(case)[0], (case.batch, case.length), generator=generator)
        return tokens.flatten() if self.flat else tokens

    def in_words(self, case: Case) -> str:
        return "{}, a vocabulary of {}, width {}".format(count(case.batch * case.length, "token"), *self.sizes(case))
