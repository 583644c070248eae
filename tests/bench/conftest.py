import pytest

from headcheck.bench import lineup
from headcheck.bench.session import Session
from headcheck.bench.settings import Settings
from headcheck.bench.work import Skipped, Wrong
from headcheck.checking import Options

ATTENTION = """
import torch


def attend(q, k, v, causal=False):
    scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), float("-inf"))
    return scores.softmax(-1) @ v
"""
# Its attention cannot run until the model's `setup_caches` has.
MODEL = """
import torch
import torch.nn.functional as F
from torch import nn


class CausalAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.is_set_up = False

    def forward(self, x):
        assert self.is_set_up
        q, k, v = (z.unflatten(-1, (self.heads, -1)).transpose(1, 2) for z in self.qkv(x).chunk(3, -1))
        return self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.attention = CausalAttention(width, heads)
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        x = x + self.attention(self.first(x))
        return x + self.down(self.up(self.second(x)).relu())


class GPT(nn.Module):
    def __init__(self, vocab_size, max_len, width, heads):
        super().__init__()
        self.words, self.places = nn.Embedding(vocab_size, width), nn.Embedding(max_len, width)
        self.block, self.last, self.scores = Block(width, heads), nn.LayerNorm(width), nn.Linear(width, vocab_size)

    def setup_caches(self, max_batch_size):
        self.block.attention.is_set_up = True

    def forward(self, tokens):
        return self.scores(self.last(self.block(self.words(tokens) + self.places(torch.arange(tokens.shape[1])))))
"""


@pytest.fixture
def attention_file(tmp_path):
    """A sound attention function, or one with some text replaced."""

    def write(old="", new="", name="mine.py"):
        assert old in ATTENTION
        (tmp_path / name).write_text(ATTENTION.replace(old, new), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def write_model(tmp_path):
    def write(old="", new=""):
        assert old in MODEL
        (tmp_path / "model.py").write_text(MODEL.replace(old, new), encoding="utf-8")
        return tmp_path / "model.py"

    return write


@pytest.fixture
def session_of(tmp_path, monkeypatch):
    """A session at tiny sizes, with the given code and PyTorch's kernels, and without the reference."""
    monkeypatch.setattr(lineup, "REFERENCES", {})
    monkeypatch.setattr(lineup, "SCREENING", Options(examples=2, seed=0))

    def make(*paths, **settings):
        sizes = {"lengths": (16, 96), "heads": 4, "head_size": 8, "quick": True}
        return Session(Settings(tuple(map(str, paths)), tmp_path, **sizes | settings))

    return make


@pytest.fixture
def admitted():
    """By trial: its facts if it may be timed, and otherwise why not."""

    def admit(session, wanted=lambda trial: True):
        outcomes = {}
        for trial in filter(wanted, session.lineup.trials):
            try:
                with session.referee.admit(trial) as ready:
                    outcomes[trial] = ready.facts
            except (Skipped, Wrong) as refusal:
                outcomes[trial] = refusal
        return outcomes

    return admit
