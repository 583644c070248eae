"""Correct code in many styles is found, checked and passed. What cannot be called is listed, and changes nothing."""

import pytest

from headcheck.suite import Case, catalogue
from headcheck.suite.training import TRAINING_KINDS

FOUND = {
    "reference/backward.py": {"backward": "Dense.backward"},
    "reference/loss.py": {"loss": "cross_entropy"},
    "reference/optimizer.py": {"optimizer": "AdamW", "schedule": "learning_rate", "clip": "clip_gradients"},
    "reference/tokens.py": {"sampler": "sample", "batcher": "get_batch"},
    "backward.py": {
        "backward": "Swish.backward Rescale.backward affine_backward squash_backward Table.backward "
        "Averaging.backward Bend.backward Twice.backward Classifier.backward Widen.backward Mix.backward layer_backward"
    },
    "losses.py": {
        "loss": "xent causal_lm_loss sequence_loss padded_loss softmax_cross_entropy categorical_cross_entropy "
        "loss_with_z LabelSmoothingLoss cross_entropy_error"
    },
    "optimizers.py": {
        "optimizer": "AdamW SGD Lion NumpyAdam adam_step MomentumSGD RMSProp sgd_update",
        "clip": "clip_by_global_norm gradient_clipping",
    },
    "schedules.py": {
        "schedule": "get_lr trapezoid_schedule noam_rate linear_schedule restart_schedule adjust_learning_rate "
        "CosineScheduler hyperbolic_schedule cosine_by_epoch_schedule"
    },
    "tokens.py": {
        "sampler": "gumbel_sample sample_by_race sample_token nucleus_filter generate "
        "NucleusSampler sample_top_p pick_token",
        "batcher": "get_batch batches next_token_batch Windows",
    },
}
BIGRAM = """
class Bigram(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 9)

    def forward(self, ids):
        return self.table(ids)
"""
LOOP = """
for step in range(total_steps):
    rate = learning_rate(step, 1e-3, 1e-4, 10, total_steps)
    loss.backward()
"""


@pytest.mark.parametrize("name", FOUND)
def test_correct_code_is_found_and_passes(name, source, examined):
    report = examined(source(name), strict=True)
    expected = {(each, kind) for kind, names in FOUND[name].items() for each in names.split()}
    assert {(component.name, component.kind) for component in report.components} == expected
    assert (report.findings, report.status) == ([], "passed")


def test_every_invariant_accepts_correct_code(source, examined):
    texts = [source(name) for name in FOUND if name.startswith("reference/")]
    reports = [
        *map(examined, texts),
        examined(source("optimizers.py"), ["gradient_clipping"]),
        examined(source("layers.py")),
    ]
    passed = {check.id.partition(".")[2] for report in reports for check in report.checks if check.examples}
    assert passed == {item.short for item in catalogue() if item.kinds[0] in TRAINING_KINDS}


def test_only_an_optimiser_with_a_formula_is_held_to_one(source, examined):
    report = examined(source("optimizers.py"), ["Lion", "SGD", "RMSProp"])
    outcomes = {(check.component, check.id): check.outcome for check in report.checks}
    assert [outcomes[name, "optimizer.matches_torch_optim"] for name in ("Lion", "SGD", "RMSProp")] == [
        "skipped", "skipped", "passed",
    ]  # fmt: skip
    assert (
        outcomes["Lion", "optimizer.descends_a_quadratic"]
        == outcomes["Lion", "optimizer.state_carries_over"]
        == "passed"
    )


def test_what_cannot_be_called_is_listed_and_changes_no_status(source, examined):
    report = examined(source("losses.py"), ["xent", "estimate_loss", "focal_loss"])
    listed = [entry.name for entry in report.ignored if entry.reason.startswith("loss, not checked")]
    assert (listed, report.status) == (["focal_loss", "estimate_loss"], "passed")


def test_a_helper_that_touches_files_is_never_run(source, examined):
    report = examined(source("tokens.py"), ["load_batch"])
    assert [entry.reason for entry in report.ignored if entry.name == "load_batch"] == [
        "batcher, not checked: it uses `memmap`, and headcheck runs only code that computes"
    ]


def test_sound_helpers_do_not_pass_a_file_whose_model_was_not_checked(source, examined):
    report = examined(source("reference/tokens.py") + BIGRAM)
    assert report.passed > 0 and report.status == "unchecked"


def test_steps_that_its_own_loop_never_reaches_are_not_held_against_a_schedule(source, examined):
    uncapped = source("reference/optimizer.py").replace("min(1.0, (step", "((step")
    (finding,) = examined(uncapped, ["learning_rate"]).findings
    assert finding.fault == "schedule-rebounds" and "((step" in finding.code
    assert examined(uncapped + "total_steps = 100\n" + LOOP, ["learning_rate"]).status == "passed"


def test_targets_may_be_the_inputs_where_the_loss_shifts_them(source, examined):
    unshifted = source("reference/tokens.py").replace("positions + 1", "positions")
    shifting = "\ndef score(logits, labels):\n    return logits[:, :-1].gather(-1, labels[:, 1:][..., None])\n"
    (finding,) = examined(unshifted, ["get_batch"]).findings
    assert finding.fault == "targets-not-shifted" and "positions" in finding.code
    assert examined(unshifted + shifting, ["get_batch"]).status == "passed"


def test_a_wrong_inner_backward_pass_is_reported_once(source, examined):
    report = examined(source("backward.py").replace("(1 - self.out**2)", "(1 - self.out)"), ["Bend", "Twice"])
    assert [finding.component for finding in report.findings] == ["Bend.backward"]
    assert [check.component for check in report.checks if check.outcome == "blocked"] == ["Twice.backward"]


def test_a_leftover_helper_whose_data_is_gone_changes_no_status(source, examined):
    leftover = "\ndef next_batch(context):\n    return text[:context], text[1 : context + 1]\n"
    assert examined(source("reference/loss.py") + leftover).status == "passed"


def test_an_optimiser_of_signs_passes_on_the_smallest_weights(source, examined):
    smallest = tuple(Case(seed=seed) for seed in range(1030, 1045))
    assert examined(source("optimizers.py"), ["Lion"], cases=smallest).status == "passed"
