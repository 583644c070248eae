"""The cases that the properties are tried on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import hypothesis
from hypothesis import HealthCheck, Verbosity
from hypothesis import strategies as st
from hypothesis.strategies import DrawFn, SearchStrategy

from ..harness import PROBE, Case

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
POOL = 24  # the most cases that are drawn as one example
PEAKS = tuple(100.0 * 2**power for power in range(9))  # from where `exp` overflows float32, to the end of float16
MODEL = ("heads", "head_size", "layers")  # the fields that a build depends on
# The largest batch, length, number of heads, head size and number of layers.
LARGEST = {False: (4, 11, 4, 8, 3), True: (6, 48, 8, 16, 4)}


@dataclass(frozen=True)
class Cases:
    """What an invariant needs of its cases. It lifts any case to one that will do, so all can share one pool."""

    least: dict[str, int] = field(default_factory=dict)
    exactly: dict[str, Any] = field(default_factory=dict)

    def lift(self, case: Case) -> Case:
        """What is too small becomes the probe's, and not the least that would do, so checks share the lifted cases."""
        small = {name for name, least in self.least.items() if getattr(case, name) < least}
        small |= set(MODEL) - self.least.keys() if small & set(MODEL) else set()
        raised = {name: max(getattr(PROBE, name), self.least.get(name, 0)) for name in small}
        return case.but(**raised | self.exactly) if raised or self.exactly else case


def cases(**wanted: Any) -> Cases:
    """`cases(min_length=2, causal=True)`: a lower bound, or a value, for any field of `Case`."""
    least = {name.removeprefix("min_"): value for name, value in wanted.items() if name.startswith("min_")}
    return Cases(least, {name: value for name, value in wanted.items() if not name.startswith("min_")})


@st.composite
def any_case(draw: DrawFn, model: tuple[int, int, int], length: int, thorough: bool) -> Case:
    """What people get wrong: padding by sample, any mask, repeated tokens, large scores, and the order of calls."""
    batches, longest = LARGEST[thorough][:2]
    batch, keys = draw(st.integers(1, batches)), draw(st.integers(1, longest))
    return Case(
        batch, length, keys, *model,
        magnitude=draw(st.sampled_from(MAGNITUDES)),
        causal=draw(st.booleans()),
        masked=draw(st.booleans()),
        seed=draw(st.integers(0, 9999)),
        padding=draw(st.tuples(*[st.integers(0, length - 1)] * batch)),
        hidden=draw(st.tuples(*[st.integers(0, 2 ** max(length, keys) - 1)] * max(length, batch))),
        repeats=tuple(sorted(draw(st.sets(st.integers(2, longest), max_size=2)))),
        peak=draw(st.sampled_from(PEAKS)),
        calls=tuple(draw(st.lists(st.integers(0, 4), min_size=2, max_size=8))),
    )  # fmt: skip


@st.composite
def any_pool(draw: DrawFn, count: int, thorough: bool) -> list[Case]:
    """Cases that take the lengths in turn, since some faults show at only one."""
    _, longest, heads, head_size, layers = LARGEST[thorough]
    size = -(-count // INPUTS_PER_MODEL)
    model = st.tuples(st.integers(1, heads), st.integers(1, head_size), st.integers(1, layers))
    models = draw(st.lists(model, min_size=size, max_size=size, unique=True))
    lengths = draw(st.permutations(range(1, longest + 1)))
    return [draw(any_case(models[at % size], lengths[at % longest], thorough)) for at in range(count)]


def hypothesis_settings(examples: int, **more: Any) -> hypothesis.settings:
    more |= {"deadline": None, "suppress_health_check": list(HealthCheck), "verbosity": Verbosity.quiet}
    return hypothesis.settings(max_examples=examples, derandomize=False, report_multiple_bugs=False, **more)


def draw_cases(count: int, seed: int | None = None, thorough: bool = False) -> list[Case]:
    """`count` cases: the explicit examples, and then those that Hypothesis draws."""
    drawn = list(EXAMPLES)
    while len(drawn) < count:
        pool = any_pool(min(count - len(drawn), POOL), thorough)
        drawn += _random_example(pool, None if seed is None else seed * 1000 + len(drawn))
    return drawn[:count]


def _random_example(strategy: SearchStrategy[list[Case]], seed: int | None) -> list[Case]:
    """The second of a run. The first is all ones, and later ones may be copies with a small change."""
    examples: list[list[Case]] = []

    @hypothesis_settings(2, database=None, phases=["generate"])
    @hypothesis.given(strategy)
    def collect(example: list[Case]) -> None:
        examples.append(example)

    (collect if seed is None else hypothesis.seed(seed)(collect))()
    return examples[-1]
