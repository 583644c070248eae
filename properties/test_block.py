"""A block adds what attention and the feed-forward find to a running stream, with a norm for each."""

from itertools import combinations

from headcheck.oracle import AttentionLayer, stock
from headcheck.suite import (
    BLOCKS,
    MODELS,
    Case,
    NotApplicable,
    Subject,
    assert_matches,
    assert_same,
    cases,
    invariant,
    require,
)

WIRED = [*BLOCKS, *MODELS]


@invariant(of=WIRED)
def test_is_wired_right(subject: Subject, case: Case) -> None:
    """Each sublayer reads the stream, has a norm, and is added back to the stream by a shortcut.

    This is judged with the code's own attention and feed-forward, whatever they compute.
    """
    wiring = subject.build(case).wiring
    require(wiring.lost_at is None, "Its parts are joined in no valid way.")
    for step in wiring.steps:
        name = type(step.part).__name__.replace("FeedF", "feed-f").lower()
        require(step.shortcut == "stream", f"The shortcut round the {name} does not carry that sublayer's input.")
        require(
            not step.wrong_source,
            "Cross-attention must take queries from the target, and keys and values from the source.",
        )
        require(step.placement != "none", f"The {name} has no norm.")


@invariant(of=WIRED, needs="is_wired_right")
def test_matches_pytorch(subject: Subject, case: Case) -> None:
    """The output equals that of PyTorch's operations, joined in the same design and given the same weights."""
    unit = subject.build(case)
    inputs = unit.input()
    assert_same(unit(inputs), unit.expected(inputs), "PyTorch's")


@invariant(of=WIRED, cases=cases(masked=False), needs="matches_pytorch")
def test_matches_transformer_layers(subject: Subject, case: Case) -> None:
    """Outputs and gradients equal those of `nn.TransformerEncoderLayer` and its decoder twin.

    For a design that those cannot express, such as a gated feed-forward, PyTorch's single operations stand in.
    """
    unit = subject.build(case)
    try:
        assert_matches(unit, lambda given: stock.layers(unit.network, given.x, given.memory, given.sights))
    except NotApplicable:
        assert_matches(unit, unit.expected)


@invariant(
    of=BLOCKS, when=lambda subject: subject.design.get("norm_placement") in ("pre", "parallel"), needs="is_wired_right"
)
def test_silent_branches_leave_the_input(subject: Subject, case: Case) -> None:
    """A pre-norm block whose branches give zeros returns its input.

    That open path, from the loss down to the embedding, is what lets deep stacks train.
    """
    unit = subject.build(case.but(masked=False))
    if any(step.branch for step in unit.network.sublayers) or unit.network.main.final:
        raise NotApplicable("a norm follows its branches")
    with unit.changed_weights():
        for layer in (step.layer for step in unit.network.sublayers):
            last = (layer.out or layer.projections[-1]) if isinstance(layer, AttentionLayer) else layer.down
            last.write(0.0, 0.0)
        assert_same(unit.afresh(unit.input()), unit.input().x, "its input")


@invariant(of=WIRED, fault="norm-instance-shared")
def test_each_sublayer_has_its_own_norm(subject: Subject, case: Case) -> None:
    """Sublayers that follow one another do not share a learned norm.

    Each needs its own gain and bias, since they read different things.
    """
    unit = subject.build(case)
    for block in unit.wiring.blocks:
        for first, second in combinations(block, 2):
            shared = set(first.norm_weights) & set(second.norm_weights)
            require(not shared or second.parallel, "Two sublayers use the same norm.")


@invariant(of=WIRED, needs="is_wired_right", fault="norm-placement-mixed")
def test_norms_are_placed_alike(subject: Subject, case: Case) -> None:
    """Every sublayer is pre-norm, or every one is post-norm.

    A mixture trains, but it has the open path of neither design.
    """
    for block in subject.build(case).wiring.blocks:
        placements = [step.placement for step in block]
        require(len(set(placements)) == 1, f"Its sublayers are {', '.join(f'{where}-norm' for where in placements)}.")
