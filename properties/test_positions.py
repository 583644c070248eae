"""Positions without weights: sinusoids are added to a token, and rotary angles turn its queries and keys."""

from contextlib import suppress

import torch

from headcheck.suite import (
    Case,
    NotApplicable,
    Subject,
    assert_apart,
    assert_exact,
    assert_gradients_are_slopes,
    assert_same,
    cases,
    invariant,
    require,
    split_heads,
)
from headcheck.suite.uses import added_table, judge_table, positions_of, returns_its_table, turn_verdicts


@invariant(of=["positions", "rope"])
def test_matches_pytorch(subject: Subject, case: Case) -> None:
    """The output and gradients equal those of PyTorch's own operations: a table of sinusoids, or a rotation.

    Any base and either layout will do, and a rotation may have any frequencies.
    """
    unit = subject.build(case)
    if subject.kind == "rope":
        assert_exact(turn_verdicts(unit), subject)
    else:
        verdict = judge_table(added_table(unit), True, None, unit.judged().frame)
        assert_exact([verdict] if verdict else [], subject)
        require(case.length < 2 or positions_of(unit) is not None, "It does not add its table to its input.")
    if not returns_its_table(unit):
        with suppress(NotApplicable):  # the output has been compared
            assert_gradients_are_slopes(unit)


@invariant(of="positions", cases=cases(min_length=2, min_batch=2))
def test_depends_on_position_alone(subject: Subject, case: Case) -> None:
    """Every sample gets the same table, and each position gets a row of its own."""
    unit = subject.build(case)
    table = unit(unit.input().scaled(0))
    assert_same(table, table[:1].expand_as(table), "in the first sample")
    assert_apart(table[:, 0], table[:, 1], "The first two positions get the same row.")


@invariant(of="rope", cases=cases(min_length=2))
def test_rotation_keeps_length(subject: Subject, case: Case) -> None:
    """A turned vector is as long at one position as at any other.

    Otherwise some positions would get larger scores than others, whatever stood there.
    """
    unit = subject.build(case)
    inputs = unit.input()
    before, after = (split_heads(x, unit.heads) for x in (inputs.x, unit(inputs)))
    stretch = after.norm(dim=-1) / before.norm(dim=-1)  # long-context rotations stretch every vector alike
    assert_same(stretch, stretch[..., :1].expand_as(stretch), "at the first position", slack=100)
    assert_apart(after, before * stretch[..., None], "Nothing is turned.")


@invariant(of="rope", cases=cases(min_length=4))
def test_scores_depend_on_distance_alone(subject: Subject, case: Case) -> None:
    """One query and one key score the same wherever they stand, as long as they are equally far apart.

    That is the point of turning both: the product of two rotations sees only the difference of their angles.
    """
    unit = subject.build(case)
    inputs = unit.input()
    q, k = (split_heads(unit(inputs.but(x=inputs.x[:, at, None].expand_as(inputs.x))), unit.heads) for at in (0, 1))
    scores = q @ k.mT
    assert_same(scores[..., 1:, 1:], scores[..., :-1, :-1], "one position earlier", slack=100)
    assert_apart(scores[..., 0, 0], scores[..., 0, 1], "The distance makes no difference.")


@invariant(of="rope", when=lambda subject: subject.signature.having("offset"), needs="matches_pytorch")
def test_offset_shifts_the_positions(subject: Subject, case: Case) -> None:
    """With a start position, each token is turned as if that many stood before it. A cache relies on this."""
    unit = subject.build(case).at(length=min(case.length, case.context - 2))
    inputs = unit.input()
    longer = inputs.but(x=torch.cat([inputs.x[:, :1], inputs.x[:, :1], inputs.x], dim=1))
    assert_same(unit(inputs.with_options(offset=2)), unit(longer)[:, 2:], "in a longer text")
