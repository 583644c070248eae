"""What is timed and what is not."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from headcheck import folders
from headcheck.bench import bound, referee, rivals
from headcheck.bench.devices import Cpu, peak_numpy_bytes
from headcheck.bench.shapes import Shape
from headcheck.bench.work import Skipped, Work, Wrong
from headcheck.oracle import twin_of

RETURN = "    return scores.softmax(-1) @ v"


def yours(trial):
    return trial.contender.role == "yours"


def test_every_contender_does_the_same_work(session_of, attention_file, admitted):
    outcomes = admitted(session_of(attention_file()))
    assert {trial.contender.name for trial in outcomes} == {"attend in mine.py", "SDPA math", "SDPA flash"}
    for trial, facts in outcomes.items():
        low, high = (1e-9, 1e-6) if trial.shape.dtype == "float32" else (1e-4, 2e-2)
        assert low < facts["error"] < high
        assert ("gradient_error" in facts) == trial.shape.backward


def test_the_timed_call_is_the_learners_own_function(session_of, attention_file):
    session = session_of(attention_file())
    with session.referee.admit(next(filter(yours, session.lineup.trials))) as ready:
        assert ready.call.func.__code__.co_name == "attend"
        assert type(ready.call.keywords["q"]) is torch.Tensor
        assert torch.get_default_dtype() == ready.call.keywords["q"].dtype == torch.float32
        assert ready.reset is None


def test_code_that_fails_its_checks_is_in_no_race(session_of, attention_file):
    session = session_of(attention_file(" / q.shape[-1] ** 0.5", ""))
    [absence] = session.lineup.absences
    assert absence.outcome == "wrong" and "mine.py:6" in absence.reason
    assert not any(map(yours, session.lineup.trials))


@pytest.mark.parametrize(
    ("slip", "said"),
    [("v = v * (1.01 if v.shape[-2] > 80 else 1)", "its output differs"), ("v = v / (v.shape[-2] < 80)", "not finite")],
)
def test_a_fault_that_shows_only_at_length_ends_the_contender(session_of, attention_file, admitted, slip, said):
    session = session_of(attention_file(RETURN, f"    {slip}\n{RETURN}"))
    short, long, *rest = admitted(session, yours).values()
    assert isinstance(short, dict)
    assert isinstance(long, Wrong) and said in str(long)
    assert rest and all(isinstance(outcome, Skipped) for outcome in rest)


def test_gradients_are_compared_too(session_of, attention_file, admitted):
    session = session_of(
        attention_file(RETURN, f"    v = v.detach() if v.shape[-2] > 80 else v\n{RETURN}"), lengths=(96,)
    )
    [outcome] = admitted(session, lambda trial: yours(trial) and trial.shape.backward).values()
    assert isinstance(outcome, Wrong) and "gradient" in str(outcome)


def test_a_crash_at_one_size_is_skipped_with_its_line(session_of, attention_file, admitted):
    session = session_of(attention_file(RETURN, f"    assert q.shape[-2] < 80, 'too long'\n{RETURN}"))
    [outcome] = admitted(session, lambda trial: yours(trial) and trial.shape.length == 96).values()
    assert isinstance(outcome, Skipped) and "too long" in str(outcome)


def test_a_size_that_would_not_fit_is_refused_before_it_is_built(session_of, attention_file, admitted):
    outcomes = admitted(
        session_of(attention_file(), lengths=(16, 2**20)), lambda trial: trial.contender.role != "fused"
    )
    refused = [str(outcome) for trial, outcome in outcomes.items() if trial.shape.length > 16]
    assert refused and all("GB of memory" in reason for reason in refused)


def test_code_that_writes_into_its_inputs_gets_fresh_ones(session_of, attention_file):
    session = session_of(attention_file())
    trial = next(filter(yours, session.lineup.trials))

    def job(work, device):
        sound = trial.contender.job(work, device)
        return replace(sound, function=lambda **given: (sound.function(**given), given["v"].mul_(2))[0])

    with session.referee.admit(replace(trial, contender=replace(trial.contender, job=job))) as ready:
        ready.reset()
        first = ready.call()
        ready.reset()
        assert torch.equal(ready.call(), first)


def test_a_pinned_kernel_refuses_and_does_not_fall_back(session_of):
    session = session_of()
    trial = next(trial for trial in session.lineup.trials if trial.contender.role == "fused")

    def job(work, device):  # the CPU's flash kernel takes no dropout
        usual = trial.contender.job(work, device)
        return replace(usual, arguments=usual.arguments | {"dropout_p": 1e-9})

    pinned = replace(trial, contender=replace(trial.contender, job=job))
    with pytest.raises(Skipped, match="does not take"), session.referee.admit(pinned):
        pass


def test_rivals_follow_code_that_has_one_setting(session_of, attention_file):
    path = attention_file()
    path.write_text("def attend(q, k, v):\n    return (q @ k.T / q.shape[-1] ** 0.5).softmax(-1) @ v\n")
    trials = session_of(path).lineup.trials
    assert {(trial.shape.heads, trial.shape.causal) for trial in trials} == {(1, False)}
    assert {trial.shape for trial in trials if yours(trial)} == {trial.shape for trial in trials if not yours(trial)}


@pytest.mark.parametrize(
    ("file", "expected"),
    [("block.py", {rivals.MULTI_HEAD, rivals.BLOCK}), ("modern/llama.py", {rivals.COMPOSED})],
)
def test_modules_meet_a_rival_with_their_weights(session_of, admitted, file, expected):
    session = session_of(folders.REFERENCE / file, lengths=(80,))
    outcomes = admitted(session, lambda trial: trial.race.subject and not trial.shape.decoding)
    assert {trial.contender.name for trial in outcomes if not yours(trial)} == expected
    assert [outcome for outcome in outcomes.values() if not isinstance(outcome, dict)] == []

    for race in {trial.race for trial in outcomes}:  # the float64 answer is itself the oracle's
        shape = Shape(9, 4, 8)
        work = Work(shape, bound.model_of(race.subject, shape))
        inputs = work.model.input().but(x=work.inputs[0], masks={})
        assert torch.allclose(work.answer[0], twin_of(work.model)(inputs), atol=1e-10)


def test_the_output_may_come_after_the_weights(session_of, attention_file, admitted):
    outcomes = admitted(
        session_of(attention_file(RETURN, "    return scores.softmax(-1), scores.softmax(-1) @ v")), yours
    )
    assert outcomes and all(isinstance(outcome, dict) for outcome in outcomes.values())


def test_a_design_with_no_twin_is_not_timed_and_not_called_wrong(session_of, write_model):
    session = session_of(write_model("q, k, v, is_causal", "F.layer_norm(q, q.shape[-1:]), k, v, is_causal"))
    assert {(absence.outcome, "same work" in absence.reason) for absence in session.absences} == {("unchecked", True)}
    assert not any(map(yours, session.lineup.trials))


def test_caches_are_set_up_before_the_timed_call(session_of, write_model, admitted):
    outcomes = admitted(session_of(write_model(), lengths=(16,)), yours)
    assert {trial.race.level for trial in outcomes} == {"layer", "block", "decoding"}
    assert [outcome for outcome in outcomes.values() if not isinstance(outcome, dict)] == []


def test_numpy_runs_on_plain_float32_arrays(session_of, admitted):
    session = session_of(folders.REFERENCE / "numpy_attention.py")
    with session.referee.admit(next(filter(yours, session.lineup.trials))) as ready:
        arrays = [value for value in ready.call.keywords.values() if isinstance(value, np.ndarray)]
        assert {type(array) for array in arrays} == {np.ndarray} and arrays[0].dtype == np.float32
    [outcome] = admitted(session, lambda trial: yours(trial) and trial.shape.backward).values()
    assert "NumPy" in str(outcome)


def test_peak_memory_is_the_most_held_at_once():
    def call():
        for _ in range(3):
            pair = torch.empty(250_000), torch.empty(250_000)
            del pair

    assert Cpu("cpu").peak_bytes(call) == 2_000_000
    assert peak_numpy_bytes(lambda: np.empty(250_000)) == pytest.approx(2_000_000, rel=0.01)


def test_the_tiled_reference_needs_memory_in_proportion_to_length(session_of, admitted):
    session = session_of(folders.REFERENCE / "modern" / "tiled.py", lengths=(256, 512, 1024), heads=1, head_size=64)
    outcomes = admitted(session, lambda trial: trial.shape.but(length=0) == Shape(0, 1, 64))
    peaks = {(trial.contender.role, trial.shape.length): facts["peak_bytes"] for trial, facts in outcomes.items()}
    assert peaks["yours", 1024] < 2.1 * peaks["yours", 512]
    assert peaks["unfused", 1024] > 3 * peaks["unfused", 512]


def test_flops_count_the_products_that_the_result_needs():
    assert Work(Shape(10, 2, 3, causal=False)).flops == 2 * (2 * 10 * 10 * 3) * 2
    assert Work(Shape(10, 2, 3, backward=True)).flops == 3 * 1200


def test_running_out_of_memory_is_said_plainly(session_of):
    trial = session_of().lineup.trials[0]
    assert referee._why(torch.cuda.OutOfMemoryError("CUDA out of memory"), trial) == "it ran out of memory"
