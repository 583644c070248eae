"""A mask decides who may see whom: the past only, real tokens only, or near ones only."""

import torch

from headcheck.suite import (
    ATTENTIONS,
    BLOCKS,
    MAY_BE_CAUSAL,
    MODELS,
    Case,
    NotApplicable,
    Subject,
    Unbound,
    assert_finite,
    assert_matters,
    assert_same,
    cases,
    design_of,
    finite,
    gradients_of,
    has_gradients,
    invariant,
    known_layers,
    require,
    some,
)
from headcheck.suite.gaps import counts_its_padding, hides_padded_keys, pads_by_token
from headcheck.suite.peeking import (
    dropout_on_scores,
    hiding_layers,
    ignores_its_window,
    mask_fill,
    with_something_hidden,
)
from headcheck.suite.uses import random_state

SEQUENCES = [*ATTENTIONS, "block", "decoder_block", *MODELS]
CAUSAL = cases(min_length=2, causal=True)


def is_causal(subject: Subject) -> bool:
    return subject.causal != "never"


@invariant(of=MAY_BE_CAUSAL, when=is_causal, cases=CAUSAL)
def test_future_tokens_do_not_leak(subject: Subject, case: Case) -> None:
    """Changing later tokens changes no earlier output, and changing an earlier one does change the later ones.

    A decoder that can see ahead copies the answer in training, and fails when it generates.
    """
    unit, cut = subject.build(case), case.cut
    inputs = unit.input()
    before, after = unit(inputs), unit(inputs.changed(slice(cut, None)))
    assert_same(after[:, :cut], before[:, :cut], "before the later tokens changed")
    if not case.masked:  # a mask may hide it
        assert_matters(unit, inputs.changed(cut - 1), "An earlier token", at=slice(cut, None))


@invariant(
    of=[*ATTENTIONS, "block", "decoder_block"],
    when=lambda s: is_causal(s) and has_gradients(s),
    cases=CAUSAL,
    needs="future_tokens_do_not_leak",
)
def test_future_tokens_get_no_gradient(subject: Subject, case: Case) -> None:
    """The gradient of earlier outputs for later inputs is zero.

    It shows a leak of any size, where a comparison of outputs needs a large one.
    """
    unit = subject.build(case)
    inputs = unit.input().with_gradients()
    streams = list(inputs.streams.values()) if inputs.aligned else [inputs.x]
    gradients = [
        found for found in gradients_of(unit, unit(inputs, gradients=True)[:, : case.cut], streams) if found is not None
    ]
    require(any(gradient.any() for gradient in gradients), "No gradient reaches the earlier tokens either.")
    for gradient in gradients:
        assert_same(gradient[:, case.cut :], torch.zeros_like(gradient[:, case.cut :]))


@invariant(
    of=MAY_BE_CAUSAL,
    when=is_causal,
    cases=cases(min_length=2, causal=True, masked=False),
    needs="future_tokens_do_not_leak",
)
def test_a_prefix_gives_the_same_outputs(subject: Subject, case: Case) -> None:
    """The first tokens alone give the same outputs as they do at the start of a longer text.

    Generation relies on it: it only ever runs on prefixes.
    """
    unit = subject.build(case)
    inputs = unit.input()
    prefix = unit.masked(inputs.between(0, case.cut), [])
    prefix = prefix.with_options(tile=case.cut) if "tile" in prefix.options else prefix
    assert_same(unit(prefix), unit(inputs)[:, : case.cut], "in the longer text")


@invariant(
    of=SEQUENCES,
    when=lambda subject: subject.masks or subject.mask_problem,
    cases=cases(min_length=2, min_keys=2, masked=True),
)
def test_masked_tokens_change_nothing(subject: Subject, case: Case) -> None:
    """With padding hidden, a sample gets the outputs that it gets alone; any other mask acts as PyTorch's does.

    Otherwise a sentence's meaning depends on how long its neighbours in the batch are.
    """
    if subject.mask_problem:
        raise Unbound(subject.mask_problem)
    unit = subject.build(case)
    padding = [form for form in subject.masks if form.is_padding]
    if not padding or subject.weightless:
        for verdict in unit.judged().of_attention:
            require(not verdict.fails or verdict.stage not in ("mask", "weights"), verdict.message)
        known_layers(unit, "mask", "weights")  # or nothing was compared
        return
    padded = unit.masked(unit.input(), padding)
    for sample in range(unit.case.batch):
        alone = unit.masked(padded.unpadded(sample), [])
        assert_same(unit(padded)[sample : sample + 1, : alone.x.shape[1]], unit(alone), "without the padding")


@invariant(
    of=SEQUENCES,
    when=hides_padded_keys,
    cases=cases(min_length=3, min_keys=3, masked=True, gaps=True),
    needs="masked_tokens_change_nothing",
)
def test_padding_may_lie_anywhere(subject: Subject, case: Case) -> None:
    """A padding mask hides the keys that it marks, also where real tokens follow them.

    Code that looks at the last token alone, to see whether there is any padding, fails on packed or cut-up texts.
    """
    unit = subject.build(case)
    inputs = unit.input()
    if not pads_by_token(subject) and torch.equal(unit(inputs.changed_padding()), unit(inputs)):
        return
    if counts_its_padding(unit):
        raise NotApplicable("it takes only each sample's length from the mask")
    for verdict in unit.judged().of_attention:  # a token may also be read by other steps, such as a convolution
        require(not verdict.fails or verdict.stage != "mask", verdict.message)
    known_layers(unit, "mask")  # or nothing was compared


@invariant(
    of=SEQUENCES,
    when=lambda subject: subject.windowed or "window" in design_of(subject).features,
    cases=cases(min_length=7, layers=1, masked=False),
)
def test_only_the_window_matters(subject: Subject, case: Case) -> None:
    """In one layer, every token inside the window matters, and none outside it does."""
    require(not ignores_its_window(subject), "Every layer sees keys that lie outside the window.")
    unit = subject.build(case)
    windows = [layer.window for layer in unit.judged().layers if layer.role == "self"]
    if len(windows) != 1 or not windows[0] or "lawful" in design_of(subject).features:
        raise NotApplicable("it is not one layer with a window")
    inputs = unit.input()
    outside = unit(inputs.changed(slice(-windows[0])))[:, -1]
    assert_same(outside, unit(inputs)[:, -1], "before the tokens outside the window changed")
    for distance in range(1, windows[0] + 1):
        assert_matters(unit, inputs.changed(-distance), "A token in the window", at=-1)


@invariant(
    of=SEQUENCES, when=lambda subject: not subject.signature.numpy, cases=cases(min_batch=2, min_length=2, causal=True)
)
def test_training_adds_only_dropout(subject: Subject, case: Case) -> None:
    """Dropout aside, training mode computes what eval mode does.

    A mask that holds in only one of them trains one model and runs another.
    """
    unit = subject.build(case)
    inputs = unit.input()
    with unit.training():
        training = unit.afresh(inputs)
    if not torch.equal(training, unit(inputs)):  # some dropout has a rate of its own
        before = random_state()
        with unit.training():
            training = unit.without_dropout(inputs)
        if random_state() != before:
            raise NotApplicable("its dropout is written by hand, and cannot be left out")
        assert_same(training, unit.without_dropout(inputs), "in eval mode")


@invariant(of=[*ATTENTIONS, *BLOCKS], when=lambda subject: not subject.signature.numpy, fault="dropout-before-softmax")
def test_dropout_comes_after_softmax(subject: Subject, case: Case) -> None:
    """Dropout acts on the weights, not on the scores.

    A dropped score becomes 0, which is not hidden: that key still gets a weight.
    """
    unit = subject.build(case)
    some((layer for layer in unit.judged().layers if layer.softmax), "its softmax could not be found")
    require(dropout_on_scores(unit) is None, "Dropout stands between the scores and the softmax.")


@invariant(
    of=ATTENTIONS,
    when=lambda s: is_causal(s) or s.masks,
    cases=cases(min_length=4, min_head_size=2),
    needs="hidden_keys_get_no_weight",
    fault="mask-fill-too-weak",
)
def test_large_scores_stay_hidden(subject: Subject, case: Case) -> None:
    """A hidden key stays hidden when the scores are large.

    A finite fill such as -1e4 is only a handicap, and scores that grow in training can overcome it.
    """
    unit = with_something_hidden(subject, case)
    if any("softcap-after-mask" in verdict.faults for verdict in unit.judged().of_attention):
        raise NotApplicable("its soft cap undoes any fill")
    for layer in hiding_layers(unit):
        spread = float(layer.products.abs().max()) * (layer.scale or 1.0)
        weights = layer.core.at(3e5 / spread if mask_fill(layer) >= -1e4 else 1e3 / spread)[1]
        hidden = weights[layer.real & ~layer.allowed & ~weights.isnan()]  # an overflow is another check's to report
        some(hidden[:1], "its weights are not finite at such scores")
        assert_same(hidden, torch.zeros_like(hidden))


@invariant(
    of=ATTENTIONS,
    when=lambda s: (is_causal(s) or s.masks) and not s.signature.numpy,
    cases=cases(causal=True, masked=True),
    fault="mask-fill-half-overflow",
)
def note_fill_fits_half_precision(subject: Subject, case: Case) -> None:
    """The number that hides a score fits in float16."""
    fill = mask_fill(known_layers(subject.build(case), "mask")[0])
    from_finfo = fill < -3e38 or "finfo" in subject.recipe.outline.vocabulary(subject.definition)
    require(from_finfo or fill >= torch.finfo(torch.float16).min, f"Yours {fill:.0e}; float16 ends at -65504.")


@invariant(
    of=ATTENTIONS,
    when=lambda s: s.masks and s.causal != "always",
    cases=cases(masked=True),
    fault="fully-masked-row-nan",
)
def note_empty_rows_stay_finite(subject: Subject, case: Case) -> None:
    """A query that may see no key gives no NaN."""
    unit = subject.build(case)
    inputs = unit.input()
    finite(unit(inputs))
    assert_finite(unit(inputs.but(masks={form: mask & False for form, mask in inputs.masks.items()}, direct=True)))
