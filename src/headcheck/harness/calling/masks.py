"""Every way to hand over a mask. Inside headcheck a mask is (batch or 1, queries or 1, keys), and True may attend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..case import Case

ENCODINGS = {
    "keep": lambda mask: mask,
    "hide": lambda mask: ~mask,
    "add": lambda mask: torch.zeros(mask.shape, dtype=torch.float64).masked_fill(~mask, -torch.inf),
    "ones keep": lambda mask: mask.double(),
    "ones hide": lambda mask: (~mask).double(),
}
WORDS = {
    "keep": "True = attend", "hide": "True = hide", "add": "added", "ones keep": "1 = attend", "ones hide": "1 = hide",
    "lengths": "lengths", "token": "by pad token", "after first": "True = attend, with no entry for the first token",
}  # fmt: skip
# A letter for each axis: batch, heads, queries, keys, or 1.
FULL_SHAPES = ("qk", "b1qk", "bqk", "bhqk")
PADDING_SHAPES = ("bk", "b11k", "b1k")


@dataclass(frozen=True)
class MaskForm:
    argument: str  # empty where padding is marked by a token
    shape: str
    encoding: str
    reach: tuple[str, ...] = ("self",)  # the attention layers that it should act on
    pad: int = 0
    most_padding: int | None = None  # in a window, longer padding would leave a query with no key

    @property
    def is_padding(self) -> bool:
        return "q" not in self.shape

    def draw(self, batch: int, queries: int, keys: int, case: Case) -> Tensor:
        """The case's mask, as this form can express it. The first key stays visible, so no row is empty."""
        samples, first = batch if "b" in self.shape else 1, torch.arange(keys) == 0
        if not self.is_padding:
            return _visible(case, samples, queries, keys) | first | torch.eye(queries, keys, dtype=torch.bool)
        if case.gaps and self.encoding != "lengths" and not self.most_padding:
            return _visible(case, samples, 1, keys) | first
        if case.padding is None:
            lengths = 1 + (keys - 2 - torch.arange(samples) + case.seed // 2) % keys
        else:
            lengths = keys - torch.tensor([*case.padding, *[0] * samples][:samples]).clamp(max=keys - 1)
        lengths = keys - (keys - lengths) % ((self.most_padding or keys) + 1)
        return (torch.arange(keys) < lengths[:, None])[:, None]

    def render(self, mask: Tensor, batch: int, heads: int, queries: int) -> Tensor:
        if self.encoding == "lengths":
            return mask[:, 0].sum(-1).expand(batch).clone()
        if self.encoding == "after first":  # the code puts in the entry of its class token itself
            return mask[:, 0, 1:].expand(batch, -1).clone()
        sizes = {"b": batch, "h": heads, "q": queries, "k": mask.shape[-1]}
        spread = mask[:, None].expand(*(sizes[axis] if axis in self.shape else 1 for axis in "bhqk"))
        return ENCODINGS[self.encoding](spread.reshape([sizes.get(axis, 1) for axis in self.shape]).clone())  # type: ignore[no-any-return]


def _visible(case: Case, samples: int, queries: int, keys: int) -> Tensor:
    """Each sample starts at another of the case's rows, so that no two have the same mask."""
    if case.hidden is None:
        generator = torch.Generator().manual_seed(case.seed)
        return torch.rand(samples, queries, keys, generator=generator, dtype=torch.float64) < 0.5
    rows = torch.tensor([[not row >> key & 1 for key in range(keys)] for row in case.hidden or (0,)])
    return rows[(torch.arange(samples)[:, None] + torch.arange(queries)) % len(rows)]


def shape_of(given: Any, batch: int, heads: int) -> str | None:
    """The shape in which the learner's own code passed a mask, on a case whose sizes all differ."""
    *front, keys = tuple(getattr(given, "shape", ())) or (1,)
    if keys == 1 or not front:
        return None
    letters = ["1" if size == 1 else "b" if size == batch else "h" if size == heads else "q" for size in front]
    return "".join(letters) + "k" if "q" not in letters[:-1] and letters.count("b") < 2 else None
