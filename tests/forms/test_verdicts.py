"""Each stage of one run of a GPT is judged alone: a valid form has no verdict, and no stage hides another."""

from pathlib import Path

import pytest

from headcheck.harness import discover
from headcheck.loading import load

SOURCE = (Path(__file__).parents[1] / "harness/sources/gpt.py").read_text(encoding="utf-8")
ROTATE = """
def rotate(x, share=1):
    half = int(x.shape[-1] * share) // 2
    angles = torch.arange(x.shape[-2])[:, None] * 50.0 ** (-torch.arange(half) / half)
    a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos(), rest], -1)
"""
DISTANCE = "(torch.arange(x.shape[1])[:, None] - torch.arange(x.shape[1]))"
SCALE = " / k.shape[-1] ** 0.5"


def holds(attribute):
    return "self.heads = heads", f"self.heads, self.extra = heads, {attribute}"


def before(line, new):
    return f"        {line}", f"        {new}\n        {line}"


FORMS = {
    "norms on the queries and keys": [before("scores =", "q, k = (F.layer_norm(t, t.shape[-1:]) for t in (q, k))")],
    "rotary positions": [before("scores =", "q, k = rotate(q), rotate(k)")],
    "rotary positions on some channels": [before("scores =", "q, k = rotate(q, 0.7), rotate(k, 0.7)")],
    "a soft cap": [before("future =", "scores = 30 * torch.tanh(scores / 30)")],
    "a bias by distance": [before("future =", f"scores = scores - 0.5 * {DISTANCE}")],
    "a window": [before("weights =", f"future = future | ({DISTANCE} > 2)")],
    "a sink": [
        ("F.softmax(scores.masked_fill(future, -torch.inf), dim=-1)",
         "F.pad(scores.masked_fill(future, -torch.inf), (0, 1)).softmax(-1)[..., :-1]"),
    ],
    "a gate": [holds("nn.Linear(width, width)"), (".flatten(2))", ".flatten(2) * self.extra(x).sigmoid())")],
    "an adapter": [
        holds("nn.Sequential(nn.Linear(width, 2, bias=False), nn.Linear(2, 3 * width, bias=False))"),
        ("self.qkv(x).", "(self.qkv(x) + 2 * self.extra(x))."),
    ],
    "a scale from a setting": [
        ("import nn\n", "import nn\n\nATTENTION_MULTIPLIER = 0.015\n"), (SCALE, " * ATTENTION_MULTIPLIER"),
    ],
    "a maximum that is detached": [before("future =", "scores = scores - scores.amax(-1, keepdim=True).detach()")],
    "a rare activation": [("nn.ReLU()", "nn.PReLU()")],
    "scaled shortcuts": [("x = x + self.attention", "x = 1.4 * x + 0.5 * self.attention")],
    "norms on both sides": [("self.mlp(self.second(x))", "F.layer_norm(self.mlp(self.second(x)), x.shape[-1:])")],
    "capped logits": [("return self.head(", "return 15 * (self.head("), ("blocks(x)))", "blocks(x))) / 15).tanh()")],
}  # fmt: skip
NEW = {
    "scores": [before("future =", "scores = torch.sin(scores)")],
    "join": [("x = x + self.attention(self.first(x))", "x = torch.maximum(x, self.attention(self.first(x)))")],
}
WRONG = {
    "a scale of 7": ([(SCALE, " / 7")], ("scores", "broken")),
    "a scale applied twice": ([(SCALE, SCALE + " / 3 ** 0.5")], ("scores", "broken")),
    "no scale": ([(SCALE, "")], ("scores", "scale-missing")),
    "a comment that excuses it": ([(SCALE, "  # unscaled on purpose, as in T5")], ("scores", "scale-missing")),
    "turned queries alone": ([before("scores =", "q = rotate(q)")], ("turn", "rope-one-sided")),
    "a softmax over the heads": ([("dim=-1", "dim=1"), ("-torch.inf", "-1e9")], ("weights", "softmax-wrong-axis")),
    "heads left apart": ([(".transpose(1, 2).flatten(2)", ".reshape(x.shape)")], ("mix", "merge-heads-no-transpose")),
    "no activation": ([("nn.ReLU()", "nn.Identity()")], ("token map", "ffn-activation-missing")),
    "no shortcut": ([("return x + self.mlp", "return self.mlp")], ("join", "residual-missing")),
}
LEAK = ("triu(1)", "triu(2)")


@pytest.fixture
def verdicts(tmp_path):
    def verdicts(*edits):
        text = SOURCE + ROTATE
        for old, new in edits:
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (tmp_path / "model.py").write_text(text, encoding="utf-8")
        (model,) = (found for found in discover(load(tmp_path / "model.py"), 300).subjects if found.name == "GPT")
        found = model.build(model.probe).judged().verdicts
        return {(verdict.stage, next(iter(verdict.faults), verdict.outcome)) for verdict in found}

    return verdicts


@pytest.mark.parametrize("name", FORMS)
def test_a_valid_form_gets_no_verdict_and_hides_no_slip(name, verdicts):
    assert verdicts(*FORMS[name], LEAK) == {("mask", "causal-leaks-next")}


@pytest.mark.parametrize("stage", NEW)
def test_a_new_ingredient_is_lawful_and_hides_no_slip(stage, verdicts):
    assert verdicts(*NEW[stage], LEAK) == {(stage, "lawful"), ("mask", "causal-leaks-next")}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_stage_is_the_only_one_blamed(name, verdicts):
    edits, expected = WRONG[name]
    assert verdicts(*edits) == {expected}
