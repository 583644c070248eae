"""A classifier pools its tokens into one result for each sample. The other checks stop before that head."""

import torch

from headcheck.suite import (
    WHOLE,
    Case,
    NotApplicable,
    Subject,
    assert_same,
    cases,
    design_of,
    invariant,
    require,
)
from headcheck.suite.options import (
    only_once,
)
from headcheck.suite.pooling import active_dropout, by_sample, clipped_scores, picks_by_id, returned

ROOMY = cases(min_length=3, min_head_size=4, masked=False)


def has_own_head(subject: Subject) -> bool:
    return subject.tapped and subject.is_batched


@invariant(of=WHOLE, when=has_own_head, cases=ROOMY, needs="samples_are_independent", fault="samples-mixed")
def test_head_treats_samples_alone(subject: Subject, case: Case) -> None:
    """It gives one result for each sample, which does not depend on the other samples.

    A mean, an index or a softmax along the first axis runs over the batch, not over the tokens or the classes.
    """
    unit, axis = by_sample(subject.build(case))
    inputs = unit.input()
    before, after = (returned(unit, given) for given in (inputs, inputs.changed_samples(slice(1))))
    assert_same(after.movedim(axis, 0)[1:], before.movedim(axis, 0)[1:], "before the first sample changed")


@invariant(of=["gpt", "encoder"], when=has_own_head, cases=ROOMY, needs="head_treats_samples_alone")
def test_head_reads_past_the_first_token(subject: Subject, case: Case) -> None:
    """The result depends on the tokens after the first.

    Under a causal mask the first position has seen only itself. A causal classifier must read the last.
    """
    unit = subject.build(case)
    if picks_by_id(unit) or "lawful" in design_of(subject).features:
        raise NotApplicable("it chooses which tokens to read in a way of its own")
    before, after = (returned(unit, given) for given in (unit.input(), unit.input().changed(slice(1, None))))
    is_deaf = torch.equal(before, after) and not torch.equal(before, returned(unit, unit.input().changed(0)))
    require(not is_deaf, "Its result changes with the first token, and with no other.")


@invariant(of="vision", when=has_own_head, needs="head_treats_samples_alone")
def test_result_depends_on_the_image(subject: Subject, case: Case) -> None:
    """Another image gives another result.

    Under a causal mask, a class token that stands first sees no patch.
    """
    unit = subject.build(case)
    before, after = (returned(unit, given) for given in (unit.input(), unit.input().changed(slice(None))))
    require(not torch.allclose(before, after, rtol=0, atol=1e-12), "Two different images get the same result.")


@invariant(of=WHOLE, when=has_own_head)
def test_class_scores_are_free(subject: Subject, case: Case) -> None:
    """No ReLU or the like follows the layer that scores the classes.

    It makes all negative scores alike, so a class that falls below zero gets no gradient to bring it back.
    """
    require(clipped_scores(subject.build(case)) is None, "An activation follows its last layer.")


@invariant(of=WHOLE, when=has_own_head, fault="dropout-in-eval")
def test_head_drops_nothing_in_eval(subject: Subject, case: Case) -> None:
    """In eval mode no dropout is on, up to the result itself."""
    only_once(subject, case)
    require(active_dropout(subject) is None, "A dropout is on in eval mode.")


@invariant(
    of="encoder",
    when=lambda s: has_own_head(s) and s.causal == "never" and any(form.is_padding for form in s.masks),
    cases=cases(min_length=3, masked=True),
    needs=["masked_tokens_change_nothing", "head_treats_samples_alone"],
    fault="padding-in-pooling",
)
def test_pooling_leaves_out_the_padding(subject: Subject, case: Case) -> None:
    """A padded sample gets the result that it gets alone.

    A mask keeps padding out of attention. A mean over all positions still counts it.
    """
    unit, axis = by_sample(subject.build(case))
    padded = unit.masked(unit.input(), [form for form in subject.masks if form.is_padding])
    yours = returned(unit, padded).select(axis, 0)
    alone = returned(unit, unit.masked(padded.unpadded(0), []))
    if yours.numel() != alone.numel():
        raise NotApplicable("it gives a result for each token")
    assert_same(yours.flatten(), alone.flatten(), "without the padding")
