"""A block adds what attention and the feed-forward find to a running stream, with a norm for each."""

from itertools import combinations

from headcheck.suite import (
    BLOCKS,
    WHOLE,
    Case,
    NotApplicable,
    Subject,
    assert_exact,
    assert_gradients_are_slopes,
    assert_matches,
    assert_same,
    cases,
    design_of,
    in_stock_layers,
    invariant,
    require,
    some,
)
from headcheck.suite.peeking import with_silent_branches

WIRED = [*BLOCKS, *WHOLE]


@invariant(of=WIRED)
def test_is_wired_right(subject: Subject, case: Case) -> None:
    """Each sublayer reads the stream, has a norm, and is added back to the stream by a shortcut.

    This is judged with the code's own attention and feed-forward, whatever they compute.
    """
    assert_exact(subject.build(case).judged().of_joins, subject)


@invariant(of=WIRED, needs="is_wired_right")
def test_matches_pytorch(subject: Subject, case: Case) -> None:
    """Each stage computes what PyTorch's operations do, in one of its valid forms, from the input that it was given.

    Every layer is judged alone, so the layers may differ, and one new idea hides nothing around it.
    """
    judged = subject.build(case).judged()
    assert_exact([*judged.of_ends, *judged.of_parts, *judged.of_attention], subject)


@invariant(of=WIRED, cases=cases(masked=False), needs="matches_pytorch")
def test_matches_transformer_layers(subject: Subject, case: Case) -> None:
    """Outputs and gradients equal those of `nn.TransformerEncoderLayer` and its decoder twin.

    In a design that those cannot express, such as a gated feed-forward, the gradients must be the output's slopes.
    """
    unit = subject.build(case)
    try:
        assert_matches(unit, in_stock_layers(unit))
    except NotApplicable:
        assert_gradients_are_slopes(unit)


@invariant(
    of=BLOCKS,
    when=lambda subject: design_of(subject).values.get("norm_placement") in ("pre", "parallel"),
    needs="is_wired_right",
)
def test_silent_branches_leave_the_input(subject: Subject, case: Case) -> None:
    """A pre-norm block whose branches give zeros returns its input.

    That open path, from the loss down to the embedding, is what lets deep stacks train.
    """
    unit = subject.build(case.but(masked=False))
    if (
        any(step.branch or step.post or step.gained for step in unit.wiring.steps)
        or unit.wiring.main.final
        or unit.wiring.main.lead
    ):
        raise NotApplicable("a norm follows its branches")
    if any(not verdict.fails for verdict in unit.judged().of_joins):
        raise NotApplicable("it has a step of its own on the stream")
    x, output = unit.input().x, with_silent_branches(unit)
    assert_same(output * (x.norm() / output.norm()), x, "its input")  # a shortcut may have a factor


@invariant(of=WIRED, fault="norm-instance-shared")
def test_each_sublayer_has_its_own_norm(subject: Subject, case: Case) -> None:
    """Sublayers that follow one another do not share a learned norm.

    Each needs its own gain and bias, since they read different things.
    """
    unit = subject.build(case)
    for block in some(unit.wiring.blocks, "its blocks could not be told apart"):
        for first, second in combinations(block, 2):
            shared = set(first.norm_weights) & set(second.norm_weights)
            require(not shared or second.parallel, "Two sublayers use the same norm.")


@invariant(of=WIRED, needs="is_wired_right", fault="norm-placement-mixed")
def test_norms_are_placed_alike(subject: Subject, case: Case) -> None:
    """Every sublayer is pre-norm, or every one is post-norm.

    A mixture trains, but it has the open path of neither design.
    """
    for block in some(subject.build(case).wiring.blocks, "its blocks could not be told apart"):
        placements = [step.placement for step in block]
        require(len(set(placements)) == 1, f"Its sublayers are {', '.join(f'{where}-norm' for where in placements)}.")
