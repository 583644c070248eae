"""A model embeds tokens, passes them through its blocks, and scores what may come next."""

import math
from itertools import combinations

import torch
import torch.nn.functional as F

from headcheck.binding.describing import is_tied
from headcheck.binding.usage import adds_positions, embedding_and_head, source_lacks_positions, weights_meant_for_use
from headcheck.oracle import AttentionLayer, LearnedPositions, Linear, Network
from headcheck.suite import (
    MODELS,
    Case,
    NotApplicable,
    Subject,
    assert_finite,
    assert_matters,
    assert_same,
    cases,
    gradients_of,
    has_gradients,
    invariant,
    require,
)


def has_head(subject: Subject) -> bool:
    return subject.build(subject.probe).wiring.head is not None


@invariant(of=MODELS, cases=cases(min_layers=2), fault="layers-share-instance")
def test_each_layer_has_its_own_weights(subject: Subject, case: Case) -> None:
    """No two layers are the same object.

    `[block] * n` repeats one block, so the model has the weights of one layer and the cost of n.
    """
    for first, second in combinations(subject.build(case).attentions, 2):
        require(not first.projections[0].shares_with(second.projections[0]), "Two layers use the same weights.")


@invariant(of=MODELS, when=has_head, fault="final-norm-missing")
def test_pre_norm_stack_ends_in_a_norm(subject: Subject, case: Case) -> None:
    """A pre-norm stack has one more norm before the head.

    Its blocks only ever add to the stream, so nothing else keeps the logits at a steady size.
    """
    chain = subject.build(case).wiring.main
    require(
        not chain.complete or chain.final or not chain.steps[-1].pre,
        "The head reads the stream as the last block left it.",
    )


@invariant(
    of=MODELS,
    when=lambda subject: adds_positions(subject.build(subject.probe)),
    cases=cases(min_length=3, masked=False),
)
def test_positions_matter(subject: Subject, case: Case) -> None:
    """The same token gives different outputs at different positions.

    Attention cannot tell where a token stands. Only the added positions can.
    """
    unit = subject.build(case)
    inputs = unit.input()
    output = unit(inputs.but(x=inputs.x[:, :1].expand_as(inputs.x)))
    require(
        not torch.allclose(output[:, 0], output[:, -1], atol=1e-6),
        "The first and the last position give the same output.",
    )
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


def count(linear: Linear | None) -> int:
    """Rows times columns, and the bias. A row that grouped heads share counts once."""
    if linear is None:
        return 0
    rows = len(set(linear.index[:, 0].tolist()))
    return rows * linear.index.shape[1] + len(set(linear.bias_index.tolist()) - {0})


def closed_form(network: Network) -> int:
    tables = [network.main.embedding.table] if network.main.embedding else []
    for embedding in filter(None, (stack.embedding for stack in network.stacks)):
        tables += [embedding.table, *embedding.segments]
        tables += [embedding.positions.table] if isinstance(embedding.positions, LearnedPositions) else []
    tables += [part for norm in network.norms for part in (norm.gain, norm.bias) if part is not None]
    total = sum({table.data_ptr(): table.numel() for table in tables}.values())
    total += count(network.head) - (network.head.index.numel() if network.head and is_tied(network) else 0)
    for layer in (step.layer for step in network.sublayers):
        linears = (
            [*layer.projections, layer.out]
            if isinstance(layer, AttentionLayer)
            else [layer.up, layer.multiplier, layer.down]
        )
        total += sum(map(count, linears))
    return total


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
    if subject.tapped or not all(p.index.all() and not p.first for layer in unit.attentions for p in layer.projections):
        raise NotApplicable("it has no closed form")
    found = sum(weight.tensor.numel() for weight in weights_meant_for_use(unit))
    require(found == closed_form(unit.network), f"Yours has {found:,}, expected {closed_form(unit.network):,}.")


@invariant(of=MODELS, when=lambda subject: has_head(subject) and has_gradients(subject), fault="weight-tying-broken")
def test_tying_survives_a_step(subject: Subject, case: Case) -> None:
    """An embedding and a head that start equal are one parameter, and are still equal after a gradient step.

    A copy drifts away at the first step. Two parameters on one storage get two updates.
    """
    unit = subject.untouched(case)
    table, head = embedding_and_head(subject.build(case), unit)
    if table.shape != head.shape or not table.any() or not torch.equal(table, head):
        raise NotApplicable("its head is not tied")
    with unit.changed_weights():
        gradients = gradients_of(
            unit, unit(unit.input(), gradients=True), list({id(w): w for w in (table, head)}.values())
        )
        for weight, gradient in zip((table, head), gradients, strict=False):
            weight.detach().sub_(0 if gradient is None else gradient)
        assert_same(head.double(), table.double(), "in the embedding")
    require(table is head, "They share their numbers, but the optimiser sees two parameters.")


@invariant(
    of=["gpt", "encoder_decoder"],
    when=has_head,
    cases=cases(min_batch=2, min_length=6, masked=False),
    fault="init-logits-too-large",
)
def test_first_loss_is_near_log_vocabulary(subject: Subject, case: Case) -> None:
    """Before any training the loss is near the log of the vocabulary size.

    A new model knows nothing, so it should guess evenly. A higher loss means confident guesses to unlearn.
    """
    unit = subject.untouched(case)
    logits = unit(unit.input())
    loss, even = float(-F.log_softmax(logits, -1).mean()), math.log(logits.shape[-1])
    require(not loss > even + 2, f"Yours {loss:.2f}, expected about {even:.2f}.")


@invariant(
    of="encoder",
    when=lambda s: s.causal != "always" and not s.choices.styles["self"].window,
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


@invariant(of=["decoder_block", "encoder_decoder"], cases=cases(min_keys=2, masked=False))
def test_every_target_sees_the_whole_source(subject: Subject, case: Case) -> None:
    """Changing the last source token changes the output at every target position, the first included.

    The source is known in full before decoding starts, so none of it is the future.
    """
    unit = subject.build(case)
    changed = unit.input().changed(-1, stream="memory")
    for at in range(case.length):
        assert_matters(unit, changed, "The source", at)
