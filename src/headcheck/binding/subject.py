"""A subject is one component, with all that was learnt about how to build it, call it and read it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..anatomy import Attention
from ..loading import Definition
from .case import PROBE, VOCABULARY, Case, Size
from .errors import Crash, NotApplicable, Unbound
from .masks import MaskForm
from .reading import Choices
from .recipe import Recipe
from .signature import UNBATCHED, Signature
from .unit import Unit
from .weights import Path

if TYPE_CHECKING:
    from .instance import Instance

MODELS = ("gpt", "encoder", "encoder_decoder")
ATTENTIONS = ("attention", "head", "multi_head")
BLOCKS = ("block", "decoder_block", "table_block")


@dataclass
class Limits:
    """The sizes that a recipe can be built at. All the parts of one model share them."""

    heads: int | None = None  # set where it is no argument
    head_size: int | None = None
    layers: int | None = None
    longest: int | None = None  # set where the context is no argument
    vocabulary: int = VOCABULARY
    even: bool = False  # sines and cosines come in pairs
    normalises: bool = False

    def apply(self, case: Case) -> Case:
        heads = self.heads or case.heads
        least_width = 4 if self.normalises else 1  # a norm over one or two numbers is all rounding error
        size = max(case.head_size, -(-least_width // heads))
        size = self.head_size or size + (size % 2 if self.even else 0)
        length, keys = (min(count, self.longest or count) for count in (case.length, case.keys))
        return case.but(heads=heads, head_size=size, layers=self.layers or case.layers, length=length, keys=keys)


@dataclass(eq=False)
class Subject:
    definition: Definition
    recipe: Recipe
    kind: str = ""
    name: str = ""
    root: Subject | None = None  # the outermost model, if this is a part of one
    path: Path = ()  # from the root's instance to this one's
    code: Any = None  # of the function by which the root calls it
    problem: Exception | None = None  # why it cannot be run or judged at all
    no_formula: Unbound | None = None  # why it can be judged only from outside
    stumble: Exception | None = None  # how it failed at the usual sizes, if it only runs at others
    runs: bool = False  # some way to call it was found
    calls: set[Definition] = field(default_factory=set)  # what it was seen to call, directly or not

    signature: Signature = field(default_factory=lambda: Signature("", {}))
    limits: Limits = field(default_factory=Limits)
    probe: Case = PROBE  # a case on which it is known to run
    weightless: bool = False
    tapped: bool = False  # it is judged at the output of its last block, and what follows is left out
    turns_inside: bool = False  # that output has the batch and the length the other way round from the tokens

    causal: str = ""  # "always", "never" or "switch"; empty until it is known
    causal_by_mask: bool = False  # the caller makes it causal
    masks: list[MaskForm] = field(default_factory=list)
    needs_masks: bool = False  # None will not do
    mask_problem: str = ""
    crosses: bool = False  # it can attend to another sequence
    own_value_size: bool = False
    cache: str = ""  # how its cache starts, if it has one
    cache_problem: str = ""
    choices: Choices = field(default_factory=Choices)
    tolerance: float = 3e-5
    design: dict[str, str | bool] = field(default_factory=dict)
    summary: str = ""
    inline: list[str] = field(default_factory=list)
    instances: dict[tuple[Size, bool | None], Instance] = field(default_factory=dict)
    steps: list[Attention] | None = None  # its first attention layer, traced once
    units: dict[tuple[Case, str], Unit] = field(default_factory=dict)

    @property
    def is_model(self) -> bool:
        return self.signature.tokens and self.kind != "positions"

    @property
    def is_batched(self) -> bool:
        return self.signature.layout not in UNBATCHED

    @property
    def is_orderless(self) -> bool:
        """Whether, with its causal switch off, nothing in it tells positions apart."""
        style = self.choices.styles["self"]
        return (
            self.causal != "always"
            and not style.rope
            and not style.window
            and self.design.get("positions", "none") == "none"
        )

    def varies(self, role: str) -> bool:
        """Whether the code takes this size from outside."""
        supplier = self.recipe.supplier
        return supplier is not None and role in supplier.used

    def in_layout(self, case: Case) -> Case:
        single = self.signature.layout.startswith("one ")
        return case.but(batch=case.batch if self.is_batched else 1, length=1 if single else case.length)

    def fit(self, case: Case) -> Case:
        """The nearest case that is valid input for this code."""
        case = self.in_layout(self.limits.apply(case))
        causal = case.causal if self.causal == "switch" else self.causal == "always"
        return case.but(causal=causal, masked=case.masked and bool(self.masks))

    def build(self, case: Case, flavour: str = "random") -> Unit:
        """The code at the case's size, in float64, with every weight drawn at random."""
        if self.problem is not None:
            raise self.problem
        try:
            if (case, flavour) not in self.units:
                self.units[case, flavour] = Unit(self, self.fit(case), flavour)
            return self.units[case, flavour]
        except Crash as crash:
            if crash.refusal and case != self.probe:
                raise NotApplicable("the code refuses this size") from crash
            raise

    def try_out(self, case: Case) -> Unit:
        """A unit for use while the design is still being learnt: it is not kept."""
        return Unit(self, self.fit(case))

    def untouched(self, case: Case) -> Unit:
        """The code as a user would make it: its own initial weights, float32, and dropout where it takes any."""
        return self.build(case, "fresh")
