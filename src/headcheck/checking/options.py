"""How an implementation is checked."""

from __future__ import annotations

from dataclasses import dataclass

from ..harness import Case


@dataclass(frozen=True)
class Options:
    strict: bool = False  # every warning fails
    examples: int = 25
    thorough: bool = False  # hundreds of examples, at larger sizes
    seed: int | None = None
    device: str = "cpu"
    seconds: float = 20.0  # for one check
    cases: tuple[Case, ...] | None = None  # replay exactly these, and draw none
    explore: bool = False  # Hypothesis draws anew for each check, in place of one pool for all
    database: str | None = None  # the folder in which failing cases are kept for the next run
    training: bool = False  # include the checks that train a model
    causal: bool | None = None  # what an assignment asks for
    as_errors: frozenset[str] = frozenset()  # warnings that fail
    waived: frozenset[str] = frozenset()  # errors that do not

    @property
    def example_count(self) -> int:
        return max(self.examples, 300) if self.thorough else self.examples
