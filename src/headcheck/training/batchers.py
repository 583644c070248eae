"""What cuts a stream of tokens into inputs and targets: a function, a generator or a dataset."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import torch
from torch import Tensor

from ..harness import PROBE, Case, Crash, Unbound
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods, nodes, word
from ..loading import Definition
from .calling import normal, to_array, to_tensor
from .part import OtherThing, Part, Slip, count, first_that_works

_NAMES = "(?!.*(norm|loss|size|code|collate|pad|mask|mul|ify))"
_NAMES += "((get|make|sample|next|load|create|build|random|draw|iter|generate|fetch|data|mini|lm).*)?batch.*|dataload.*"
_FEW, _MANY = 3, 60  # batches


@dataclass(frozen=True)
class Windows:
    """One batch, with each token replaced by its position in the data. Both are (batch, context)."""

    inputs: Tensor
    targets: Tensor


class Batcher(Part):
    kind = "batcher"
    roles = {  # noqa: RUF012
        "data": "(train(ing)?|val(id)?|test|encoded|all|token)?(data|dataset|tokens|ids|array|arr|stream)"
        "|x|corpus|encoded",
        "batch": "batch(size)?|bs|bsz|b",
        "context": "(max)?(blocksize|(context|ctx|seq|sequence|window)(len|length|size|window)?|length|len)"
        "|t|bptt|nctx",
        "split": "split|mode",
        "stride": "stride",
        "seed": "seed",
        "shuffle": "shuffle",
    }

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        if not definition.is_class:
            return [cls(outline, definition)] if names.matches(_NAMES, definition.name) else []
        own = methods(definition.node)
        entries = ["__getitem__", "__len__"] if {"__getitem__", "__len__"} <= own.keys() else []
        entries = entries or [name for name in own if names.matches("(get|next|sample)batch", name)][:1]
        taken = {
            names.role_in(cls.roles, a.arg)
            for name in ("__init__", *entries)
            if name in own
            for a in own[name].args.args
        }
        part = cls(outline, definition, ["__init__", *entries])
        part._entry = entries[0] if entries else ""
        return [part] if entries and {"data", "context"} <= taken else []

    _entry = ""

    def bind(self) -> None:
        target = self.caller.target
        self.settings = self.caller.settings(target, *([getattr(target, self._entry)] if self._entry else []))
        first = [p.name for p in self.caller.parameters(target)[:1] if p.name in self.settings]
        if first and not self.takes("data") and not self.caller.role(first[0]):
            self.caller.roles["data"] += f"|{names.plain(first[0])}"
        if not (self.takes("data") and self.takes("context")):
            raise Unbound("it does not take a stream of tokens and a context length")
        arrays = ("numpy", "torch", "list") if "np" in self.text.words else ("torch", "numpy", "list")
        first_that_works(product(arrays, (0, 1)), self._try)
        self.summary = "windows of a stream of tokens"

    def _try(self, way: tuple[str, int]) -> None:
        """Its inputs are runs of the data, and so are its targets. Otherwise it serves another task."""
        self._array, seed = way
        self.caller.reseed(seed)
        for windows in self.run(PROBE):
            if any((each.diff() != 1).any() for each in (windows.inputs, windows.targets)):
                raise OtherThing

    @property
    def is_shifted_elsewhere(self) -> bool:
        """Whether the loss or the model may shift the targets, as those of `transformers` do."""
        outline, own = self.text.outline, set(self.text.nodes)
        cuts = [node for node in outline.everything if isinstance(node, ast.Subscript) and node not in own]
        later = [cut for cut in cuts if ast.unparse(cut).endswith(", 1:]")]
        labels = any(isinstance(node, ast.keyword) and node.arg == "labels" for node in outline.everything)
        shifted = any(names.matches(".*(target|label|tgt|ids|idx|tokens|batch).*|[xy]b?", word(c.value)) for c in later)
        return shifted or labels or "transformers" in outline.packages(self.definition)

    def context(self, case: Case) -> int:
        return 2 + case.length % 5

    def run(self, case: Case) -> list[Windows]:
        return list(islice(self.batches(case, 5000), _FEW))

    def near_the_end(self, case: Case) -> Iterator[Windows | Crash]:
        """Many batches from data so short that the last window comes up."""
        size = case.batch * self.context(case) + self.context(case) + 3 + case.keys
        for _ in range(_MANY):
            drawn = 0
            try:
                for windows in self.batches(case, size):
                    drawn += 1
                    yield windows
            except Crash as crash:
                yield crash
            if drawn > 1:
                return

    def batches(self, case: Case, size: int) -> Iterator[Windows]:
        """One batch from a function, and all of them from a generator or a dataset."""
        tokens = normal(case.seed, size).argsort()  # all different, so that each tells its position
        data = tokens.tolist() if self._array == "list" else to_array(tokens, self._array == "numpy")
        values = {"data": data, "batch": case.batch, "context": self.context(case), "split": "train", "stride": 1}
        made, position = self.caller.call(self.caller.target, values), tokens.argsort()
        with self.caller.running():
            if self._entry == "__getitem__":
                results: Any = (made[index] for index in range(len(made)))
            elif self._entry:
                results = (self.caller.call(getattr(made, self._entry), values) for _ in range(size))
            else:
                results = made if hasattr(made, "__next__") else [made]
            results = islice(results, size)
        while True:
            with self.caller.running():
                result = next(results, self)
            if result is self:
                return
            yield self._windows(result, position)

    def _windows(self, result: Any, position: Tensor) -> Windows:
        pair = list(result.values()) if isinstance(result, Mapping) else result
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise OtherThing
        inputs, targets = map(to_tensor, pair)
        if any(
            t.is_floating_point() or t.ndim > 2 or ((t < 0) | (t >= len(position))).any() for t in (inputs, targets)
        ):
            raise OtherThing
        inputs, targets = position[inputs.long()], position[targets.long()]
        if targets.ndim < inputs.ndim:  # one target for each window: the token after it
            return Windows(torch.atleast_2d(inputs)[:, -1:], targets.view(-1, 1))
        inputs, targets = torch.atleast_2d(inputs, targets)
        if len(position) > 1000:
            self._time_first = bool((inputs.diff() != 1).any() or inputs.shape[1] == 1)
        return Windows(inputs.T, targets.T) if self._time_first else Windows(inputs, targets)

    def in_words(self, case: Case) -> str:
        return f"{count(case.batch, 'window')} of {count(self.context(case), 'token')}"

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        where = self.text.where
        if fault is not None:
            return Slip(
                fault,
                where(lambda line: line.says("len|shape|size") and line.has(ast.Sub), lambda line: line.says("len")),
            )
        ahead = {
            int(gap)
            for w in self.run(case)
            if w.inputs.shape == w.targets.shape
            for gap in (w.targets - w.inputs).unique()
        }
        fault = {0: "targets-not-shifted", 2: "targets-shifted-twice"}.get(ahead.pop()) if len(ahead) == 1 else None

        def cuts(line: Any) -> bool:
            return any(isinstance(node, ast.Subscript) for node in nodes(line.node)) and line.function != "__len__"

        named = "(batch)?(y|target|label|tgt|next|output).*"
        spot = where(
            lambda line: (line.says(named) and cuts(line)) or (line.sets(named) and not line.has(ast.List, ast.Call))
        )
        return Slip(fault, spot or where(cuts, last=True))
