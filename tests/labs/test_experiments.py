"""Each experiment's figures, and whose code makes them."""

import math

import pytest

from headcheck.labs import depth, lookup, order, scale, sentence
from headcheck.labs.showing import Progress
from headcheck.labs.workshop import Workshop

SILENT = Progress()
FULL, NO_POSITIONS, _, BAG, _, NO_SHORTCUTS = order.VARIANTS


def weight(reading, head, query, key):
    return round(float(reading.weights[head][reading.words.index(query), reading.words.index(key)]), 2)


def test_the_sentence(workshop):
    plain = sentence.measure(workshop)
    assert weight(plain, "what", "it", "order") == 0.62
    assert weight(plain, "why", "blocked", "credit") == weight(plain, "why", "blocked", "limit") == 0.37
    assert weight(sentence.measure(workshop, scaled=False), "what", "it", "order") == 0.98
    assert weight(sentence.measure(workshop, causal=True), "why", "blocked", "credit") == 0


def test_the_users_own_words():
    reading = sentence.measure(Workshop(), "Zebras, CAT: feed it!", roles={"Cat": "thing"})
    match = math.exp(6 / math.sqrt(6))
    assert weight(reading, "what", "it", "cat") == round(match / (match + 3), 2)
    assert reading.unknown == ["zebras", "feed"]


def test_numpy_attention_on_weight_matrices(tmp_path):
    path = tmp_path / "plain.py"
    path.write_text(
        "import numpy as np\n"
        "def self_attention(x, w_q, w_k, w_v, scale=True):\n"
        "    q, k = x @ w_q, x @ w_k\n"
        "    scores = q @ k.T / (np.sqrt(k.shape[1]) if scale else 1)\n"
        "    powers = np.exp(scores - scores.max(axis=1, keepdims=True))\n"
        "    return powers / powers.sum(axis=1, keepdims=True) @ (x @ w_v)\n"
    )
    workshop = Workshop(path)
    reading = sentence.measure(workshop, scaled=False)
    assert (reading.by, weight(reading, "what", "it", "order")) == ("self_attention", 0.98)
    assert lookup.measure(workshop, SILENT, steps=1).by == "the reference"
    assert "self_attention has no gradients" in workshop.notes[0]


def test_scaling_keeps_the_top_weight_level(workshop):
    narrow, wide = scale.measure(workshop, SILENT, trials={4: 2000, 256: 800})
    assert (narrow.unscaled.value, wide.unscaled.value) == pytest.approx((0.52, 0.94), abs=0.03)
    assert (narrow.scaled.value, wide.scaled.value) == pytest.approx((0.35, 0.36), abs=0.03)
    assert wide.spread == pytest.approx(16, rel=0.1)


def test_a_slip_shows_in_the_figures(edited):
    workshop = Workshop(edited({"q.shape[-1] ** 0.5": "width ** 0.5"}))
    assert weight(sentence.measure(workshop), "what", "it", "order") == 0.45


def test_depth(workshop):
    tops = {(made.value.shortcuts, made.value.layers): made.value for made in depth.measure(workshop)}
    assert tops[False, 8].alike > 0.98
    assert tops[True, 32].size > 0.1
    assert tops[True, 8].alike < 0.7
    if workshop.path is None:  # it takes GPT-2's start, in which a deeper stack has smaller weights
        assert tops[False, 32].size < 1e-20


def test_lookup(workshop):
    lesson = lookup.measure(workshop, SILENT, target=5, steps=200).value
    assert lesson.accuracy >= 0.95
    assert lesson.peak == 5
    assert lesson.before[5] < 0.5 < lesson.after[5]


def test_order_is_learned_from_positions_or_the_mask():
    runs = order.measure(Workshop(), SILENT, variants=(FULL, NO_POSITIONS))
    assert min(run.value.accuracy for run in runs) > 0.99


def test_a_bag_of_tokens_only_guesses(workshop):
    (run,) = order.measure(workshop, SILENT, steps=150, variants=(BAG,))
    assert run.value.accuracy == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("edits", "variant", "reason"),
    [
        ({"residual": "joined"}, NO_SHORTCUTS, "has no switch for shortcuts"),
        ({"x + made if self.residual else made": "x + made"}, NO_SHORTCUTS, "keeps a shortcut"),
        ({"if self.use_positions:": "if True:"}, NO_POSITIONS, "keeps its positions"),
        ({"causal": "one_way"}, BAG, "has no switch for its causal mask"),
    ],
)
def test_the_reference_stands_in_for_that_row_only(edited, edits, variant, reason):
    workshop = Workshop(edited(edits))
    runs = order.measure(workshop, SILENT, steps=1, variants=(FULL, variant))
    assert [run.by for run in runs] == ["SwitchedGPT", "the reference"]
    (note,) = workshop.notes
    assert f"SwitchedGPT {reason}" in note


def test_a_scaling_switch_that_does_nothing_is_not_believed(edited):
    workshop = Workshop(edited({"if self.scale:": "if True:"}))
    reading = sentence.measure(workshop, scaled=False)
    assert (reading.by, weight(reading, "what", "it", "order")) == ("the reference", 0.98)
    assert "leaves the scores as they are" in workshop.notes[0]
