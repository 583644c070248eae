import re
from pathlib import Path

import pytest

from headcheck import faults
from headcheck.faults import FAULTS, explain, manual

# Ids and severities that people's scripts and assignments already rely on. Add to these; never take away.
PUBLISHED = {
    "error": """
        crash not-written softmax-wrong-axis softmax-overflow norm-wrong-axis rmsnorm-wrong-statistic
        ffn-activation-missing ffn-activation-last sinusoid-wrong-frequency rope-wrong-axis rope-pairing-mixed
        key-reshaped softmax-missing scale-missing scale-by-model-width scale-by-head-count scale-no-sqrt scale-inverted
        scale-after-softmax dropout-before-softmax qkv-projection-reused split-heads-no-transpose
        merge-heads-no-transpose samples-mixed squeeze-drops-axis size-hard-coded heads-do-not-divide
        gqa-groups-mismatched mask-ignored causal-inverted causal-leaks-next causal-excludes-self
        causal-only-in-training causal-lost-with-padding mask-fill-near-zero mask-binary-added mask-after-softmax
        mask-not-cropped padding-mask-on-queries mask-wrong-sample window-ignored rope-one-sided rope-on-values
        cross-attn-wrong-source cross-attn-wrong-mask cross-attn-assumes-square online-rescale-wrong online-ragged-tail
        cache-position-restarts cache-causal-top-left cache-keys-rerotated module-built-in-forward modules-in-plain-list
        dropout-in-eval input-mutated gradient-cut parameter-unused residual-missing residual-from-normed
        residual-stale-input norm-instance-shared table-test-rows-leak position-never-added position-on-batch-axis
        position-index-not-slice layers-not-chained layers-share-instance final-norm-missing weight-tying-broken
        softmax-before-loss loss-misaligned generate-crop-wrong generate-wrong-position
    """,
    "warning": """
        global-state-changed norm-unbiased-variance norm-eps-outside-sqrt norm-eps-missing heads-share-projection
        mask-fill-too-weak buffer-not-registered norm-placement-mixed init-logits-too-large
    """,
    "note": """
        mask-fill-half-overflow fully-masked-row-nan
    """,
}


@pytest.mark.parametrize("severity", PUBLISHED)
def test_published_ids_keep_their_name_and_severity(severity):
    assert set(PUBLISHED[severity].split()) <= {fault.id for fault in FAULTS.values() if fault.severity == severity}


def test_every_entry_of_every_table_reaches_the_catalogue_once():
    written = [
        found
        for path in Path(faults.__file__).parent.glob("*.py")
        for found in re.findall(r'Fault\(\s+"([^"]+)"', path.read_text(encoding="utf-8"))
    ]
    assert sorted(written) == sorted(FAULTS)


def test_faults_stand_in_the_order_in_which_to_fix_them():
    order = ["crash", "not-written", "norm-wrong-axis", "scale-missing", "residual-missing", "generate-crop-wrong"]
    assert [fault_id for fault_id in FAULTS if fault_id in order] == order


def test_every_fault_is_explained_in_whole_sentences_that_any_console_can_show():
    for fault in FAULTS.values():
        text = explain(fault.id)
        assert text.isascii() and max(map(len, text.splitlines()[1:])) < 80, fault.id
        for sentence in (fault.headline, fault.why, fault.fix):
            assert sentence.endswith(".") and sentence in " ".join(text.split()), fault.id
        assert not fault.confirmed.endswith("."), fault.id


def test_half_written_work_reads_not_written_yet():
    assert FAULTS["not-written"].headline.startswith("Not written yet")


@pytest.mark.parametrize(
    ("typed", "advice"),
    [("scale-mising", "scale-missing"), ("ROPE", "rope-on-values"), ("zzz", "docs/faults.md"), ("", "docs/faults.md")],
)
def test_an_unknown_id_gets_a_next_step(typed, advice):
    with pytest.raises(LookupError, match=advice):
        explain(typed)


def test_the_manual_is_current():
    written = (Path(__file__).parents[2] / "docs" / "faults.md").read_text(encoding="utf-8")
    assert written == manual.page(), "Run: python -m headcheck.faults.manual docs/faults.md"
