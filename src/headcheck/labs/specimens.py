"""A component with one of its features switched off.

A learner's code is changed only through its own switches, and a switch is believed only once it is seen to work.
The reference has none, since they would clutter it. Its parts are replaced from outside.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..forms import agree
from ..harness import Case, Harness, Unit
from ..harness.case import FIRST_TOKEN
from ..oracle import twin_of
from ..suite import design_of
from ..suite.sized import Lacks, build, output_for, require_mask, switched_off
from .steering import head_of, steer

Steered = Callable[[Tensor], Tensor]


@dataclass
class Specimen:
    subject: Harness

    @property
    def name(self) -> str:
        return self.subject.name

    def head(self, asks: Tensor, offers: Tensor, length: int, causal: bool, scaled: bool) -> Steered:
        """One head with these two projections, as a function from tokens to attention weights."""
        if ("window" in design_of(self.subject).features) and not self.subject.varies("window"):
            raise Lacks("has a fixed sliding window")
        flips = {} if scaled else switched_off(self.subject, "scaling")
        if flips and agree(self._two_tokens(flips), self._two_tokens({}), 1e-6):
            raise Lacks(f"has a switch, {', '.join(flips)}, that leaves the scores as they are")
        return steer(head_of(self.subject, len(asks), length, causal, flips), asks, offers)

    def model(self, case: Case, without: Collection[str] = (), **values: Any) -> Unit:
        """`without` may hold "positions" and "shortcuts". The case says whether it is causal."""
        require_mask(self.subject, case.causal)
        flips: dict[str, bool] = {}
        for feature in without:
            if feature != "positions" or design_of(self.subject).values.get("positions") != "none":
                flips |= switched_off(self.subject, feature)
        unit = build(self.subject, case, ("layers", "length"), flips, **values)
        if "shortcuts" in without and any(step.shortcut != "none" for step in twin_of(unit).wiring.steps):
            raise Lacks("keeps a shortcut when its switch is off")
        if "positions" in without and _knows_positions(build(self.subject, case, (), flips, "random", **values)):
            raise Lacks("keeps its positions when their switch is off")
        return unit

    def _two_tokens(self, flips: dict[str, bool]) -> Tensor:
        same = torch.eye(4, dtype=torch.float64)
        return steer(head_of(self.subject, len(same), 2, False, flips), same, same)(same[None, :2])


class Reference(Specimen):
    @property
    def name(self) -> str:
        return "the reference"

    def head(self, asks: Tensor, offers: Tensor, length: int, causal: bool, scaled: bool) -> Steered:
        """Queries that are larger by the root undo the division by it."""
        return super().head(asks if scaled else asks * len(asks) ** 0.5, offers, length, causal, scaled=True)

    def model(self, case: Case, without: Collection[str] = (), **values: Any) -> Unit:
        unit = build(self.subject, case, **values)
        gpt = unit.instance.owner
        if "positions" in without:
            gpt.position_embedding.weight.requires_grad_(False).zero_()
        for block in gpt.blocks:
            block.attention.causal = case.causal
            if "shortcuts" in without:
                block.forward = partial(_straight_through, block)
        return unit


def _straight_through(block: Any, x: Tensor) -> Tensor:
    return block.feed_forward(block.norm2(block.attention(block.norm1(x))))


@torch.no_grad()
def _knows_positions(unit: Unit) -> bool:
    """With no positions, one token repeated comes out the same in every place."""
    output = output_for(unit, torch.full((1, 3), FIRST_TOKEN))
    return not agree(output[:, 0], output[:, -1], unit.subject.tolerance)
