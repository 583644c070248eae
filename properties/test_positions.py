"""Positions without weights: sinusoids are added to a token, and rotary angles turn its queries and keys."""

import torch

from headcheck.oracle import split_heads
from headcheck.suite import Case, Subject, assert_same, cases, invariant, require


@invariant(of="positions", cases=cases(min_length=2, min_batch=2))
def test_depends_on_position_alone(subject: Subject, case: Case) -> None:
    """Every sample gets the same table, and each position gets a row of its own."""
    unit = subject.build(case)
    table = unit(unit.input().scaled(0))
    assert_same(table, table[:1].expand_as(table), "in the first sample")
    require(not torch.allclose(table[:, 0], table[:, 1]), "The first two positions get the same row.")


@invariant(of="rope", cases=cases(min_length=2))
def test_rotation_keeps_length(subject: Subject, case: Case) -> None:
    """A turned vector is as long as it was.

    Otherwise some positions would get larger scores than others, whatever stood there.
    """
    unit = subject.build(case)
    before, after = (split_heads(x, unit.heads) for x in (unit.input().x, unit(unit.input())))
    assert_same(after.norm(dim=-1), before.norm(dim=-1), "before turning")
    require(not torch.allclose(after, before), "Nothing is turned.")


@invariant(of="rope", cases=cases(min_length=4))
def test_scores_depend_on_distance_alone(subject: Subject, case: Case) -> None:
    """One query and one key score the same wherever they stand, as long as they are equally far apart.

    That is the point of turning both: the product of two rotations sees only the difference of their angles.
    """
    unit = subject.build(case)
    inputs = unit.input()
    q, k = (split_heads(unit(inputs.but(x=inputs.x[:, at, None].expand_as(inputs.x))), unit.heads) for at in (0, 1))
    scores = q @ k.mT
    assert_same(scores[..., 1:, 1:], scores[..., :-1, :-1], "one position earlier", slack=4)
    require(not torch.allclose(scores[..., 0, 0], scores[..., 0, 1]), "The distance makes no difference.")


@invariant(of="rope", when=lambda subject: subject.signature.having("offset"), needs="matches_pytorch")
def test_offset_shifts_the_positions(subject: Subject, case: Case) -> None:
    """With a start position, each token is turned as if that many stood before it. A cache relies on this."""
    unit = subject.build(case).at(length=min(case.length, case.context - 2))
    inputs = unit.input().with_options(offset=2)
    assert_same(unit(inputs), unit.expected(inputs))
