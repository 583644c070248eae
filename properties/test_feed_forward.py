"""A feed-forward is a small network that each token passes through alone. test_norm.py holds what the two share."""

from collections.abc import Callable

from torch import Tensor

from headcheck.binding import Inputs
from headcheck.suite import Case, Subject, assert_differs, cases, invariant


@invariant(of="feed_forward", cases=cases(min_length=4, min_head_size=2))
def test_is_not_affine(subject: Subject, case: Case) -> None:
    """f(x) + f(0) differs from f(2x) + f(-x), as it could not for an affine map.

    Two linear layers with nothing between them are one linear layer, however wide the middle is.
    """
    unit = subject.build(case)
    points = [unit.input().scaled(factor) for factor in (1, -1, 0, 2)]

    def both_ways(run: Callable[[Inputs], Tensor]) -> tuple[Tensor, Tensor]:
        at_one, at_minus_one, at_zero, at_two = map(run, points)
        return at_one + at_zero, at_minus_one + at_two

    assert_differs(*both_ways(unit), lambda: both_ways(unit.expected), "The activation")
