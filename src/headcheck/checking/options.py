"""How an implementation is checked."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ..harness import Case
from ..suite import Invariant, draw_cases
from ..suite.invariant import invariants_of
from ..suite.laws import laws_in


@dataclass(frozen=True)
class Options:
    strict: bool = False  # every warning fails
    examples: int = 25
    thorough: bool = False  # hundreds of examples, at larger sizes
    seed: int | None = None
    device: str = "cpu"
    seconds: float = 20.0  # for one check
    cases: tuple[Case, ...] | None = None  # replay exactly these, and draw none
    database: str | None = None  # the folder in which failing cases are kept for the next run
    training: bool = False  # include the checks that train a model
    laws: tuple[str, ...] = ()  # files of the user's own properties
    causal: bool | None = None  # what an assignment asks for
    as_errors: frozenset[str] = frozenset()  # warnings that fail
    waived: frozenset[str] = frozenset()  # errors that do not

    def invariants_of(self, kind: str) -> list[Invariant]:
        return [*invariants_of(kind, self.training), *(law for law in laws_in(self.laws) if kind in law.kinds)]

    @cached_property
    def pool(self) -> list[Case]:
        """The cases of every check. Since they are the same for all, so are the models and the traces."""
        count = max(self.examples, 300) if self.thorough else self.examples
        return list(self.cases or draw_cases(count, self.seed, self.thorough))
