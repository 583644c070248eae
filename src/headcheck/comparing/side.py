"""One of the two models: a unit to run, an address for every entry of its weights, and its text."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor, nn

from ..harness import Inputs, Unit
from ..harness.calling.masks import MaskForm
from ..harness.weights import Weight
from ..loading import Program
from ..tracing import Value, ancestors
from .tags import carry


class Unlined(Exception):
    """The two models cannot be lined up. The message gives the reason, and says nothing of either being right."""


class Refused(Exception):
    """What was asked for cannot be done. The message names the cause and the next step."""


@dataclass(eq=False)
class Side:
    unit: Unit
    config: Path | None = None  # the config.json that it was built from
    context: float = 10**7  # at full size
    shrunk: bool = False  # its window is smaller than the real one

    @property
    def name(self) -> str:
        return self.unit.subject.definition.name

    @property
    def program(self) -> Program:
        return self.unit.subject.recipe.outline.program

    @property
    def weights(self) -> list[Weight]:
        return self.unit.instance.weights

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(weight.tensor.numel() for weight in self.weights)]

    @cached_property
    def _start_of(self) -> dict[int, int]:
        return {id(weight.array): start for weight, start in zip(self.weights, self._starts, strict=False)}

    def start_of(self, leaf: Value) -> int:
        if id(leaf.data) not in self._start_of:
            raise Unlined(f"{self.name} uses a weight that it does not keep.")
        return self._start_of[id(leaf.data)]

    def holder(self, address: float | Tensor) -> tuple[Weight, int]:
        """The weight that an address lies in, and the address of that weight's first entry."""
        at = bisect_right(self._starts, int(address)) - 1
        return self.weights[at], self._starts[at]

    @cached_property
    def _names(self) -> dict[int, str]:
        owner = self.unit.instance.owner
        return {id(weight): name for name, weight in owner.named_parameters()} if isinstance(owner, nn.Module) else {}

    def name_of(self, weight: Weight) -> str:
        """A tied weight goes by its first name, which is the one that checkpoints keep."""
        return self._names.get(id(weight.array), weight.name)

    def holders(self, addresses: Tensor) -> Tensor:
        return torch.bucketize(addresses.long(), torch.tensor(self._starts), right=True)

    def addresses(self, value: Value) -> Tensor:
        """For a weight, or what was cut from weights, where each entry is kept."""
        steps = ancestors([value])
        leaves = {v for v in (value, *(v for op in steps for v in op.inputs)) if v.learned and v.op is None}
        seeds = {
            leaf: torch.arange(leaf.size, dtype=torch.float64).add_(self.start_of(leaf)).view(tuple(leaf.data.shape))
            for leaf in leaves
        }
        found = carry(seeds, steps).get(value)
        if found is None:
            raise Unlined(f"{self.name} computes a weight from others, as an adapter does. Merge them first.")
        return found

    def given(self, inputs: Inputs, real: Tensor | None = None, flip: bool = False) -> Inputs:
        """The same streams with the masks that this code needs. `real` is False at padding: (batch, length)."""
        found = self.unit.masked(
            inputs.but(causal=self.unit.case.causal != flip, options=self.unit.input().options), []
        )
        if real is None:
            return found
        assert self.padding is not None
        return found.but(masks=found.masks | {self.padding: real[:, None]})

    @property
    def switches(self) -> bool:
        """Whether each call says if it is causal."""
        subject = self.unit.subject
        by_call = subject.causal_by_mask or bool(subject.signature.having("causal"))
        return subject.causal == "switch" and by_call and not subject.is_model

    @property
    def padding(self) -> MaskForm | None:
        """How it is told of padding, if by an argument."""
        return next((f for f in self.unit.subject.masks if f.is_padding and f.argument and "self" in f.reach), None)
