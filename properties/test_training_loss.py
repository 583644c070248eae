"""Cross-entropy is minus the log of the probability that the model gave to the right token."""

from headcheck.suite import Case, assert_finite, assert_same, invariant
from headcheck.suite.training import Loss, extreme


@invariant(of="loss")
def test_matches_cross_entropy(loss: Loss, case: Case) -> None:
    """It equals `F.cross_entropy`, as a mean, as a sum or token by token.

    A wrong loss still goes down, so training gives no sign of it.
    """
    scores = loss.scores(case)
    yours = loss(scores)
    assert_same(yours, loss.expected(scores, nearest=yours), "PyTorch's")


@invariant(of="loss", needs="matches_cross_entropy")
def test_gradient_matches_cross_entropy(loss: Loss, case: Case) -> None:
    """Its gradient for the logits equals that of `F.cross_entropy`.

    The gradient is all that training ever sees of the loss.
    """
    yours, expected = loss.gradients(loss.scores(case))
    assert_same(yours, expected, "PyTorch's", slack=10)


@invariant(
    of="loss", when=lambda loss: loss.way.given == "logits", needs="matches_cross_entropy", fault="loss-overflow"
)
def test_large_logits_stay_finite(loss: Loss, case: Case) -> None:
    """The loss is finite however large the logits are.

    `exp` overflows float32 at 89, and a probability that rounds to 0 has no log.
    """
    scores = loss.scores(case)
    for logits in extreme(scores.logits):
        assert_finite(loss(scores.but(logits=logits)))


@invariant(of="loss", when=lambda loss: loss.ignores, needs="matches_cross_entropy", fault="loss-counts-ignored")
def test_ignored_targets_do_not_count(loss: Loss, case: Case) -> None:
    """Ignored targets add nothing to the loss, nor to the count that it is divided by.

    Otherwise the amount of padding in a batch sets the size of its step.
    """
    scores = loss.scores(case, ignoring=True)
    yours = loss(scores)
    assert_same(yours, loss.expected(scores, nearest=yours), "PyTorch's")


@invariant(of="loss", when=lambda loss: loss.smooths, needs="matches_cross_entropy")
def test_smoothing_matches_cross_entropy(loss: Loss, case: Case) -> None:
    """With label smoothing, it equals `F.cross_entropy` with the same smoothing.

    Whether the right token shares in the smoothing makes too little difference to count.
    """
    scores = loss.scores(case).but(smoothing=0.2)
    yours = loss(scores)
    assert_same(yours, loss.expected(scores, nearest=yours), "PyTorch's", slack=10)
