"""What every training part has in common."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from ..harness import Case, Crash, Unbound
from ..harness.text.outline import Outline
from ..loading import Definition
from ..tracing import Spot
from .calling import Caller
from .text import Text

Way = TypeVar("Way")
TOLERANCE = 1e-3  # for float32, and for the small numbers that are added to norms, roots and probabilities
_ON_BITS = (ast.BitXor, ast.BitAnd, ast.BitOr, ast.LShift, ast.RShift)
# As Python, NumPy and PyTorch say it.
_NO_BITS = (
    r"for (\^|&|\||<<|>>)=?: .*'float'|ufunc '(bitwise_\w+|\w+_shift)' not supported"
    r"|(bitwise_\w+|[lr]shift\w*)\W+ not implemented for '(Float|Double)'"
)


class OtherThing(Exception):
    """Its name suggested this kind, and running it shows that it is something else."""


@dataclass(frozen=True)
class Slip:
    """The cause of a failure. `fault` is set only where it was confirmed."""

    fault: str | None
    spot: Spot | None


class Part:
    """A loss, an optimiser or the like, with a way to call it."""

    kind: ClassVar[str]
    roles: ClassVar[Mapping[str, str]]  # the names that its arguments and settings go by
    caller: Caller
    settings: dict[str, Any]  # all that it takes from outside, with the file's own values

    def __init__(
        self,
        outline: Outline,
        definition: Definition,
        entries: Iterable[str] = (),
        name: str = "",
        beside: Definition | None = None,
    ) -> None:
        self.definition, self.name = definition, name or definition.name
        self.text = Text(outline, definition, entries, beside)
        self.summary = ""
        self.most_cases: int | None = None  # set where a case takes many calls

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        """What a definition may be, from its text alone."""
        raise NotImplementedError

    def bind(self) -> None:
        """Find out how to call it. Raises Unbound, Crash or OtherThing."""
        raise NotImplementedError

    def run(self, case: Case) -> object:
        """Call it once, on ordinary input."""
        raise NotImplementedError

    def in_words(self, case: Case) -> str:
        raise NotImplementedError

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        """Why a check fails on a case. `fault` is the one that this check confirms by itself, if any."""
        raise NotImplementedError

    def owns(self, crash: Crash) -> bool:
        """Whether a crash is its own, and cannot come from a wrong guess at how to call it.

        No layout of the input makes `x ^ 2` a power: a real number has no bits to work on.
        """
        line = next((line for line in self.text.lines if crash.spots and crash.spots[-1] in line.spots), None)
        return bool(line and line.has(*_ON_BITS) and re.search(_NO_BITS, str(crash)))

    def crashed(self, crash: Crash) -> Slip:
        return Slip("crash", crash.spots[-1] if crash.spots else None)

    def uses(self, other: Part) -> bool:
        """Whether it runs all of another part's code. One cause then gives one finding, in that part."""
        return other.text.functions.keys() < self.text.functions.keys()

    def takes(self, role: str) -> bool:
        return any(self.caller.role(name) == role for name in self.settings)

    def own(self, role: str) -> Any:
        """The value that the file itself gives this role, or None."""
        return next((value for name, value in self.settings.items() if self.caller.role(name) == role), None)

    @property
    def extras(self) -> list[str]:
        """The settings that no formula here has, unless they are switched off. Any of them may be a new ingredient."""
        return [
            name
            for name, own in self.settings.items()
            if self.caller.role(name) is None and not (own is None or (isinstance(own, int | float) and not own))
        ]


def first_that_works(ways: Iterable[Way], attempt: Callable[[Way], object]) -> Way:
    """The first way of calling that raises nothing. If there is none, raise what the first one did."""
    errors: list[Exception] = []
    for way in ways:
        try:
            attempt(way)
            return way
        except (Crash, Unbound, OtherThing) as error:
            errors.append(error)
    raise errors[0] if errors else OtherThing()


def works(attempt: Callable[[Way], object], way: Way) -> bool:
    try:
        first_that_works([way], attempt)
    except (Crash, Unbound, OtherThing):
        return False
    return True


def close(yours: Tensor, expected: Tensor) -> bool:
    if yours.shape != expected.shape or not expected.numel():
        return False
    return bool((yours - expected).abs().max() <= TOLERANCE * expected.abs().max().clamp(min=1))


def count(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number != 1)}"
