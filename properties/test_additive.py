"""Additive (Bahdanau) attention scores each pair with a small network. The rest is as in any attention."""

import torch

from headcheck.suite import (
    Case,
    NotApplicable,
    Subject,
    Unbound,
    assert_matters,
    assert_same,
    cases,
    invariant,
    require,
)
from headcheck.suite.peeking import additive_weights
from headcheck.suite.uses import additive_output


@invariant(of="additive")
def test_matches_closed_form(subject: Subject, case: Case) -> None:
    """The weights are softmax(v . tanh(W query + U key)) over the keys, and the output averages the values by them."""
    unit = subject.build(case)
    assert_same(unit(unit.input()), additive_output(unit, unit.input()), "the closed form")


@invariant(of="additive", cases=cases(min_keys=2))
def test_weights_are_distributions(subject: Subject, case: Case) -> None:
    """No attention weight is negative, and each query's weights sum to 1."""
    weights = additive_weights(subject.build(case))
    require((weights >= 0).all(), f"Yours {float(weights.min()):.4f}, expected at least 0.")
    assert_same(weights.sum(-1), torch.ones(weights.shape[:-1], dtype=weights.dtype), "expected a sum of")


@invariant(of="additive", when=lambda s: s.masks or s.mask_problem, cases=cases(min_keys=2, masked=True))
def test_masked_tokens_change_nothing(subject: Subject, case: Case) -> None:
    """A query's output does not depend on a key that the mask hides from it, and does depend on the others."""
    if subject.mask_problem:
        raise Unbound(subject.mask_problem)
    unit = subject.build(case)
    inputs = unit.input()
    changed = inputs.each(
        lambda stream: stream if stream is inputs.x else torch.cat([stream[:, :-1], -stream[:, -1:]], 1)
    )
    hidden = ~inputs.sights["self"].visible(case.length, case.keys)[:, 0, :, -1].expand(case.batch, -1)
    if not hidden.any():
        raise NotApplicable("its mask does not hide the last key")
    before, after = unit(inputs), unit(changed)
    assert_same(after[hidden], before[hidden], "before the hidden key changed")
    if not hidden.all() and case.batch * case.length > 1:
        assert_matters(unit, changed, "A visible key")
