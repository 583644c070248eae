"""A comparison from start to end: build both, map the weights, compare each stage, and drive the whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from torch import nn

from ..guard import guarded
from ..harness import Harness
from ..harness.building.recipe import exact_kernels
from ..harness.errors import DEBUG, RUN_FAILURES
from ..harness.weights import randomise
from ..kinds import ROWS
from ..loading.live import CellOf
from ..results import Report
from . import code, sizes
from .driving import Driver, Trial
from .forcing import Forcing, Row
from .library import Library, is_library_model
from .lineup import Run
from .outcome import Ledger, any_differs
from .real import Real, at_full_size, prepare
from .side import Refused, Side, Unlined
from .sizes import Sizes
from .transfer import WeightMap, find_map

T = TypeVar("T")
WHOLE = 30  # rounding grows with depth, so the whole model gets so many times a stage's tolerance


@contextmanager
def running() -> Iterator[None]:
    with guarded(math.inf), exact_kernels():
        yield


@contextmanager
def _recorded(ledger: Ledger) -> Iterator[None]:
    """Whatever stops a comparison, it does not pass."""
    try:
        yield
    except code.Broken as broken:
        ledger.broken(str(broken), broken.place)
    except Unlined as reason:
        ledger.unlined(str(reason))
    except RUN_FAILURES as failure:
        if DEBUG:
            raise
        ledger.unlined(f"One of the two does not run at the size that they share ({str(failure).rstrip('.')}).")
    except Refused:
        raise
    except Exception as error:  # ours, not the learner's
        if DEBUG:
            raise
        ledger.unlined(f"headcheck could not follow this code ({type(error).__name__}: {error}).")


def _trusted(find: Callable[[], T]) -> T:
    try:
        return find()
    except code.Broken as broken:
        raise Unlined(f"The trusted model is at fault{f' at {broken.place}' * bool(broken.place)}. {broken}") from None


def compare_live(mine: nn.Module, trusted: nn.Module, cell_of: CellOf = lambda file: None) -> tuple[Report, WeightMap]:
    """Only copies are run."""
    ledger, weights = Ledger(type(mine).__name__, type(trusted).__name__), WeightMap()
    with _recorded(ledger), running():
        own = code.live_subject(mine, cell_of)
        ledger.about(own)
        other = _trusted(lambda: code.live_subject(trusted, cell_of))
        own, other = _alike(own, other)
        causal = _is_causal(own, other)
        sides = code.live_side(own, causal), code.live_side(other, causal)
        driver = Driver(*sides)
        weights = _compare(ledger, driver, *map(Run, sides, driver.usual().inputs(*sides)))
    return ledger.finished(), weights


def map_between(mine: nn.Module, trusted: nn.Module) -> WeightMap:
    """Only the weight map, by the names of the weights. It is empty if the two cannot be lined up."""
    with _recorded(Ledger("", "")), running():
        own, other = _alike(code.live_subject(mine), _trusted(lambda: code.live_subject(trusted)))
        first, second = (code.live_side(subject, _is_causal(own, other)) for subject in (own, other))
        return find_map(Run(first, first.unit.input()), Run(second, second.unit.input()))
    return WeightMap()


def compare_paths(mine: str, trusted: str | Library, real: Real | None = None, component: str | None = None) -> Report:
    """With `real`, both are then built at full size."""
    library, name = (trusted, trusted.name) if isinstance(trusted, Library) else (None, trusted)
    ledger = Ledger(mine, name)
    with _recorded(ledger):
        library = library or (Library(name) if is_library_model(name) else None)
        if real and real.weights and library is None:
            raise Refused(f"{name} is code, and holds no weights. Leave out --weights, or name a saved model.")
        if real and library:
            prepare(real, library)
        with running():
            candidates = _named(code.components(mine), component, mine)
            ledger.about(candidates[0])
            pair = _with_library(candidates, library) if library else _with_code(candidates, name)
            ledger.about(pair.mine)
            _at_small_size(ledger, pair)
        if real is not None:
            at_full_size(ledger, pair, real, running)
    return ledger.finished()


def _named(candidates: list[Harness], component: str | None, path: str) -> list[Harness]:
    if chosen := [subject for subject in candidates if component in (None, subject.definition.name)]:
        return chosen
    raise Refused(f"{path} has no model called {component}. It has {', '.join(s.name for s in candidates)}.")


@dataclass
class Pair:
    """The learner's code, and the trusted model as something that can be built at any size."""

    mine: Harness
    real: Sizes
    library: Library | None = None
    theirs: Harness | None = None  # where it is code
    has_head: bool = True

    @property
    def causal(self) -> bool:
        return _is_causal(self.mine, self.theirs) if self.theirs else self.mine.kind != "encoder"

    def build_mine(self, size: Sizes, full: bool = False) -> Side:
        return code.built(self.mine, size, self.causal, self.library.settings if self.library else {}, full)

    def build_theirs(self, size: Sizes, full: bool = False, model: nn.Module | None = None) -> Side:
        if self.library is None:
            assert self.theirs is not None
            side = code.built(self.theirs, size, self.causal, {}, full)
        else:
            model = model or self.library.model(size, self.mine.kind, self.has_head)
            if type(model) not in self.library.harnesses:
                self.library.harnesses[type(model)] = _trusted(lambda: code.live_subject(model))
            side = code.adopted(self.library.harnesses[type(model)], model, size, self.causal)
            side.config = self.library.file
            randomise([] if full else side.weights, size["width"], seed=0)
        side.context = self.real.get("context", side.context)
        side.shrunk = size.get("window") != self.real.get("window")
        return side


def _with_library(candidates: list[Harness], library: Library) -> Pair:
    models = [subject for subject in candidates if ROWS[subject.kind].takes == "tokens"]
    if not models:
        raise Unlined(
            f"{library.name} is a whole model, and {candidates[0].name} is only a part of one. To compare parts, "
            "build both and call headcheck.compare(mine, trusted)."
        )
    paired = [subject for subject in models if (subject.kind == "encoder_decoder") == library.config.is_encoder_decoder]
    wanted = [subject for subject in paired if subject.kind == "gpt"] or paired or models
    return Pair(code.usable(wanted[0]), library.sizes, library)


def _with_code(candidates: list[Harness], trusted: str) -> Pair:
    others = _trusted(lambda: code.components(trusted))
    own = code.usable(candidates[0])
    other = next((s for s in others if ROWS[s.kind].family == ROWS[own.kind].family), others[0])
    own, other = _alike(own, _trusted(lambda: code.usable(other)))
    return Pair(own, code.sizes_of(other, own), theirs=other)


def _alike(mine: Harness, theirs: Harness) -> tuple[Harness, Harness]:
    own, other = (ROWS[subject.kind] for subject in (mine, theirs))
    if (own.takes, own.paired) != (other.takes, other.paired):
        raise Unlined(f"They take different inputs: {mine.name} ({own.title}) and {theirs.name} ({other.title}).")
    return code.as_causal_as(mine, theirs), code.as_causal_as(theirs, mine)


def _is_causal(mine: Harness, theirs: Harness) -> bool:
    """A switch is set to what the other side does."""
    return next((s.causal == "always" for s in (theirs, mine) if s.causal != "switch"), True)


def _at_small_size(ledger: Ledger, pair: Pair) -> None:
    """A size that one side cannot take is given to the other."""
    asked, own = sizes.small(pair.real, pair.mine), sizes.own_sizes(pair.mine)
    theirs = None if pair.library else pair.build_theirs(asked)
    if theirs is not None:
        fixed = {
            r: size for r, size in sizes.measured(Run(theirs, theirs.unit.input())).items() if size != asked.get(r)
        }
        pair.real |= {
            r: size * pair.real["width"] // asked["width"] if "hidden" in r else size for r, size in fixed.items()
        }
        asked |= fixed
    mine = pair.build_mine(sizes.for_mine(asked, pair.real, pair.mine))
    first = Run(mine, mine.unit.input())
    got, pair.has_head = sizes.measured(first), first.wiring.head is not None
    if theirs is None or asked | got != asked:
        groups = max(asked["kv_heads"] * got.get("heads", asked["heads"]) // asked["heads"], 1)
        theirs = pair.build_theirs(asked | got | {"kv_heads": groups})
    driver = Driver(mine, theirs)
    other = Run(theirs, driver.usual(asked.get("window")).inputs(mine, theirs)[1])
    ledger.sizes([*sizes.stubborn(got, asked, pair.real, first, other), *sizes.overruled(own, pair.real, first, other)])
    _compare(ledger, driver, first, other)


def _compare(ledger: Ledger, driver: Driver, first: Run, trusted: Run) -> WeightMap:
    """`first` is any run of the learner's model, to read its weights from."""
    mine, theirs = driver.mine, driver.theirs
    tolerance = max(side.unit.subject.tolerance for side in (mine, theirs))
    ledger.parity.size = sizes.in_words(sizes.measured(trusted))
    weights = find_map(first, trusted)
    weights.copy()

    def stages(trial: Trial | None = None) -> tuple[list[Row], Run]:
        inputs = trial.inputs(mine, theirs) if trial else (mine.given(trusted.inputs.but(masks={})), trusted.inputs)
        run = Run(mine, inputs[0])
        return Forcing(run, Run(theirs, inputs[1]) if trial else trusted, weights, tolerance).rows(), run

    rows, run = stages()
    if any_differs(rows):
        ledger.stages(rows)
        return weights
    mismatch = driver.search((run.wiring.squashed, trusted.wiring.squashed), WHOLE * tolerance)
    in_a_pass = mismatch is not None and mismatch.crash is None and not mismatch.trial.prefill
    ledger.stages(*((stages(mismatch.trial)[0], str(mismatch.trial)) if mismatch and in_a_pass else (rows, "")))
    ledger.driven(driver, mismatch)
    return weights
