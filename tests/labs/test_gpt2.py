"""All but the last test use a small random GPT-2, saved to a folder, and need no network."""

import shutil

import pytest
import torch

from headcheck.labs import gpt2
from headcheck.labs.showing import Progress
from headcheck.labs.workshop import Workshop

transformers = pytest.importorskip("transformers")

REAL = "distilbert/distilgpt2"
NORM = "nn.LayerNorm(width)"
TANH = ', approximate="tanh"'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=101, n_positions=40, n_embd=48, n_head=4, n_layer=3)
    model = transformers.GPT2LMHeadModel(config)
    for weight in model.parameters():  # a fresh model's biases are 0 and its gains 1, which would hide their loss
        weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(path := tmp_path_factory.mktemp("gpt2"))
    return path


def compare(path, model):
    return gpt2.measure(Workshop(path), Progress(), str(model), "One day", 3)


@pytest.mark.parametrize(
    "edits",
    [
        {},
        {"q @ k.transpose(-2, -1)": "(k @ q.transpose(-2, -1)).transpose(-2, -1)"},
        {"self.head(self.norm(self.blocks(x)))": "(self.norm(self.blocks(x)) @ self.tokens.T).log_softmax(-1)"},
    ],
    ids=["interleaved", "keys first", "tied log-probabilities"],
)
def test_another_layout_matches(folder, edited, edits):
    result = compare(edited(edits), folder)
    assert result.gap < 1e-4
    assert result.texts["yours"] == result.texts["GPT-2"]
    assert len(result.stages) == 3 * 4 + 3 and result.first_to_diverge is None


def test_the_reference_matches_with_its_own_generate(folder, command, tmp_path):
    status, said = command("gpt2", "--model", folder, "--plot", tmp_path / "gap.svg")
    assert status == 0
    assert said.startswith("MATCH") and "`generate`" not in said
    assert "<svg" in (tmp_path / "gap.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("edits", "named", "first"),
    [
        ({TANH: ""}, ["exact GELU"], "block 1, feed-forward"),
        ({"qkv_bias=True": "qkv_bias=False", TANH: ""}, ["exact GELU", "no qkv bias"], "block 1, attention"),
        (
            {NORM: "nn.RMSNorm(width, eps=1e-3)"},
            ["RMSNorm", "epsilon 0.001", "no bias in the norms"],
            "block 1, first norm",
        ),
        (
            {"ids, self.tokens)": "ids, self.tokens) * self.tokens.shape[1] ** 0.5"},
            ["embeddings times the root of the width"],
            "embeddings",
        ),
        ({"self.norm(self.blocks(x))": "self.blocks(x)"}, ["no final norm"], "logits"),
    ],
)
def test_each_difference_is_named_and_explains_the_gap(folder, edited, edits, named, first):
    result = compare(edited(edits), folder)
    assert not result.matches
    assert [difference.yours for difference, _ in result.costs] == named
    assert result.is_explained
    assert result.first_to_diverge == first
    assert result.switches == ("qkv_bias=True" if "no qkv bias" in named else "")


def test_a_slip_is_not_blamed_on_the_design(folder, edited, command):
    status, said = command("gpt2", edited({"q.shape[-1] ** 0.5": "width ** 0.5", TANH: ""}), "--model", folder)
    assert status == 1
    assert "The first layer that diverges: block 1, attention." in said
    assert "That is not all" in said
    assert "error[scale-by-model-width] at switched.py:" in said


def test_a_design_that_cannot_hold_the_weights(folder, edited, command, tmp_path):
    path = edited({"4 * width": "3 * width", "use_positions=True": "use_positions=False"})
    status, said = command("gpt2", path, "--model", folder, "--plot", tmp_path / "none.png")
    assert status == 1
    assert "no positions a learned table" in said and "3 times the width 4 times" in said


@pytest.mark.parametrize(
    ("edits", "file", "expected"),
    [
        ({}, "attention.py", "has no GPT"),
        ({"heads, layers,": "heads,", "range(layers)": "range(2)"}, "switched.py", "has a fixed number of blocks"),
    ],
)
def test_the_reference_never_stands_in(folder, edited, command, edits, file, expected):
    status, said = command("gpt2", edited(edits, file), "--model", folder)
    assert status == 3
    assert expected in said


def test_models_that_will_not_do(folder, command, tmp_path):
    def refusal(*words):
        status, said = command("gpt2", "--model", *words)
        assert status == 2
        return said

    assert "do not fit a context of 40" in refusal(folder, "--tokens", 40)
    assert "not a folder with a config.json" in refusal(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)
    assert "is a bert model" in refusal(tmp_path)
    shutil.copy(folder / "config.json", tmp_path)
    assert "Cannot load" in refusal(tmp_path)
    shutil.copy(folder / "model.safetensors", tmp_path)
    transformers.GPT2Config.from_pretrained(folder, n_layer=4).save_pretrained(tmp_path)
    assert "has no weights for transformer.h.3" in refusal(tmp_path)


@pytest.fixture(scope="module")
def real():
    try:
        transformers.GPT2LMHeadModel.from_pretrained(REAL)
        transformers.AutoTokenizer.from_pretrained(REAL)
    except Exception as error:  # the hub's client raises many kinds
        pytest.skip(f"{REAL} cannot be downloaded: {type(error).__name__}")
    return REAL


@pytest.mark.parametrize("file", ["gpt.py", "switched.py"])
def test_real_weights_match_in_two_layouts(real, edited, file):
    result = compare(edited(file=file), real)
    assert result.gap <= 2e-3
    assert result.texts["yours"] == result.texts["GPT-2"] != "One day"
    assert result.texts["yours"].startswith("One day")
