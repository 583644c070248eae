"""A backward pass must give the derivative of the forward pass beside it, whatever that computes."""

from headcheck.suite import Case, invariant, require
from headcheck.suite.training import Backward


@invariant(of="backward", fault="backward-wrong")
def test_matches_the_slope_of_its_forward_pass(backward: Backward, case: Case) -> None:
    """Each gradient predicts how the output changes when that input or weight is nudged.

    That is all that a gradient means, so no formula is needed.
    """
    for slope in backward.slopes(case):
        require(
            slope.agrees,
            f"For `{slope.name}`, backward gives a slope of {slope.yours:.4f}, and forward {slope.measured:.4f}.",
        )
