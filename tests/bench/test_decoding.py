"""One new token, with a cache and without, and heads that share their keys and values."""

import pytest
import torch

from headcheck import folders
from headcheck.bench import standings, table
from headcheck.bench.shapes import Shape
from headcheck.bench.standings import Row
from headcheck.bench.work import Wrong

LAYER = """
import torch
from torch import nn


class CausalAttention(nn.Module):
    def __init__(self, width, heads, max_len, num_kv_groups):
        super().__init__()
        self.heads, self.groups, self.size = heads, num_kv_groups, width // heads
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(width, self.groups * self.size) for _ in range(2))
        self.kept = None

    def reset_cache(self):
        self.kept = None

    def forward(self, x, {arguments}):
        q, k, v = (f(x).unflatten(-1, (-1, self.size)).transpose(1, 2) for f in (self.query, self.key, self.value))
        {caching}
        keys, values = (z.repeat_interleave(self.heads // self.groups, 1) for z in (k, v))
        future = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(1 + k.shape[2] - q.shape[2])
        scores = (q @ keys.mT / self.size**0.5).masked_fill(future, float("-inf"))
        y = self.out((scores.softmax(-1) @ values).transpose(1, 2).flatten(2))
        return {result}
"""
RETURNED = LAYER.format(
    arguments="past_kv=None",
    caching="if past_kv is not None:\n            k, v = torch.cat([past_kv[0], k], 2), torch.cat([past_kv[1], v], 2)",
    result="y, (k, v)",
)
INSIDE = LAYER.format(
    arguments="use_cache=False",
    caching="if use_cache:\n            k, v = self.kept = "
    "[torch.cat(pair, 2) for pair in zip(self.kept, (k, v))] if self.kept else (k, v)",
    result="y",
)


@pytest.fixture
def steps(tmp_path, session_of, admitted):
    """By contender and number of key-value heads, the outcome of each step of decoding at length 96."""

    def run(source):
        (tmp_path / "mine.py").write_text(source, encoding="utf-8")
        outcomes = admitted(session_of(tmp_path / "mine.py", lengths=(96,), heads=6), lambda t: t.shape.decoding)
        return {(trial.name, trial.shape.kv_heads): outcome for trial, outcome in outcomes.items()}

    return run


@pytest.mark.parametrize("source", [RETURNED, INSIDE], ids=["returned", "kept inside"])
def test_a_cache_is_timed_beside_a_whole_pass_at_each_grouping(steps, source):
    facts = steps(source)
    names = ["CausalAttention in mine.py, no cache", "CausalAttention in mine.py, cached", "nn.Linear + SDPA, cached"]
    assert set(facts) == {(name, kv_heads) for name in names for kv_heads in (6, 2, 1)}
    assert all(0 < outcome["error"] < 1e-5 for outcome in facts.values()), facts
    assert facts[names[1], 2]["peak_bytes"] < facts[names[0], 2]["peak_bytes"] / 5
    assert facts[names[1], 1]["flops"] < facts[names[1], 2]["flops"] < facts[names[1], 6]["flops"]


def test_a_cache_that_goes_wrong_only_at_length_is_not_ranked(steps):
    facts = steps(RETURNED.replace("past_kv[1], v]", "past_kv[1] * (1 + (past_kv[1].shape[2] > 80)), v]"))
    assert isinstance(facts["CausalAttention in mine.py, no cache", 2], dict)
    wrong = facts["CausalAttention in mine.py, cached", 2]
    assert isinstance(wrong, Wrong) and "with its cache" in str(wrong)


def test_a_setting_for_the_size_of_a_group_is_not_taken_for_their_number(steps):
    facts = steps(RETURNED.replace("heads, num_kv_groups, width", "heads, heads // num_kv_groups, width"))
    assert {kv_heads for _, kv_heads in facts} == {None}
    assert all(isinstance(outcome, dict) for outcome in facts.values()), facts


def test_every_round_starts_from_the_same_cache(session_of):
    session = session_of(folders.REFERENCE / "modern" / "llama.py", lengths=(16,))
    trials = {
        trial.race: trial for trial in session.lineup.trials if trial.contender.cached and trial.contender.subject
    }
    assert len(trials) == 2  # the attention and the block, though the checks drive only the model's cache
    for trial in trials.values():
        with session.referee.admit(trial) as ready:
            outputs = [(ready.reset(), ready.call())[1] for _ in range(2)]
            assert outputs[0].shape[1] == 1 and torch.equal(*outputs) and not torch.equal(outputs[0], ready.call())


def test_code_with_no_cache_is_shown_beside_one(session_of, write_model, admitted):
    outcomes = admitted(session_of(write_model(), lengths=(16,)), lambda trial: trial.shape.decoding)
    assert [trial.name.partition(", ")[2] for trial in outcomes] == ["no cache", "cached"] * 2
    assert all(isinstance(outcome, dict) for outcome in outcomes.values()), outcomes


def test_the_lessons_give_each_step_and_the_size_of_the_cache():
    def row(role, cached, kv_heads, median):
        shape = Shape(1000, 12, 50, kv_heads=kv_heads, decoding=True)
        return Row("race", f"{role} {cached}", role, shape, cached=cached, median=median)

    rows = [row("yours", False, 4, 0.2), row("yours", True, 4, 0.005), row("fused", True, 4, 0.002)]
    [lesson] = table.lessons(standings.rank([*rows, row("fused", True, 12, 0.003)]))
    assert "at length 1000 takes 200 ms with no cache, 5.00 ms with its own cache, 2.00 ms with a cache and" in lesson
    assert "4.80 MB and 3.00 ms with 12, 1.60 MB and 2.00 ms with 4." in lesson
