"""All that the properties of training parts need besides the rest of `suite`, and the means to run them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..harness import Case, Crash, NotApplicable, Unbound
from ..training import KINDS as TRAINING_KINDS
from ..training import Part
from ..training.backward import Backward
from ..training.batchers import Batcher
from ..training.clipping import Clip
from ..training.elementwise import Activation, Dropout
from ..training.layers import Embedding, Linear
from ..training.losses import Loss, extreme
from ..training.optimizers import Optimizer
from ..training.part import TOLERANCE, OtherThing, close
from ..training.samplers import Sample, Sampler
from ..training.schedules import Schedule
from ..training.updates import joined
from .compare import Mismatch, tolerance
from .invariant import Invariant
from .strategies import EXAMPLES, any_case, hypothesis_settings

__all__ = [
    "TRAINING_KINDS", "Activation", "Backward", "Batcher", "Clip", "Crash", "Dropout", "Embedding", "Linear", "Loss",
    "Optimizer", "Part", "Sample", "Sampler", "Schedule", "close", "extreme", "joined",
]  # fmt: skip


@dataclass
class Failure:
    case: Case
    error: Mismatch | Crash


class Search:
    """Looks for a case on which one invariant fails for one part."""

    def __init__(self, item: Invariant, part: Part) -> None:
        self.item, self.part = item, part
        self.examples = 0
        self.failure: Failure | None = None
        self.skipped = "it does not apply to this design"

    def replay(self, cases: Sequence[Case]) -> None:
        with contextlib.suppress(Mismatch, Crash):
            for case in cases[: self.part.most_cases]:
                self._try(case)

    def explore(self, examples: int, thorough: bool, seed: int | None) -> None:
        """The explicit cases, and then Hypothesis's. A failure among the first is kept unless it finds a smaller."""
        import hypothesis

        self.replay(EXAMPLES)
        left = min(examples, self.part.most_cases or examples) - len(EXAMPLES)
        first = self.failure

        @hypothesis_settings(max(left, 1), database=None, phases=["generate", "shrink"])
        @hypothesis.given(any_case(thorough))
        def holds(case: Case) -> None:
            self._try(case, lambda error: first is None or type(error) is type(first.error))

        with contextlib.suppress(Mismatch, Crash, hypothesis.errors.Flaky):
            if left > 0:
                (holds if seed is None else hypothesis.seed(seed)(holds))()

    def _try(self, case: Case, counts: Callable[[Exception], bool] = lambda error: True) -> None:
        case = self.item.cases.lift(case)
        self.part.caller.reseed(case.seed)
        tolerance.set(TOLERANCE)
        try:
            self.item.function(self.part, case)  # type: ignore[arg-type]
        except (NotApplicable, Unbound, OtherThing) as reason:
            self.skipped = str(reason)
        except (Mismatch, Crash) as error:
            if isinstance(error, Crash) and not self.part.owns(error):
                self.skipped = f"it does not take the input that headcheck thought of ({error})"
            elif counts(error):
                self.failure = Failure(case, error)
                raise
        else:
            self.examples += 1
