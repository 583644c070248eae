"""What is said about transformers when they are taught, put to the test. `headcheck lab` shows each in figures."""

import torch

from headcheck.suite import (
    ATTENTIONS,
    Case,
    NotApplicable,
    Subject,
    assert_apart,
    assert_matters,
    assert_same,
    cases,
    design_of,
    has_gradients,
    invariant,
    require,
)
from headcheck.suite.lessons import ORDER_VOCABULARY, Lookup, Order, best_accuracy
from headcheck.suite.peeking import with_silent_branches
from headcheck.suite.sized import build

GOAL = 0.95


def is_plain_function(subject: Subject) -> bool:
    """It is given its queries, keys and values, and does nothing with them but plain attention."""
    return subject.weightless and not design_of(subject).features


def sees_far(subject: Subject) -> bool:
    return not subject.windowed


def learns(subject: Subject) -> bool:
    return has_gradients(subject) and sees_far(subject)


@invariant(of="attention", when=is_plain_function, cases=cases(min_length=2, masked=False))
def test_no_question_gets_the_plain_average(subject: Subject, case: Case) -> None:
    """A query of zeros gives every key that it sees the same weight.

    A token that looks for nothing scores 0 against everything, and softmax shares a tie evenly.
    """
    unit = subject.build(case)
    inputs = unit.input()
    assert_same(unit(inputs.but(x=0 * inputs.x))[:, -1], inputs.values.mean(1), "the average is")


@invariant(of="attention", when=is_plain_function, cases=cases(min_length=2, min_head_size=2, masked=False))
def test_sharpness_is_the_same_at_every_head_size(subject: Subject, case: Case) -> None:
    """A match of one standard deviation gets e times the weight of no match, whatever the head size.

    Dot products of random vectors spread like the root of their size. Left so, wide heads would look at one token only.
    """
    unit = subject.build(case)
    inputs = unit.input()
    size = inputs.x.shape[-1] // unit.heads
    keys = torch.zeros_like(inputs.memory)
    keys[:, 0] = size**-0.5  # against a query of ones, the product is the root of the size
    scores = torch.eye(case.length, dtype=torch.float64)[0]
    output = unit(inputs.but(x=torch.ones_like(inputs.x), memory=keys))
    assert_same(output[:, -1], scores.softmax(0) @ inputs.values)


@invariant(of="block", cases=cases(min_length=2, min_head_size=4, masked=False))
def test_tokens_stay_apart(subject: Subject, case: Case) -> None:
    """When its branches have nothing to add, different tokens are still different after the block.

    Attention averages, so a stack of it makes all tokens alike. The shortcuts carry each token past that.
    """
    if case.length < 2:
        raise NotApplicable("it takes one token at a time")
    unit = subject.build(case)
    output = with_silent_branches(unit)
    assert_apart(output[:, 0], output[:, -1], "Every token comes out the same.", atol=1e-9)


@invariant(of="gpt", cases=cases(min_length=3, min_layers=2, causal=True, masked=False))
def test_can_tell_which_came_first(subject: Subject, case: Case) -> None:
    """Swapping two earlier tokens changes the last output.

    Positions tell the order. So does the causal mask alone, given two blocks: each token has seen a different past.
    """
    unit = subject.build(case)
    inputs = unit.input()
    swapped = inputs.but(x=inputs.x[:, [*range(case.length - 3), -2, -3, -1]])
    if inputs.x.equal(swapped.x) or not (design_of(subject).knows_order or len(unit.anatomy.attentions) > 1):
        raise NotApplicable("one block with no positions cannot tell")
    assert_matters(unit, swapped, "The order of the tokens", at=-1)


@invariant(of=ATTENTIONS, when=learns, marks=("training",))
def test_learns_where_to_look(subject: Subject, case: Case) -> None:
    """Trained to repeat the symbol at one position, it is right at least 95 times in 100.

    Nothing tells the head where to look. The gradient through its scores has to find the place.
    """
    reached = best_accuracy(Lookup(subject, target=case.cut), GOAL, most_steps=1000)
    require(reached >= GOAL, f"Its accuracy reached {reached:.2f}, expected at least {GOAL}.")


def assert_learns_order(subject: Subject, layers: int) -> None:
    unit = build(subject, Order.case(layers), ("layers", "length"), vocabulary=ORDER_VOCABULARY)
    reached = best_accuracy(Order(unit), GOAL, most_steps=1500)
    require(reached >= GOAL, f"Its accuracy reached {reached:.2f}, expected at least {GOAL}. Guessing gives 0.5.")


@invariant(of="gpt", when=learns, marks=("training",))
def test_learns_which_came_first(subject: Subject, case: Case) -> None:
    """Two blocks learn which of two tokens came first.

    Each row holds both tokens once, so a model that sees a bag of tokens can only guess.
    """
    assert_learns_order(subject, layers=2)


@invariant(
    of="gpt",
    when=lambda subject: learns(subject) and design_of(subject).values.get("norm_placement") in ("pre", "parallel"),
    needs="learns_which_came_first",
    marks=("training",),
)
def test_learns_when_deep(subject: Subject, case: Case) -> None:
    """Eight pre-norm blocks learn it too.

    Without shortcuts they would not: the tokens are alike before they reach the top. Post-norm needs a warm-up.
    """
    assert_learns_order(subject, layers=8)
