"""The cases that the properties are tried on."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from typing import TYPE_CHECKING, Any

from ..harness import PROBE, Case

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

# Hypothesis starts from all ones, where most faults are invisible. These come before any drawn case.
EXAMPLES = (
    PROBE,  # all sizes differ
    PROBE.but(causal=True, masked=True, seed=2),
    PROBE.but(batch=4, masked=True, seed=3),  # as many samples as heads
    PROBE.but(batch=1, causal=True, seed=4),
    PROBE.but(length=1, keys=1, seed=5),
    PROBE.but(heads=1, head_size=16, layers=1, causal=True, seed=6),  # a quarter of the head is still several pairs
)
MAGNITUDES = (1.0, 0.5, 2.0)
INPUTS_PER_MODEL = 3  # in a pool of cases: to build a model and read its weights costs far more than to run it
STRIDE = 5  # Hypothesis draws runs of cases that differ in one field, and a pool keeps one of each run
# The largest batch, length, number of heads, head size and number of layers.
LARGEST = {False: (4, 11, 4, 8, 3), True: (6, 48, 8, 16, 4)}


@dataclass(frozen=True)
class Cases:
    """What an invariant needs of its cases. It lifts any case to one that will do, so all can share one pool."""

    least: dict[str, int] = field(default_factory=dict)
    exactly: dict[str, Any] = field(default_factory=dict)

    def lift(self, case: Case) -> Case:
        raised = {name: least for name, least in self.least.items() if getattr(case, name) < least}
        return case.but(**raised, **self.exactly) if raised or self.exactly else case


def cases(**wanted: Any) -> Cases:
    """`cases(min_length=2, causal=True)`: a lower bound, or a value, for any field of `Case`."""
    least = {name.removeprefix("min_"): value for name, value in wanted.items() if name.startswith("min_")}
    return Cases(least, {name: value for name, value in wanted.items() if not name.startswith("min_")})


@cache
def any_case(thorough: bool = False) -> SearchStrategy[Case]:
    from hypothesis import strategies as st

    batch, length, heads, head_size, layers = (st.integers(1, most) for most in LARGEST[thorough])
    return st.builds(
        Case, batch, length, length, heads, head_size, layers,
        st.sampled_from(MAGNITUDES), st.booleans(), st.booleans(), st.integers(0, 9999),
    )  # fmt: skip


def hypothesis_settings(examples: int, **more: Any) -> Any:
    from hypothesis import HealthCheck, Verbosity, settings

    more |= {"deadline": None, "suppress_health_check": list(HealthCheck), "verbosity": Verbosity.quiet}
    return settings(max_examples=examples, derandomize=False, report_multiple_bugs=False, **more)


def draw_cases(count: int, seed: int | None = None, thorough: bool = False) -> list[Case]:
    """`count` cases: the explicit examples, and then those that Hypothesis draws."""
    import hypothesis

    drawn: list[Case] = []

    @hypothesis_settings(STRIDE * max(count - len(EXAMPLES), 1), database=None, phases=[hypothesis.Phase.generate])
    @hypothesis.given(any_case(thorough))
    def collect(case: Case) -> None:
        drawn.append(case)

    (collect if seed is None else hypothesis.seed(seed)(collect))()
    drawn = drawn[::-STRIDE]  # from the end, since Hypothesis starts with the smallest
    sizes = drawn[::INPUTS_PER_MODEL]
    shared = [
        case.but(heads=size.heads, head_size=size.head_size, layers=size.layers)
        for case, size in zip(drawn, cycle(sizes))
    ]
    return [*EXAMPLES, *shared][:count]
