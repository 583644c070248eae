"""One attention layer as it is judged: what was measured, and what its stages found out."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from ..stages import Attention, Norm
from ..stages.core import Core
from ..stages.ops import EXPONENTIALS
from ..tracing import Op
from .frame import Frame
from .heads import Sight


@dataclass(eq=False)
class Layer:
    part: Attention | None  # None where a bare function's steps could not be followed
    core: Core
    frame: Frame
    role: str
    norms: list[Norm]  # those inside it
    features: set[str] = field(default_factory=set)  # the valid extras that it has: "rotary", "cap", "sink" and so on
    scale: float | None = None  # of the products of its queries and keys, as they stand
    whole_scale: float | None = None  # with any factor that the queries or keys got first
    window: int | None = None
    hidden: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.bool))  # the keys that get no weight
    marked: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.bool))  # and those meant to get none

    @property
    def sight(self) -> Sight | None:
        return self.frame.sights.get(self.role)

    @cached_property
    def products(self) -> Tensor:  # (batch, heads, queries, keys)
        return self.core.query @ self.core.key.mT

    @cached_property
    def real(self) -> Tensor:
        """False in the rows of padded queries."""
        rows = self.frame.rows.get(self.role)
        fits = rows is not None and rows.shape == self.products.shape[::2]
        return (rows[:, None, :, None] if fits and rows is not None else torch.tensor(True)).expand_as(self.products)

    @cached_property
    def allowed(self) -> Tensor:
        """The keys that each query should see, in the layer's own window."""
        if self.sight is None:
            return ~self.marked.expand_as(self.products)
        queries, keys = self.products.shape[2:]
        return self.sight.visible(queries, keys, self.window).expand_as(self.products)

    @property
    def steps(self) -> list[Op]:
        """From the products to the weights."""
        return self.part.steps if self.part else []

    @property
    def softmax(self) -> Op | None:
        return next((op for op in self.steps if op.name in EXPONENTIALS or op.name == "sdpa"), None)

    def making(self, role: str) -> list[Op]:
        """The steps that make the queries, keys or values, other than those of a norm."""
        in_norms = {op for norm in self.norms for op in norm.ops}
        return [op for op in self.part.making(self.core.side(role)) if op not in in_norms] if self.part else []

    def norms_on(self, role: str) -> list[Norm]:
        steps = self.part.making(self.core.side(role)) if self.part else []
        return [norm for norm in self.norms if norm.ops[-1] in steps]

    def strangers(self, ops: list[Op]) -> list[Op]:
        """Among the steps from products to weights, those that read a weight, or more of the input."""
        own = {value for op in self.steps for value in op.outputs}
        own |= (
            {value for role in ("query", "key", "value") for value in self.part.operands(role)} if self.part else set()
        )
        return [op for op in ops if any(v.learned or (v.live and v not in own) for v in op.inputs)]
