"""A language model's own loss, its generation and its cache must all agree with its logits."""

from functools import partial

import torch.nn.functional as F

from headcheck.suite import (
    Case,
    NotApplicable,
    Subject,
    Unbound,
    cases,
    design_of,
    invariant,
    require,
    some,
)
from headcheck.suite.cache_machine import CacheMachine
from headcheck.suite.conversation import Conversation
from headcheck.suite.uses import (
    generated,
    generates_from_cache,
    generator_of,
    greedy,
    is_cross_entropy,
    is_full_at,
    logits_of,
    may_stop_early,
    own_loss,
    own_top_k,
    prompt_for,
)

STEPS = 3


def generates(subject: Subject) -> bool:
    return not subject.tapped and generator_of(subject.build(subject.probe)) is not None


@invariant(
    of="gpt",
    when=lambda subject: not subject.tapped,
    cases=cases(min_length=2, masked=False),
    needs="eval_mode_is_repeatable",
)
def test_loss_is_cross_entropy_of_its_logits(subject: Subject, case: Case) -> None:
    """Its own loss is the cross-entropy of its logits, each against the target at its own position.

    A wrong loss still goes down, so training gives no sign of it. Terms that do not depend on the targets may be added.
    """
    unit = subject.build(case)
    inputs = unit.input()
    targets = [unit.at(seed=case.seed + step).input().x for step in (1, 2, 3)]
    losses = [own_loss(unit, inputs, wanted) for wanted in targets]
    logits = unit(inputs).log() if unit.wiring.squashed == "softmax" else unit(inputs)
    theirs = F.cross_entropy(logits.flatten(0, 1), targets[0].flatten())
    require(is_cross_entropy(losses, logits, targets), f"Yours {float(losses[0]):.4f}, PyTorch's {float(theirs):.4f}.")


@invariant(
    of="gpt", when=generates, cases=cases(min_length=2, masked=False, causal=True), needs="eval_mode_is_repeatable"
)
def test_generation_follows_its_logits(subject: Subject, case: Case) -> None:
    """Each generated token is the likeliest at the last position, given all the tokens so far.

    Sampling is made greedy for this check.
    """
    unit = subject.build(case).at(length=min(case.length, (subject.limits.longest or case.context) - STEPS))
    prompt = prompt_for(unit)
    yours = generated(unit, prompt, STEPS)
    expected = greedy(partial(logits_of, unit), prompt, yours.shape[1])
    require(yours.shape[1] == STEPS or may_stop_early(unit), f"It added {yours.shape[1]} tokens, expected {STEPS}.")
    some(yours.flatten(), "it stopped before the first token")
    require(yours.equal(expected), f"Yours {yours.tolist()}, expected {expected.tolist()}.")


@invariant(
    of="gpt",
    when=generates,
    cases=cases(masked=False, causal=True),
    needs=["eval_mode_is_repeatable", "every_length_works"],
)
def test_generation_keeps_the_latest_context(subject: Subject, case: Case) -> None:
    """Once the context is full, generation goes on from the latest tokens."""
    context = subject.limits.longest or (case.context if subject.varies("context") else 0)
    if not context:
        raise NotApplicable("its context has no limit")
    unit = subject.build(case).at(length=context)
    prompt = prompt_for(unit)
    yours = generated(unit, prompt, STEPS)
    some(yours.flatten(), "it stopped before the first token")
    if design_of(subject).values.get("positions") == "rotary" and generates_from_cache(unit):
        raise NotApplicable("a rotary cache may slide, and so remember more than the context")
    expected = greedy(lambda tokens: logits_of(unit, tokens[:, -context:]), prompt, yours.shape[1])
    if not yours.equal(expected) and not is_full_at(subject.build(case), context):  # it may keep all that it can take
        oldest = greedy(lambda tokens: logits_of(unit, tokens[:, :context]), prompt, yours.shape[1])
        if not yours.equal(oldest) or yours.equal(greedy(partial(logits_of, unit), prompt, yours.shape[1])):
            raise NotApplicable("its context has no limit")
    require(yours.equal(expected), f"Yours {yours.tolist()}, expected {expected.tolist()}.")


@invariant(of="gpt", when=generates, cases=cases(length=1, masked=False), needs="generation_follows_its_logits")
def test_generation_runs_with_its_own_top_k(subject: Subject, case: Case) -> None:
    """A default top-k that is larger than the code's own vocabulary does not stop generation.

    `topk` refuses to take more than there is, and a model over characters has few tokens.
    """
    unit = subject.build(case)
    vocabulary = unit.instance.build.supplier.defaults.get("vocabulary")
    too_many = {name: k for name, k in own_top_k(unit).items() if vocabulary and k > vocabulary}
    if not too_many:
        raise NotApplicable("it has no default top-k beyond its own vocabulary")
    require(generated(unit, prompt_for(unit), 1, **too_many).numel() or may_stop_early(unit), "It adds no token.")


@invariant(
    of=["head", "multi_head", "block", "gpt"],
    when=lambda s: s.cache or s.cache_problem,
    cases=cases(min_length=3, masked=False, causal=True),
    machine=CacheMachine,
)
def test_cached_outputs_equal_a_full_pass(subject: Subject, case: Case) -> None:
    """Feeding a text in any pieces, through the cache, gives the outputs of one full pass.

    A cache may only save work. It is tried on a prefill with single steps, then on drawn orders of calls and resets.
    """
    if subject.cache_problem:
        raise Unbound(subject.cache_problem)
    unit = subject.build(case)
    Conversation(unit).play([case.cut, *[1] * (case.length - case.cut)])
    Conversation(unit).play([1, case.length] if case.calls is None else case.calls)
