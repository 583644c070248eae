"""The inputs of one call, in the one layout that the properties use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...forms import Sight
from ..case import FIRST_TOKEN
from .masks import MaskForm


@dataclass(frozen=True, eq=False)
class Inputs:
    x: Tensor  # (batch, length, width), or (batch, length) tokens. For attention, the queries
    memory: Tensor | None = None  # the other sequence: keys, an encoder's output, or source tokens
    values: Tensor | None = None  # where they differ from the keys
    direct: bool = False  # `memory` holds the keys of the subject's one attention
    aligned: bool = False  # the three are one sequence, and are cut and shuffled together
    causal: bool = False
    masks: dict[MaskForm, Tensor] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # other arguments, by role
    vocabulary: int = 0

    def but(self, **changes: Any) -> Inputs:
        return Inputs(**vars(self) | changes)

    def with_options(self, **options: Any) -> Inputs:
        return self.but(options=self.options | options)

    @property
    def streams(self) -> dict[str, Tensor]:
        return {name: value for name in ("x", "memory", "values") if (value := getattr(self, name)) is not None}

    @property
    def sights(self) -> dict[str, Sight]:
        sights = {}
        for role in ("self", "cross", "encoder"):
            masks = [mask for form, mask in self.masks.items() if role in form.reach]
            both = torch.stack(torch.broadcast_tensors(*masks)).all(0) if masks else None
            sights[role] = Sight(self.causal and role == "self", both)
        return sights

    def rows(self, role: str = "self") -> Tensor | None:
        """Which positions are real. What is returned at padding does not matter."""
        padding = [mask[:, 0] for form, mask in self.masks.items() if form.is_padding and role in form.reach]
        attends_to_itself = role == "encoder" or (role == "self" and not self.direct)
        return padding[0].expand(len(self.x), -1) if padding and attends_to_itself else None

    def without_padding(self, output: Tensor) -> Tensor:
        """The output with zeros at padded positions."""
        rows = self.rows()
        if rows is None or output.shape[:2] != rows.shape or output.ndim != 3:
            return output
        return output.masked_fill(~rows[..., None], 0.0)

    def each(self, change: Callable[[Tensor], Tensor], own: bool = False) -> Inputs:
        """Change every stream or, with `own`, those that run along the same positions as `x`."""
        names = ["x"] if own and not self.aligned else list(self.streams)
        return self.but(**{name: change(getattr(self, name)) for name in names})

    def other(self, stream: Tensor) -> Tensor:
        """Numbers or tokens that differ from a stream's everywhere."""
        if stream.is_floating_point():
            generator = torch.Generator().manual_seed(stream.numel())
            return torch.randn(stream.shape, generator=generator, dtype=torch.float64) - 0.5 * stream.detach()
        return FIRST_TOKEN + (stream - FIRST_TOKEN + 1) % (self.vocabulary - FIRST_TOKEN)

    def changed(self, positions: slice | int, stream: str | None = None) -> Inputs:
        """Other values at some positions, of one stream or of all that run along `x`."""
        change = lambda old: self._mixed(old, (slice(None), positions))  # noqa: E731
        return self.each(change, own=True) if stream is None else self.but(**{stream: change(getattr(self, stream))})

    def changed_samples(self, samples: slice) -> Inputs:
        return self.each(lambda old: self._mixed(old, samples))

    def changed_padding(self) -> Inputs:
        """Other values at every position that a padding mask marks."""
        streams = self.streams
        for form, mask in ((form, mask) for form, mask in self.masks.items() if form.is_padding):
            for name in {"x"} if form.reach == ("self",) and not self.direct else streams.keys() - {"x"}:
                streams[name] = self._mixed(streams[name], ~mask[:, 0].expand(len(self.x), -1))
        return self.but(**streams)

    def between(self, start: int, stop: int) -> Inputs:
        """A stretch of the sequence. It is for inputs with no mask."""
        return self.each(lambda stream: stream[:, start:stop], own=True)

    def unpadded(self, sample: int) -> Inputs:
        """One sample alone, without its padding."""
        lengths = {
            "x" if form.reach == ("self",) else "memory": int(mask[sample % len(mask), 0].sum())
            for form, mask in self.masks.items()
            if form.is_padding
        }
        return self.but(**{name: x[sample : sample + 1, : lengths.get(name)] for name, x in self.streams.items()})

    def scaled(self, factor: float) -> Inputs:
        return self.each(lambda stream: stream * factor if stream.is_floating_point() else stream)

    def with_gradients(self) -> Inputs:
        return self.each(lambda stream: stream.clone().requires_grad_(stream.is_floating_point()))

    def _mixed(self, old: Tensor, where: Any) -> Tensor:
        new = old.clone()
        new[where] = self.other(old)[where]
        return new
