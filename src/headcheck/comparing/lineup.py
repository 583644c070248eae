"""Lists the stages of one run in the order of the data, under keys that are the same for any two models."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..forms import Layer
from ..harness import Inputs
from ..stages import Attention, Chain, FeedForward, Part
from ..stages.ops import before_layout, factor, flowing_into
from ..tracing import Array, Op, Value, like, numbers
from .side import Side, Unlined

NORMS = {"pre": "norm before the {}", "branch": "norm on the output of the {}", "post": "norm after the {}'s shortcut"}


@dataclass(eq=False)
class Stage:
    run: Run
    kind: str  # "embedding", "norm", "attention", "feed-forward", "head" or "output"
    block: str  # "block 2", or nothing at the two ends
    noun: str
    sources: list[Value]
    outputs: list[Value]  # a mixture may hand over its sum in pieces
    ops: list[Op]
    part: Part | None = None

    @property
    def title(self) -> str:
        return f"{self.block}, {self.noun}" if self.block else self.noun

    @property
    def side(self) -> Side:
        return self.run.side

    @property
    def layer(self) -> Layer | None:
        return next((layer for layer in self.run.judgement.layers if layer.part is self.part), None)

    @property
    def result(self) -> Tensor:
        return self.total([value.data for value in self.outputs])

    def total(self, arrays: list[Array]) -> Tensor:
        return torch.stack([self.run.rows(array) for array in arrays]).sum(0)


@dataclass(eq=False)
class Run:
    side: Side
    inputs: Inputs
    stages: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.judgement = self.side.unit.judged(self.inputs)
        self.anatomy = self.judgement.anatomy or self.side.unit.dissect(self.inputs)
        if not self.anatomy.parts:
            raise Unlined(f"No attention, norm or feed-forward was found in {self.side.name}.")
        self.wiring = self.judgement.wiring
        self._ends = {part.output for part in self.anatomy.parts}
        for chain in self.wiring.chains:
            self._list(chain, "encoder " * (chain is self.wiring.encoder))
        self._list_ends()

    def rows(self, array: Array) -> Tensor:  # -> (batch, length, channels)
        data, batch = numbers(array), len(self.inputs.x)
        if self._is_turned(array):
            return data.reshape(-1, batch, data.shape[-1]).transpose(0, 1)
        return data.reshape(batch if data[..., 0].numel() % batch == 0 else 1, -1, data.shape[-1])

    def laid(self, rows: Tensor, value: Value) -> Array | None:
        """Rows in the layout of a value, which may hold the last position alone. None if they do not fit."""
        rows = rows[:, -1:] if value.size == rows[:, -1:].numel() else rows
        if rows.numel() != value.size:
            return None
        return like(rows.transpose(0, 1) if self._is_turned(value.data) else rows, value.data).reshape(value.data.shape)

    def _is_turned(self, array: Array) -> bool:
        batch, shape = len(self.inputs.x), array.shape
        if len(shape) == 3 and (shape[0] == batch) != (shape[1] == batch):
            return bool(shape[1] == batch)
        return self.side.unit.subject.signature.layout == "sequence first"

    def _root(self, value: Value) -> Value:
        """The value before any reshape, but no earlier than its last copy with the same channels."""
        root = before_layout(value, self._ends)
        return root if root.data.shape[-1:] == value.data.shape[-1:] else value

    def _add(self, kind: str, block: str, noun: str, part: Part | None) -> None:
        if part is not None:
            reads = list(part.sources.values()) if isinstance(part, Attention) else [part.source]
            outputs = [part.output, *(part.spills if isinstance(part, FeedForward) else [])]
            self.stages.append(Stage(self, kind, block, noun, [*map(self._root, reads)], outputs, part.ops, part))

    def _list(self, chain: Chain, whose: str) -> None:
        if chain.start is not None and chain.start.op is not None:
            start = self._root(chain.start)
            self.stages.append(Stage(self, "embedding", "", f"{whose}embedding", [], [start], flowing_into([start])))
        self._add("norm", "", f"{whose}norm after the embedding", chain.lead)
        number, seen, final = 1, set[str](), chain.final
        if (
            final is None
            and len(chain.steps) > 1
            and [step.post for step in chain.steps if step.post] == [chain.steps[-1].post]
        ):
            final = chain.steps[-1].post  # the last sublayer lacks its own norm, and the stack is not post-norm
        for step in chain.steps:
            kind = "attention" if isinstance(step.part, Attention) else "feed-forward"
            noun = "cross-attention" if step.cross else kind
            number, seen = (number + 1, {noun}) if noun in seen else (number, seen | {noun})
            block = f"{whose}block {number}"
            if not any(stage.part is step.pre for stage in self.stages):  # two parallel branches may share one
                self._add("norm", block, NORMS["pre"].format(noun), step.pre)
            self._add(kind, block, noun, step.part)
            self._add("norm", block, NORMS["branch"].format(noun), step.branch)
            self._add("norm", block, NORMS["post"].format(noun), None if step.post is final else step.post)
        self._add("norm", "", f"{whose}final norm", final)

    def _list_ends(self) -> None:
        head, output = self.wiring.head, self.anatomy.output
        if head is None:
            self.stages.append(Stage(self, "output", "", "output", [output], [output], []))
            return
        source = self._root(head.source)
        while source not in self._ends and source.op is not None and factor(source.op) is not None:
            source = self._root(source.op.live_inputs[0])
        self.stages.append(Stage(self, "head", "", "head", [source], [output], flowing_into([output], {source}), head))


Pair = tuple[Stage | None, Stage | None]


def line_up(mine: Run, theirs: Run) -> list[Pair]:
    """Only a norm may lack a partner."""
    own, other = ({stage.title: stage for stage in run.stages} for run in (mine, theirs))
    for stages, rest, who in ((own, other, mine), (other, own, theirs)):
        if lone := [title for title, stage in stages.items() if stage.kind != "norm" and title not in rest]:
            raise Unlined(f"Only {who.side.name} has this stage: {lone[0]}. {_counts(mine)}; {_counts(theirs)}.")
    pairs: list[Pair] = [(stage, other.get(title)) for title, stage in own.items()]
    at = 0
    for title, stage in other.items():
        if title not in own:
            pairs.insert(at, (None, stage))
        at = next(index for index, pair in enumerate(pairs) if pair[1] is stage) + 1
    return pairs


def _counts(run: Run) -> str:
    attentions, maps = len(run.anatomy.attentions), len(run.anatomy.feed_forwards)
    head = "a head" if run.wiring.head else "no head"
    return f"{run.side.name} has {attentions} attention and {maps} feed-forward layers, and {head}"
