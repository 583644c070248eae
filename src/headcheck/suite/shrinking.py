"""Hands a failing case to Hypothesis's shrinker.

The case may come from anywhere: the pool, a state machine, an assignment's stored cases. Hypothesis shrinks only what
it drew itself, so it is given a strategy for the cases that are no larger, whose greatest example is this case.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress

import hypothesis
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.strategies import SearchStrategy

from ..harness import Case
from .strategies import hypothesis_settings

MOST_TRIES = 150  # each builds and runs the code. Counted, and not timed, so that every machine ends at the same case
SIZES = ("layers", "heads", "batch", "length", "keys", "head_size")  # the dearest first: it is shrunk in this order


class _StillFails(Exception):
    pass


def smallest(case: Case, least: Mapping[str, int], fails: Callable[[Case], bool], fit: Callable[[Case], Case]) -> Case:
    """`fit` gives the case that is really run in place of another."""
    known: dict[Case, bool] = {}
    best, candidates = case, _up_to(case, least)

    @hypothesis_settings(1, database=InMemoryExampleDatabase(), phases=["reuse", "shrink"])
    @hypothesis.given(st.data())
    def holds(data: st.DataObject) -> None:
        nonlocal best
        candidate = fit(data.draw(candidates))
        if not known:  # older versions take a stored failure that replays to its last choice as shrunk already
            data.draw(st.booleans())
        if candidate not in known:
            known[candidate] = len(known) < MOST_TRIES and fails(candidate)
        if known[candidate]:
            best = candidate  # Hypothesis ends by running its smallest once more
            raise _StillFails

    with suppress(_StillFails):
        # All ones are the greatest choices. The failure goes into the database, from which the next run shrinks it.
        holds.hypothesis.fuzz_one_input(b"\xff" * 4096)  # type: ignore[attr-defined]
    with suppress(_StillFails):
        holds()
    return best


def _up_to(case: Case, least: Mapping[str, int]) -> SearchStrategy[Case]:
    def number(most: int, fewest: int = 0) -> SearchStrategy[int]:
        """Its range is a power of two, so that bytes of all ones stand for the greatest."""
        return st.integers(0, 2 ** max(most - fewest, 1).bit_length() - 1).map(lambda more: min(fewest + more, most))

    def some_of(values: tuple[int, ...], fewest: int) -> SearchStrategy[tuple[int, ...]]:
        """Each may go, or get smaller."""
        items = [st.tuples(number(1), number(value, fewest)) for value in values]
        return st.tuples(*items).map(lambda pairs: tuple(value for kept, value in pairs if kept))

    def default_or(name: str, values: SearchStrategy[object] | None = None) -> SearchStrategy[object]:
        """The default is the simplest, so a field that plays no part is left out of the finding."""
        own, default = getattr(case, name), getattr(Case(), name)
        if own == default:
            return st.just(own)
        pairs = st.tuples(number(1), st.just(own) if values is None else values)
        return pairs.map(lambda pair: pair[1] if pair[0] else default)

    rows = {name: st.tuples(*map(number, getattr(case, name) or ())) for name in ("padding", "hidden")}
    return st.builds(
        case.but,
        **{name: default_or(name) for name in ("magnitude", "peak", "causal", "masked")},
        **{name: default_or(name, numbers.map(_without_last_zeros)) for name, numbers in rows.items()},
        calls=default_or("calls", some_of(case.calls or (), 1)),
        repeats=some_of(case.repeats, 2),
        **{name: number(getattr(case, name), least.get(name, 1)) for name in SIZES},
    )


def _without_last_zeros(values: tuple[int, ...]) -> tuple[int, ...]:
    return values[: max((at + 1 for at, value in enumerate(values) if value), default=0)]
