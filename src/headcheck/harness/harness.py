"""A harness: how to build one component, how to call it, and what it is meant to be."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ..kinds import WHOLE
from ..loading import Definition
from .building.recipe import Recipe
from .calling.inputs import Inputs
from .calling.masks import MaskForm
from .calling.signature import UNBATCHED, Signature
from .case import PROBE, VOCABULARY, Case, Size
from .errors import Crash, NotApplicable
from .unit import Unit
from .weights import Path

if TYPE_CHECKING:
    from .instance import Instance


@dataclass(frozen=True)
class Limits:
    """The sizes that a recipe can be built at. All the parts of one model share them."""

    heads: int | None = None  # set where it is no argument
    head_size: int | None = None
    layers: int | None = None
    longest: int | None = None  # set where the context is no argument
    vocabulary: int = VOCABULARY
    step: int = 1  # head sizes are multiples of it: sines and cosines come in pairs, and may turn only a share
    least_width: int = 1
    least_head_size: int = 1
    normalises: bool = False

    def apply(self, case: Case) -> Case:
        heads = self.heads or case.heads
        least_width = max(4 * self.normalises, self.least_width)  # a norm over one or two numbers is all rounding error
        size = max(case.head_size, self.least_head_size, -(-least_width // heads))
        size = self.head_size or size + -size % self.step
        length, keys = (min(count, self.longest or count) for count in (case.length, case.keys))
        return case.but(heads=heads, head_size=size, layers=self.layers or case.layers, length=length, keys=keys)


@dataclass(frozen=True)
class Cache:
    """How a key-value cache is used."""

    start: str  # how an empty one is written: a key of `STARTS`
    positions: int = 1  # the rank of the positions that are passed with it, or 0 if the code counts for itself


@dataclass(eq=False)
class Memo:
    """Work that was done with a harness, and need not be done again."""

    instances: dict[tuple[Size, bool | None], Instance] = field(default_factory=dict)
    units: dict[tuple[Case, str], Unit] = field(default_factory=dict)
    fits: dict[Case, Case] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    fed: deque[Inputs] = field(default_factory=lambda: deque(maxlen=2))  # the latest, for a finding to show
    halted: Exception | None = None  # a check ran out of time, and so would every other

    def note(self, inputs: Inputs) -> None:
        if not self.fed or self.fed[-1] is not inputs:
            self.fed.append(inputs)


@dataclass(frozen=True, eq=False, repr=False)
class Harness:
    definition: Definition
    name: str
    kind: str

    # How to build it
    recipe: Recipe
    limits: Limits = Limits()
    root: Harness | None = None  # the outermost model, if this is a part of one
    path: Path = ()  # from the root's instance to this one's
    code: Any = None  # of the function by which the root calls it

    # How to call it
    runs: bool = False  # some way was found
    signature: Signature = field(default_factory=lambda: Signature("", {}))
    probe: Case = PROBE  # a case on which it is known to run
    weightless: bool = False
    masks: tuple[MaskForm, ...] = ()
    needs_masks: bool = False  # None will not do
    own_value_size: bool = False
    cache: Cache | None = None
    tapped: bool = False  # it is judged at the output of its last block, and what follows is left out
    turns_inside: bool = False  # that output has the batch and the length the other way round from the tokens
    tolerance: float = 3e-5

    # What is meant
    causal: str = ""  # "always", "never" or "switch"; empty until it is known
    causal_by_mask: bool = False  # the caller makes it causal
    crosses: bool = False  # it can attend to another sequence
    windowed: bool = False  # it is told a window

    # What stands in the way
    failure: Exception | None = None  # why it cannot be run or judged at all
    stumble: Exception | None = None  # how it failed at the usual sizes, if it only runs at others
    mask_problem: str = ""
    cache_problem: str = ""

    memo: Memo = field(default_factory=Memo)

    def but(self, **changes: Any) -> Harness:
        """Instances are kept for as long as it is built and entered in the same way."""
        same = not changes.keys() & {"recipe", "signature", "kind", "weightless", "tapped"}
        return replace(self, **changes, memo=Memo(self.memo.instances if same else {}))

    @property
    def problem(self) -> Exception | None:
        return self.failure or self.memo.halted

    @property
    def source(self) -> str:
        """Where the way to build and call it came from: "user", "file" or "guess"."""
        if self.signature.guessed:
            return "guess"
        return "file" if self.root else "user" if self.recipe.is_given else "guess"

    @property
    def is_model(self) -> bool:
        return self.kind in WHOLE and (self.signature.tokens or bool(self.signature.image))

    @property
    def is_batched(self) -> bool:
        return self.signature.layout not in UNBATCHED

    def varies(self, role: str) -> bool:
        """Whether the code takes this size from outside."""
        supplier = self.recipe.supplier
        return supplier is not None and role in supplier.used

    def in_layout(self, case: Case) -> Case:
        single = self.signature.layout.startswith("one ")
        return case.but(batch=case.batch if self.is_batched else 1, length=1 if single else case.length)

    def fit(self, case: Case) -> Case:
        """The nearest case that is valid input for this code."""
        if case not in self.memo.fits:
            self.memo.fits[case] = self._fit(case)
        return self.memo.fits[case]

    def _fit(self, case: Case) -> Case:
        case = self.in_layout(self.limits.apply(case))
        causal = case.causal if self.causal == "switch" else self.causal == "always"
        return case.but(causal=causal, masked=case.masked and bool(self.masks))

    def build(self, case: Case, flavour: str = "random") -> Unit:
        """The code at the case's size, in float64, with every weight drawn at random."""
        if self.problem is not None:
            raise self.problem
        fitted, units = self.fit(case), self.memo.units
        try:
            if (fitted, flavour) not in units:
                units[fitted, flavour] = Unit(self, fitted, flavour)
            return units[fitted, flavour]
        except Crash as crash:
            if crash.refusal and fitted != self.fit(self.probe):
                raise NotApplicable("the code refuses this size") from crash
            raise

    def untouched(self, case: Case) -> Unit:
        """The code as a user would make it: its own initial weights, float32, and dropout where it takes any."""
        return self.build(case, "fresh")
