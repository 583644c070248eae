"""Every way to hand over a mask. Inside headcheck a mask is (batch or 1, queries or 1, keys), and True may attend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

ENCODINGS = {
    "keep": lambda mask: mask,
    "hide": lambda mask: ~mask,
    "add": lambda mask: torch.zeros(mask.shape, dtype=torch.float64).masked_fill(~mask, -torch.inf),
    "ones keep": lambda mask: mask.double(),
    "ones hide": lambda mask: (~mask).double(),
}
WORDS = {
    "keep": "True = attend", "hide": "True = hide", "add": "added", "ones keep": "1 = attend", "ones hide": "1 = hide",
    "lengths": "lengths", "token": "by pad token",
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

    def draw(self, batch: int, queries: int, keys: int, seed: int) -> Tensor:
        """A random mask that this form can express. The first key stays visible, so no row is empty."""
        generator = torch.Generator().manual_seed(seed)
        samples = batch if "b" in self.shape else 1
        if self.is_padding:
            lengths = 1 + (keys - 2 - torch.arange(samples) + seed // 2) % keys
            lengths = keys - (keys - lengths) % ((self.most_padding or keys) + 1)
            return (torch.arange(keys) < lengths[:, None])[:, None]
        visible = torch.rand(samples, queries, keys, generator=generator, dtype=torch.float64) < 0.5
        return visible | (torch.arange(keys) == 0) | torch.eye(queries, keys, dtype=torch.bool)

    def render(self, mask: Tensor, batch: int, heads: int, queries: int) -> Tensor:
        if self.encoding == "lengths":
            return mask[:, 0].sum(-1).expand(batch).clone()
        sizes = {"b": batch, "h": heads, "q": queries, "k": mask.shape[-1]}
        spread = mask[:, None].expand(*(sizes[axis] if axis in self.shape else 1 for axis in "bhqk"))
        return ENCODINGS[self.encoding](spread.reshape([sizes.get(axis, 1) for axis in self.shape]).clone())  # type: ignore[no-any-return]


def shape_of(given: Any, batch: int, heads: int) -> str | None:
    """The shape in which the learner's own code passed a mask, on a case whose sizes all differ."""
    *front, keys = tuple(getattr(given, "shape", ())) or (1,)
    if keys == 1 or not front:
        return None
    letters = ["1" if size == 1 else "b" if size == batch else "h" if size == heads else "q" for size in front]
    return "".join(letters) + "k" if "q" not in letters[:-1] and letters.count("b") < 2 else None
