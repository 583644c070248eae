"""A sampler is judged by how often it draws each token, not by its random stream, so any method passes.

Shares are compared by Chernoff's bound. A correct sampler fails a whole run less than once in a million.
"""

from torch import Tensor

from headcheck.suite import Case, Mismatch, invariant, require
from headcheck.suite.training import Sample, Sampler


def assert_follows(sample: Sample, expected: Tensor, setting: str = "") -> None:
    if (token := sample.surprising(expected)) is not None:
        raise Mismatch(
            f"{setting}Token {token} has a share of {sample.shares[token]:.3f}, expected {expected[token]:.3f}."
        )


def assert_keeps(kept: list[int], likeliest: Tensor, setting: str) -> None:
    expected = sorted(likeliest.tolist())
    require(kept == expected, f"With {setting} it draws {kept or 'nothing'}, expected the tokens {expected}.")


@invariant(of="sampler")
def test_follows_softmax(sampler: Sampler, case: Case) -> None:
    """At a temperature of 1 and with no cut, each token is drawn as often as softmax says."""
    logits = sampler.logits(case)
    assert_follows(sampler.sample(logits), logits.softmax(-1))


@invariant(
    of="sampler", when=lambda sampler: sampler.takes("temperature"), needs="follows_softmax", fault="temperature-wrong"
)
def test_temperature_divides_the_logits(sampler: Sampler, case: Case) -> None:
    """At a temperature T, tokens follow `softmax(logits / T)`.

    A low one sharpens the distribution, and a high one flattens it.
    """
    temperature = (2.5, 0.25)[case.seed % 2]
    logits = sampler.logits(case) * max(temperature, 1) ** 2
    sample = sampler.sample(logits, temperature=temperature)
    assert_follows(sample, (logits / temperature).softmax(-1), f"The temperature is {temperature}. ")


@invariant(of="sampler", when=lambda sampler: sampler.takes("k"), needs="follows_softmax", fault="top-k-wrong")
def test_top_k_keeps_the_k_likeliest(sampler: Sampler, case: Case) -> None:
    """Exactly the k likeliest tokens are drawn, in their old proportions."""
    logits, k = sampler.logits(case), (3, 2, 1)[case.seed % 3]
    likeliest = logits.topk(k).indices
    sample = sampler.cut(logits, k=k)
    assert_keeps(sample.tokens, likeliest, f"k = {k}")
    assert_follows(sample, logits.new_zeros(len(logits)).scatter(0, likeliest, logits[likeliest].softmax(-1)))


@invariant(of="sampler", when=lambda sampler: sampler.takes("p"), needs="follows_softmax", fault="top-p-wrong")
def test_top_p_keeps_the_smallest_set_that_reaches_p(sampler: Sampler, case: Case) -> None:
    """The likeliest tokens are kept up to and including the one that crosses p, in their old proportions.

    So the set is never empty, however small p is.
    """
    logits, kept = sampler.logits(case), (2, 3, 1)[case.seed % 3]
    ranked, order = logits.softmax(-1).sort(descending=True)
    p = round(float(ranked[:kept].sum() - ranked[kept - 1] / 2), 2)
    sample = sampler.cut(logits, p=p)
    assert_keeps(sample.tokens, order[:kept], f"p = {p}")
    assert_follows(sample, logits.new_zeros(len(logits)).scatter(0, order[:kept], ranked[:kept] / ranked[:kept].sum()))
