"""A case holds every random choice of one example. A size is the part of it that a build depends on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

VOCABULARY = 53  # unlike every other size, and large enough for a `top_k=50`
FIRST_TOKEN = 4  # lower ids often mean padding, start or end
CONTEXTS = (11, 67)
WINDOW = 3


@dataclass(frozen=True)
class Case:
    batch: int = 1
    length: int = 1
    keys: int = 1  # the length of the other sequence, where there are two
    heads: int = 1
    head_size: int = 1
    layers: int = 1
    magnitude: float = 1.0
    causal: bool = False  # where the code has a switch
    masked: bool = False  # where the code takes a mask
    seed: int = 0  # of the numbers, and of each field below that is None
    padding: tuple[int, ...] | None = None  # for each sample, how many of its last tokens are padding
    hidden: tuple[int, ...] | None = None  # for each row of any other mask, the keys that it hides, a bit for each
    gaps: bool = False  # padding lies where `hidden` says, and not only at the end
    repeats: tuple[int, ...] = ()  # the positions whose token is the one before it again
    peak: float = 3600.0  # how large the scores get, where a check looks for overflow
    calls: tuple[int, ...] | None = None  # how many tokens each call feeds a cache; 0 empties it

    def __post_init__(self) -> None:
        for name in ("padding", "hidden", "repeats", "calls"):
            if isinstance(getattr(self, name), list):  # as JSON gives them back
                object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def context(self) -> int:
        longest = max(self.length, self.keys)
        return next((context for context in CONTEXTS if context >= longest), longest)

    @property
    def cut(self) -> int:
        """A position that has a past and, if the length is at least 2, a token of its own."""
        return 1 + self.seed % max(self.length - 1, 1)

    def as_json(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    def but(self, **changes: Any) -> Case:
        return Case(**vars(self) | changes)


# All sizes differ, and so do the scales that are mistaken for one another.
PROBE = Case(batch=3, length=5, keys=7, heads=4, head_size=6, layers=2, seed=1)


@dataclass(frozen=True)
class Size:
    heads: int
    head_size: int
    layers: int
    context: int
    causal: bool | None = None  # None leaves the code's own default
    flavour: str = "random"  # or "fresh": untouched, in float32, with dropout
    extra_width: int = 0

    @staticmethod
    def of(case: Case) -> Size:
        return Size(case.heads, case.head_size, case.layers, case.context)

    @property
    def width(self) -> int:
        return self.heads * self.head_size + self.extra_width
