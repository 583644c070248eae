"""Softmax turns a row of scores into weights."""

import torch

from headcheck.suite import Case, Subject, assert_finite, assert_matches, assert_same, cases, invariant, require


@invariant(of="softmax")
def test_matches_pytorch(subject: Subject, case: Case) -> None:
    """The output, and its gradient, equal those of `torch.softmax` over the last axis."""
    unit = subject.build(case)
    assert_matches(unit, lambda inputs: inputs.x.softmax(-1))


@invariant(of="softmax")
def test_rows_are_distributions(subject: Subject, case: Case) -> None:
    """No weight is negative, and each row sums to 1.

    That makes the output of attention an average of the values.
    """
    unit = subject.build(case)
    weights = unit(unit.input())
    require((weights >= 0).all(), f"Yours {float(weights.min()):.4f}, expected at least 0.")
    assert_same(weights.sum(-1), torch.ones(weights.shape[:-1], dtype=weights.dtype))


@invariant(
    of="softmax",
    when=lambda subject: subject.signature.having("axis") and subject.signature.layout in ("batch first", "unbatched"),
    cases=cases(min_batch=2, min_length=2, min_keys=2),
    needs="matches_pytorch",
)
def test_follows_its_axis(subject: Subject, case: Case) -> None:
    """Told the first axis, it equals `torch.softmax` over that one. The shift and the sum must both follow it."""
    unit = subject.build(case)
    yours, usual = (unit(unit.input().with_options(axis=axis)) for axis in (0, -1))
    if not yours.equal(usual):  # an axis that it ignores is a warning of its own
        assert_same(yours, unit.input().x.softmax(0 if subject.is_batched else 1), "PyTorch's")


@invariant(of="softmax", cases=cases(min_length=2, min_keys=2), fault="softmax-overflow")
def test_large_scores_stay_finite(subject: Subject, case: Case) -> None:
    """Adding a large number to a whole row changes nothing.

    `exp` overflows float32 at 89, and trained scores pass that. Each row needs a shift of its own.
    """
    unit = subject.build(case)
    inputs = unit.input()
    offsets = 2000.0 * (-1) ** torch.arange(case.length).view(1, -1, 1)
    shifted = unit(inputs.but(x=inputs.x + offsets))
    assert_finite(shifted)
    assert_same(shifted, unit(inputs), "without the shift", slack=100)  # float32 holds 2000 only to 1e-4
    assert_finite(unit(inputs.but(x=inputs.x * 1000)))
