"""A feed-forward is a small network that each token passes through alone. test_norm.py holds what the two share."""

from headcheck.suite import Case, Subject, assert_differs, cases, invariant


@invariant(of=["feed_forward", "moe"], cases=cases(min_length=4, min_head_size=2))
def test_is_not_affine(subject: Subject, case: Case) -> None:
    """f(x) + f(0) differs from f(2x) + f(-x), as it could not for an affine map.

    Two linear layers with nothing between them are one linear layer, however wide the middle is.
    """
    unit = subject.build(case)
    at_one, at_minus_one, at_zero, at_two = (unit(unit.input().scaled(factor)) for factor in (1, -1, 0, 2))
    assert_differs(unit, at_one + at_zero, at_minus_one + at_two, "The activation", rounding=subject.tolerance)
