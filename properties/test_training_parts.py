"""What is true of every hand-written part of training, from the loss to the batches."""

from headcheck.suite import Case, invariant
from headcheck.suite.training import TRAINING_KINDS, Part


@invariant(of=TRAINING_KINDS)
def test_runs(part: Part, case: Case) -> None:
    """It runs on ordinary input."""
    part.run(case)
