"""A model embeds tokens, passes them through its blocks, and scores what may come next."""

import math

import torch
import torch.nn.functional as F

from headcheck.suite import (
    MODELS,
    WHOLE,
    Case,
    NotApplicable,
    Subject,
    Unit,
    assert_apart,
    assert_finite,
    assert_matters,
    assert_same,
    cases,
    design_of,
    finite,
    gradients_of,
    has_gradients,
    invariant,
    require,
    some,
)
from headcheck.suite.options import (
    only_once,
)
from headcheck.suite.padding import finds_its_padding, wrong_comparison
from headcheck.suite.pooling import first_head_layer, head_has_a_norm
from headcheck.suite.projections import same_weights, share_of_use
from headcheck.suite.uses import (
    adds_positions,
    embedding_and_head,
    is_listed_twice,
    source_lacks_positions,
    tables_in,
    weights_in,
    weights_meant_for_use,
)


def has_head(subject: Subject) -> bool:
    return subject.build(subject.probe).wiring.head is not None


@invariant(of=WHOLE, cases=cases(min_layers=2), fault="layers-share-instance")
def test_each_layer_has_its_own_weights(subject: Subject, case: Case) -> None:
    """No two layers are the same object.

    `[block] * n` repeats one block, so the model has the weights of one layer and the cost of n.
    """
    unit = subject.build(case)
    layers = unit.anatomy.attentions
    some(layers[1:], "it has one layer")
    repeats = [second for at, second in enumerate(layers) if any(same_weights(first, second) for first in layers[:at])]
    # A stack may be run through several times on purpose.
    too_few = subject.varies("layers") and len(layers) - len(repeats) < case.layers
    require(not (repeats and (too_few or is_listed_twice(unit))), "Two layers use the same weights.")


@invariant(of=WHOLE, when=lambda subject: has_head(subject) or subject.tapped, fault="final-norm-missing")
def test_pre_norm_stack_ends_in_a_norm(subject: Subject, case: Case) -> None:
    """A pre-norm stack has one more norm before the head.

    Its blocks only ever add to the stream, so nothing else keeps the logits at a steady size.
    """
    unit = subject.build(case)
    chain = unit.wiring.main
    if not chain.complete or not chain.steps[-1].pre:
        raise NotApplicable("it is not a pre-norm stack")
    if subject.tapped and first_head_layer(unit) is None:
        raise NotApplicable("it has no head")
    require(
        chain.final or (subject.tapped and head_has_a_norm(unit)),
        "The head reads the stream as the last block left it.",
    )


@invariant(
    of=WHOLE,
    when=lambda subject: adds_positions(subject.build(subject.probe)),
    cases=cases(min_length=3, masked=False),
)
def test_positions_matter(subject: Subject, case: Case) -> None:
    """The same token gives different outputs at different positions.

    Attention cannot tell where a token stands. Only the added positions can.
    """
    unit = subject.build(case)
    inputs = unit.input()
    one = inputs.x[..., :1, :1] if subject.kind == "vision" else inputs.x[:, :1]
    output = unit(inputs.but(x=one.expand_as(inputs.x)))
    alike = "No table of positions sets two equal tokens apart."
    require(tables_in(unit.wiring.main), alike)
    assert_apart(output[:, -2], output[:, -1], alike, atol=1e-6)
    require(
        not source_lacks_positions(unit),
        "The target gets positions and the source does not, so the order of its tokens is lost.",
    )


@invariant(of=MODELS, cases=cases(masked=False))
def test_every_length_works(subject: Subject, case: Case) -> None:
    """Every length from 1 to the full context gives one output for each token.

    Generation starts from one token, and ends with the context full.
    """
    longest = subject.limits.longest or case.context
    for length in range(1, longest + 1) if case == subject.fit(subject.probe) else (longest,):
        unit = subject.build(case).at(length=length)
        output = unit(unit.input())
        require(output.shape[1] == length, f"{length} tokens give {output.shape[1]} outputs.")
        assert_finite(output)


def closed_form(unit: Unit) -> int:
    """Of a projection, only the rows whose results are read count. A weight that serves twice counts once."""
    anatomy = unit.anatomy
    shares = dict.fromkeys(weights_in(anatomy.ops), 1.0)
    for op in (op for part in anatomy.attentions for role in part.sources for op in part.projections[role]):
        shares |= dict.fromkeys(weights_in([op]), share_of_use(anatomy, op))
    meant = {id(weight.array) for weight in weights_meant_for_use(unit)}
    return round(sum(weight.size * share for weight, share in shares.items() if id(weight.data) in meant))


@invariant(
    of=MODELS,
    needs=[
        "is_wired_right",
        "weights_are_registered",
        "every_weight_gets_a_gradient",
        "each_layer_has_its_own_weights",
    ],
)
def test_parameter_count_is_the_closed_form(subject: Subject, case: Case) -> None:
    """The parameters number: embeddings + layers * (attention + feed-forward + norms) + final norm + head.

    A tied head is counted once.
    """
    unit = subject.build(case)
    if subject.tapped or design_of(subject).features & {"experts", "lawful"}:
        raise NotApplicable("it has no closed form")
    found, expected = sum(weight.tensor.numel() for weight in weights_meant_for_use(unit)), closed_form(unit)
    require(found == expected, f"Yours has {found:,}, expected {expected:,}.")


@invariant(of=MODELS, when=lambda subject: has_head(subject) and has_gradients(subject), fault="weight-tying-broken")
def test_tying_survives_a_step(subject: Subject, case: Case) -> None:
    """An embedding and a head that start equal are one parameter, and are still equal after a gradient step.

    A copy drifts away at the first step. Two parameters on one storage get two updates.
    """
    unit = subject.untouched(case)
    table, head = embedding_and_head(subject.build(case), unit) or (torch.zeros(1), torch.zeros(2))
    if table.shape != head.shape or not table.any() or not torch.equal(table, head):
        raise NotApplicable("its head is not tied")
    if table is not head and table.requires_grad and head.requires_grad:
        with unit.changed_weights([table, head]):
            gradients = gradients_of(unit, unit(unit.input(), gradients=True), [table, head])
            for weight, gradient in zip((table, head), gradients, strict=True):
                weight.detach().sub_(0 if gradient is None else gradient)
            assert_same(head.double(), table.double(), "in the embedding")
    require(table is head, "They share their numbers, but the optimiser sees two parameters.")


@invariant(
    of=["gpt", "encoder_decoder"],
    when=lambda subject: has_head(subject) and not subject.recipe.is_live,
    cases=cases(min_batch=2, min_length=6, masked=False),
    fault="init-logits-too-large",
)
def test_first_loss_is_near_log_vocabulary(subject: Subject, case: Case) -> None:
    """Before any training the loss is near the log of the vocabulary size.

    A new model knows nothing, so it should guess evenly. A higher loss means confident guesses to unlearn.
    """
    unit = subject.untouched(case)
    logits = finite(unit(unit.input()))
    loss, even = float(-F.log_softmax(logits, -1).mean()), math.log(logits.shape[-1])
    require(loss <= even + 2, f"Yours {loss:.2f}, expected about {even:.2f}.")


@invariant(
    of="encoder",
    when=lambda s: s.causal != "always" and "window" not in design_of(s).features,
    cases=cases(min_length=2, layers=1, causal=False, masked=False),
)
def test_every_token_sees_every_token(subject: Subject, case: Case) -> None:
    """In one layer, changing any one token changes the output at every position.

    An encoder reads in both directions.
    """
    unit = subject.build(case)
    changed = unit.input().changed(case.cut)
    for at in range(case.length):
        assert_matters(unit, changed, "Every token", at)


@invariant(of=MODELS, when=finds_its_padding, fault="padding-mask-wrong-ids")
def test_padding_is_found_by_its_own_id(subject: Subject, case: Case) -> None:
    """A mask that the model makes from token ids looks for each sequence's own pad id, among that sequence's tokens."""
    only_once(subject, case)
    wrong = wrong_comparison(subject)
    require(wrong is None, wrong[1] if wrong else "")


@invariant(of=["decoder_block", "encoder_decoder"], cases=cases(min_keys=2, masked=False))
def test_every_target_sees_the_whole_source(subject: Subject, case: Case) -> None:
    """Changing the last source token changes the output at every target position, the first included.

    The source is known in full before decoding starts, so none of it is the future.
    """
    unit = subject.build(case)
    changed = unit.input().changed(-1, stream="memory")
    for at in range(case.length):
        assert_matters(unit, changed, "The source", at)
