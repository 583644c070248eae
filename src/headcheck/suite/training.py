"""All that the properties of training parts need besides the rest of `suite`, and the means to run them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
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
from .shrinking import smallest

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

    def shrink(self) -> None:
        """Put the smallest case that fails in the same way in place of the one that was found."""
        first, failures = self.failure, dict[Case, Failure | None]()

        def fails(case: Case) -> bool:
            self.failure = None
            self.replay([case])
            failures[case] = self.failure
            return first is not None and self.failure is not None and type(self.failure.error) is type(first.error)

        if first is not None:
            self.failure = (
                failures.get(smallest(first.case, self.item.cases.least, fails, self.item.cases.lift)) or first
            )

    def _try(self, case: Case) -> None:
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
            else:
                self.failure = Failure(case, error)
                raise
        else:
            self.examples += 1
