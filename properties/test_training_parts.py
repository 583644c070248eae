"""What is true of every hand-written part of training, from the loss to the batches."""

from math import inf

from headcheck.suite import Case, invariant, require, some
from headcheck.suite.training import TRAINING_KINDS, Part

LIMITS = {"rate": inf, "eps": inf, "decay": inf, "betas": 1, "smoothing": 1}


@invariant(of=TRAINING_KINDS)
def test_runs(part: Part, case: Case) -> None:
    """It runs on ordinary input."""
    part.run(case)


def numbers_in(setting: object) -> list[float]:
    held = setting if isinstance(setting, tuple | list) else [setting]
    return [number for number in held if type(number) is float]  # a whole -1 may stand for "not set"


@invariant(of=["optimizer", "loss"])
def test_its_own_settings_are_in_range(part: Part, case: Case) -> None:
    """No rate, epsilon or weight decay of its own is negative, and a beta or a smoothing is also below 1.

    The other checks choose the settings themselves. A negative rate climbs the loss, and a beta of 1 never learns.
    """
    found = [(role, number) for role in LIMITS for number in numbers_in(part.own(role))]
    for role, number in some(found, "it has no such setting of its own"):
        require(0 <= number < LIMITS[role], f"Its own {role} setting is {number:g}.")
