"""Attention gives each query an average of the values, weighted by how well their keys match it."""

import torch
import torch.nn.functional as F

from headcheck.suite import (
    ATTENTIONS,
    Blocked,
    Case,
    Crash,
    Inputs,
    NotApplicable,
    Subject,
    Unit,
    assert_exact,
    assert_finite,
    assert_gradients_are_slopes,
    assert_matches,
    assert_matters,
    assert_same,
    cases,
    design_of,
    finite,
    has_gradients,
    in_stock_layers,
    invariant,
    known_layers,
    require,
    split_heads,
)
from headcheck.suite.peeking import hiding_layers, renormalises, with_something_hidden, works_in_tiles


def is_bare(subject: Subject) -> bool:
    """Some classes hold their own shortcut and norm."""
    steps = [] if subject.weightless else subject.build(subject.probe).wiring.steps
    return not any(step.shortcut != "none" or step.norms for step in steps)


def assert_equals_sdpa(unit: Unit, inputs: Inputs) -> None:
    """Each stage is a valid form; and PyTorch, given the layer's own queries, keys and values, mixes them alike."""
    judged = unit.judged(inputs)
    assert_exact(judged.verdicts, unit.subject)
    for layer in (layer for layer in judged.layers if not layer.features & {"cap", "sink"}):
        core, rows = layer.core, (layer.real & layer.allowed).any(-1)
        bias = core.at(0.0)[0] if "bias" in layer.features else torch.zeros_like(layer.products)
        mask = bias.masked_fill(~layer.allowed, -torch.inf)
        theirs = F.scaled_dot_product_attention(core.query, core.key, core.value, mask, scale=layer.scale)
        assert_same(core.mixed[rows], theirs[rows], "PyTorch's", slack=4)


@invariant(of=ATTENTIONS)
def test_matches_sdpa(subject: Subject, case: Case) -> None:
    """The output equals that of PyTorch's `scaled_dot_product_attention`, given the same weights.

    It is judged stage by stage, so a design that PyTorch cannot express, such as a soft cap, is checked too.
    """
    unit = subject.build(case)
    assert_equals_sdpa(unit, unit.input())


@invariant(of=ATTENTIONS, when=has_gradients, needs="matches_sdpa")
def test_gradients_match_sdpa(subject: Subject, case: Case) -> None:
    """The gradients equal PyTorch's too: they are the slopes of the output.

    A `detach` leaves every output right, and silently stops the learning behind it.
    """
    assert_gradients_are_slopes(subject.build(case))


@invariant(of="multi_head", when=is_bare, cases=cases(masked=False), needs="matches_sdpa")
def test_matches_multihead_attention(subject: Subject, case: Case) -> None:
    """The output and gradients equal those of `nn.MultiheadAttention`, wherever it can express the design."""
    unit = subject.build(case)
    assert_matches(unit, in_stock_layers(unit))


@invariant(of=ATTENTIONS)
def test_weights_are_distributions(subject: Subject, case: Case) -> None:
    """No attention weight is negative, and each query's weights sum to 1, with any share that a sink takes.

    They are read from the running code, so it need not return them.
    """
    for layer in known_layers(subject.build(case.but(masked=False)), "weights", "attention"):
        weights = layer.core.weights
        require((weights > -1e-9).all(), f"Yours {float(weights.min()):.4f}, expected at least 0.")
        sums = weights.sum(-1)
        assert_same(sums, sums.clamp(max=1) if "sink" in layer.features else torch.ones_like(sums), "expected a sum of")


@invariant(of=ATTENTIONS, when=lambda s: s.causal != "never" or s.masks, cases=cases(min_length=2))
def test_hidden_keys_get_no_weight(subject: Subject, case: Case) -> None:
    """A key that a mask hides has a weight of 0, and every other key has some.

    Even a small weight lets the hidden token through.
    """
    for layer in hiding_layers(with_something_hidden(subject, case)):
        hidden = layer.core.weights[layer.real & ~layer.allowed]
        assert_same(hidden, torch.zeros_like(hidden))
        even = layer.core.at(0.0)[1][layer.real & layer.allowed]  # at equal scores none can round to 0
        require((finite(even) != 0).all(), "A key that should be visible has a weight of 0.")


@invariant(of=ATTENTIONS, when=is_bare, cases=cases(masked=False))
def test_output_lies_among_the_values(subject: Subject, case: Case) -> None:
    """Before any output projection, each channel lies between the least and the greatest value.

    An average cannot leave the range of what it averages. A sink counts as a value of 0.
    """
    for layer in known_layers(subject.build(case), "weights", "mix"):
        mixed, values = layer.core.mixed, F.pad(layer.core.value, (0, 0, 0, int("sink" in layer.features)))
        assert_same(mixed, mixed.clamp(values.amin(2, keepdim=True), values.amax(2, keepdim=True)), "the nearest value")
        require(mixed.abs().max() > 0, "It returns zeros.")


@invariant(of=ATTENTIONS, cases=cases(min_length=3, min_head_size=2), fault="softmax-overflow")
def test_large_scores_stay_finite(subject: Subject, case: Case) -> None:
    """Scores in the hundreds or thousands give no NaN.

    Scores grow in training, and `exp` overflows unless each row is shifted by its own maximum.
    """
    unit = subject.build(case.but(masked=False))
    inputs = unit.input()
    finite(unit(inputs))
    if any(map(renormalises, known_layers(unit, "weights", "scores"))):
        raise NotApplicable("masking after the softmax is valid, though it can underflow")
    peak = case.peak if subject.tolerance < 1e-3 else min(case.peak, 3600.0)  # half precision ends sooner
    assert_finite(unit(inputs.scaled(peak**0.5)))
    for layer in unit.judged().layers:  # a norm on the queries hides the input's size from the scores
        assert_finite(layer.core.at(peak)[1])


@invariant(of=ATTENTIONS, when=lambda subject: subject.crosses, cases=cases(causal=False), needs="matches_sdpa")
def test_keys_may_be_another_sequence(subject: Subject, case: Case) -> None:
    """Keys and values may come from another sequence, of another length.

    That is cross-attention, and it is why they are separate arguments.
    """
    unit = subject.build(case)
    assert_equals_sdpa(unit, unit.input(cross=True))


@invariant(
    of=[*ATTENTIONS, "block", "encoder"],
    when=lambda s: s.causal != "always" and not design_of(s).knows_order,
    cases=cases(min_length=2, causal=False, masked=False),
)
def test_order_does_not_matter(subject: Subject, case: Case) -> None:
    """With no mask and no positions, shuffling the tokens only shuffles the output.

    Attention treats its input as a bag. That is why a transformer needs positions at all.
    """
    unit = subject.build(case)
    inputs = unit.input()
    shuffled = inputs.each(lambda stream: stream.roll(case.cut, dims=1))
    assert_same(unit(shuffled), unit(inputs).roll(case.cut, dims=1), "unshuffled")
    assert_matters(unit, inputs.changed(0), "Another token", at=slice(1, None))


@invariant(
    of="multi_head",
    when=lambda s: s.varies("heads") and s.varies("width"),
    cases=cases(min_heads=2),
    needs="matches_sdpa",
    fault="heads-do-not-divide",
)
def test_uneven_heads_are_refused_or_right(subject: Subject, case: Case) -> None:
    """A width that the heads do not divide is refused, or computed rightly at the inner width."""
    try:
        unit = Unit(subject, case, extra_width=1)
        faults = [verdict.message for verdict in unit.judged().of_attention if verdict.fails]
    except (Crash, Blocked):
        return  # it refuses
    require(not faults, " ".join(faults))
    known_layers(unit, "operands", "scores", "mix")  # or nothing was compared


@invariant(of="multi_head", when=lambda s: s.varies("heads") and s.varies("width"), cases=cases(layers=1))
def test_a_common_size_is_accepted(subject: Subject, case: Case) -> None:
    """It can be built with 2, 4 or 8 heads of size 64.

    Code may refuse a size that it cannot compute, and that size is passed over. It may not refuse them all.
    """
    for heads in (2, 4, 8):
        try:
            Unit(subject, subject.in_layout(Case(heads=heads, head_size=64)))
            return
        except (Crash, Blocked) as failure:
            if not getattr(failure, "refusal", False):  # its other settings may not suit a size that we chose
                raise NotApplicable("it could not be built at this size") from failure
    require(False, "It refuses the widths 128, 256 and 512.")


@invariant(of="attention", when=works_in_tiles, cases=cases(batch=1, heads=1, masked=False), needs="matches_sdpa")
def test_long_sequences_match_too(subject: Subject, case: Case) -> None:
    """Tiled attention also equals PyTorch's on hundreds of tokens.

    A short sequence fits into one tile of a realistic size, and then none of the tiling runs.
    """
    length = 400 if subject.signature.having("tile") else 140  # its own tiles may be tiny, and slow
    unit = subject.build(Case(head_size=4, causal=case.causal)).at(length=length, keys=length)
    inputs = unit.input().with_options(tile=130) if subject.signature.having("tile") else unit.input()
    q, k, v = (split_heads(stream, unit.heads) for stream in (inputs.x, inputs.memory, inputs.values))
    layer = known_layers(subject.build(subject.probe), "scores")[0]
    if layer.features - {"window"}:
        raise NotApplicable("PyTorch's function cannot express this design")
    theirs = F.scaled_dot_product_attention(q, k, v, inputs.sights["self"].visible(length, length, layer.window))
    assert_same(split_heads(unit(inputs), unit.heads), theirs, "PyTorch's")


@invariant(of="attention", when=lambda subject: subject.signature.having("tile"), cases=cases(min_length=3))
def test_tile_size_does_not_matter(subject: Subject, case: Case) -> None:
    """Every tile size gives the same output, also with a partial last tile or a tile that is wholly hidden.

    Tiles only change the order in which the same sums are taken.
    """
    unit = subject.build(case)
    inputs = unit.input()
    whole = unit(inputs.with_options(tile=case.length))
    for tile in (1, case.cut, case.length + 1):
        assert_same(unit(inputs.with_options(tile=tile)), whole, "with one tile")
