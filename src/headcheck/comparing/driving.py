"""Lets Hypothesis drive both whole models: batches, lengths, repeated tokens, padding, and a cache."""

from __future__ import annotations

from dataclasses import dataclass

import hypothesis
import torch
from hypothesis import strategies as st

from ..harness import Inputs
from ..harness.errors import RUN_FAILURES, Crash
from ..harness.using.caching import in_pieces
from .forcing import as_logits, gap
from .side import Side

EXAMPLES = 20
SHORT = 16
LENGTHS = (64, 48, 32, 24, 16, 11, 8, 5)


@dataclass(frozen=True)
class Trial:
    lengths: tuple[int, ...]  # of each sample. The shorter ones are padded
    prefill: int = 0  # with a cache: so many tokens at once, and then one at a time
    repeats: bool = False  # every token is the same
    seed: int = 0
    flip: bool = False  # not causal, where both have a switch

    def __str__(self) -> str:
        sizes = " and ".join(map(str, self.lengths if len(set(self.lengths)) > 1 else self.lengths[:1]))
        samples = f"{len(self.lengths)} samples of " * (len(self.lengths) > 1)
        cache = f", {self.prefill} at once and then one at a time, with the cache" * bool(self.prefill)
        ways = ", all the same" * self.repeats + ", not causal" * self.flip
        return f"{samples}{sizes} token{'s' * (sizes != '1')}{ways}{cache}"

    def inputs(self, mine: Side, theirs: Side) -> tuple[Inputs, Inputs]:
        length = max(self.lengths)
        drawer = min(theirs, mine, key=lambda side: side.unit.subject.limits.vocabulary)
        drawn = drawer.unit.at(batch=len(self.lengths), length=length, seed=self.seed, masked=False).input()
        drawn = drawn.but(masks={}, x=drawn.x[:, :1].expand_as(drawn.x) if self.repeats else drawn.x)
        real = torch.arange(length) < torch.tensor(self.lengths)[:, None] if min(self.lengths) < length else None
        return mine.given(drawn, real, self.flip), theirs.given(drawn, real, self.flip)


@dataclass
class Mismatch(Exception):
    trial: Trial
    gap: float = torch.inf
    crash: Exception | None = None


class Driver:
    def __init__(self, mine: Side, theirs: Side) -> None:
        self.mine, self.theirs, self.count = mine, theirs, 0
        subjects = [side.unit.subject for side in (mine, theirs)]
        self.batch = 3 if all(subject.is_batched for subject in subjects) else 1
        self.pads = self.batch > 1 and bool(mine.padding and theirs.padding)
        self.switches = mine.switches and theirs.switches
        self.caches = all(subject.cache for subject in subjects)
        self.longest = next((length for length in LENGTHS if self._runs(length)), subjects[0].probe.length)

    def _runs(self, length: int) -> bool:
        try:
            for side, inputs in zip(
                (self.mine, self.theirs), Trial((length,)).inputs(self.mine, self.theirs), strict=True
            ):
                side.unit.afresh(inputs)
        except RUN_FAILURES:
            return False
        return True

    def usual(self, window: int | None = None) -> Trial:
        """Longer than any short window, and with no two sizes alike."""
        wanted = window + 3 if window and 10 < window < self.longest else 13
        return Trial((min(wanted, self.longest),) * self.batch, seed=1)

    def search(self, ends: tuple[str, str], tolerance: float) -> Mismatch | None:
        """The smallest input on which the two disagree."""
        whole = (self.longest,) * self.batch
        short = min(self.longest, 7)
        fixed = [Trial(whole[:1]), Trial((short, 2, 4)[: self.batch] if self.pads else (short,), flip=self.switches)]
        fixed += [Trial((short,) * min(self.batch, 2), prefill=2)] * self.caches
        found: list[Mismatch] = []

        def agrees(trial: Trial) -> bool:
            self.count += 1
            mismatch = self._try(trial, ends, tolerance)
            found.extend([mismatch] if mismatch else [])
            return mismatch is None

        sound = all(map(agrees, fixed))  # the longest input is among these, so the drawn ones can be short

        @hypothesis.settings(
            max_examples=EXAMPLES if sound else 5 * EXAMPLES,
            database=None,
            deadline=None,
            derandomize=True,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
            report_multiple_bugs=False,
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(self._trials(SHORT if sound else self.longest))
        def holds(trial: Trial) -> None:
            assert agrees(trial)

        try:
            holds()
        except (AssertionError, hypothesis.errors.Flaky):
            if not found:
                raise
        return found[-1] if found else None

    def _trials(self, most: int) -> st.SearchStrategy[Trial]:
        lengths = st.integers(1, min(self.longest, most))
        even = st.builds(lambda length, batch: (length,) * batch, lengths, st.integers(1, self.batch))
        shapes = even | st.lists(lengths, min_size=2, max_size=3).map(tuple) if self.pads else even
        flips = st.booleans() if self.switches else st.just(False)
        trials = st.builds(Trial, shapes, st.just(0), st.booleans(), st.integers(0, 99), flips)
        if not self.caches:
            return trials
        steps = st.tuples(st.integers(1, min(self.longest - 4, 20)), st.integers(1, 4), st.integers(1, self.batch))
        return trials | steps.map(lambda drawn: Trial((drawn[0] + drawn[1],) * drawn[2], prefill=drawn[0]))

    def _try(self, trial: Trial, ends: tuple[str, str], tolerance: float) -> Mismatch | None:
        own, other = trial.inputs(self.mine, self.theirs)
        try:
            expected = as_logits(_output(self.theirs, other, trial), *ends[::-1])
        except RUN_FAILURES:  # it is no valid input
            return None
        try:
            apart = gap(as_logits(_output(self.mine, own, trial), *ends), expected, own.rows())
        except RUN_FAILURES as failure:
            return None if isinstance(failure, Crash) and failure.refusal else Mismatch(trial, crash=failure)
        return Mismatch(trial, apart) if apart > tolerance else None


def _output(side: Side, inputs: Inputs, trial: Trial) -> torch.Tensor:
    unit = side.unit.at(batch=len(trial.lengths), length=max(trial.lengths))
    if trial.prefill:
        return in_pieces(unit, inputs, range(trial.prefill, max(trial.lengths) + 1))[
            :, trial.prefill - 1 - max(trial.lengths) :
        ]
    output = unit.afresh(inputs)
    return output[:, None] if output.ndim == 2 else output
