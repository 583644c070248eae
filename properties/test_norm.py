"""A norm rescales each token's features by that token's own statistics."""

from contextlib import suppress

from headcheck.suite import (
    Case,
    NotApplicable,
    Subject,
    assert_exact,
    assert_finite,
    assert_gradients_are_slopes,
    assert_matters,
    assert_same,
    cases,
    invariant,
    require,
)
from headcheck.suite.uses import Statistics, statistics_of


@invariant(of=["norm", "feed_forward", "moe"])
def test_matches_pytorch(subject: Subject, case: Case) -> None:
    """The output and gradients equal those of PyTorch's own operations, given the same weights."""
    unit = subject.build(case)
    assert_exact(unit.judged().verdicts, subject)
    with suppress(NotApplicable):  # the output has been compared
        assert_gradients_are_slopes(unit)


def statistics(subject: Subject, case: Case) -> Statistics:
    found = statistics_of(subject.build(case).anatomy.norms[0], subject.tolerance)
    if found is None:
        raise NotApplicable("it is neither a layer norm nor an RMS norm")
    return found


@invariant(of=["norm", "feed_forward", "moe"], cases=cases(min_length=2))
def test_each_position_is_treated_alone(subject: Subject, case: Case) -> None:
    """A token's output depends on that token, and on no other.

    Only attention may move information between positions. Anything else would pass by the causal mask.
    """
    unit = subject.build(case)
    inputs = unit.input()
    changed = inputs.changed(slice(1, None))
    before, after = unit(inputs), unit(changed)
    assert_same(after[:, 0], before[:, 0], "before the other tokens changed")
    assert_matters(unit, changed, "A token's own input")


@invariant(of="norm", fault="norm-unbiased-variance")
def test_variance_is_over_n(subject: Subject, case: Case) -> None:
    """The variance is divided by the width, as in `nn.LayerNorm`.

    `torch.var` and `torch.std` divide by one less unless they are told otherwise.
    """
    require(
        not statistics(subject, case).unbiased,
        f"Yours divides by {case.width - 1}, PyTorch's by {case.width}.",
    )


@invariant(of="norm", fault="norm-eps-outside-sqrt")
def test_epsilon_is_under_the_root(subject: Subject, case: Case) -> None:
    """Epsilon is added to the variance, before the root is taken.

    The root has no finite gradient at 0, so an epsilon outside it does not protect the backward pass.
    """
    require(
        not statistics(subject, case).eps_outside,
        "Yours is root(variance) + eps, PyTorch's root(variance + eps).",
    )


@invariant(of="norm", needs="matches_pytorch", fault="norm-eps-missing")
def test_a_constant_row_stays_finite(subject: Subject, case: Case) -> None:
    """A row of zeros, such as a padding embedding, gives no NaN."""
    unit = subject.build(case)
    assert_finite(unit(unit.input().scaled(0)))
