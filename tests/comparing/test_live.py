import copy

import pytest
import torch
from torch import nn

import headcheck


def head(module):
    return module.Head(16, 8, 32)


def test_a_block_matches_pytorchs_layer_and_neither_is_changed(imported):
    mine = imported("gpt2", 'approximate="tanh"', "").Block(16, 2, 32)
    trusted = nn.TransformerEncoderLayer(16, 2, 64, activation="gelu", norm_first=True).requires_grad_(False)
    before = copy.deepcopy([mine.state_dict(), trusted.state_dict()])
    result = headcheck.compare(mine, trusted)
    assert result.passed and result.reports[0].findings == []
    for model, state in zip((mine, trusted), before, strict=True):
        assert model.training and all(torch.equal(state[name], now) for name, now in model.state_dict().items())
    assert not any(weight.requires_grad for weight in trusted.parameters())

    exec(result.map, written := {})
    x, future = torch.randn(2, 5, 16), torch.ones(5, 5, dtype=torch.bool).triu(1)
    expected = trusted.eval()(x.transpose(0, 1), future).transpose(0, 1)
    assert torch.allclose(written["load_weights"](mine, trusted.state_dict())(x), expected, atol=1e-5)


def test_pre_norm_is_not_post_norm():
    result = headcheck.compare(*(nn.TransformerEncoderLayer(16, 2, 24, norm_first=first) for first in (True, False)))
    assert not result and "You have a norm before the attention" in result.reports[0].findings[0].message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("F.softmax(wei, dim=-1) @ self.value(x)", "F.softmax(wei, dim=-1) @ self.value(x).clamp(-6, 6)", "`clamp`"),
        ("F.softmax(wei, dim=-1)", "F.softmax(wei, dim=-2)", "oftmax"),
    ],
    ids=["a clip that only large inputs reach", "a slip"],
)
def test_a_difference_with_no_name_is_found_by_value(imported, old, new, words):
    result = headcheck.compare(head(imported("gpt2", old, new)), head(imported("gpt2", file="theirs.py")))
    first = result.reports[0].findings[0]
    assert not result.passed and first.place.line == 20
    assert words in first.message


def test_a_factor_may_move_from_one_stage_to_another(imported):
    mine = imported("gpt2", "x = self.ln_f(self.blocks(x))", "x = 0.5 * self.ln_f(self.blocks(x))")
    theirs = imported("gpt2", "x @ self.tokens.weight.T", "x @ self.tokens.weight.T / 2", "theirs.py")
    assert headcheck.compare(mine.GPT(20, 12, 8, 2, 1), theirs.GPT(20, 12, 8, 2, 1)).passed


def test_a_stage_with_a_new_ingredient_is_compared_by_value(imported):
    def tempered(how, file):
        text = f"T = x.shape[1]\n        x = x * self.temperature.{how}()"
        module = imported("gpt2", "T = x.shape[1]", text, file)
        made = head(module)
        made.temperature = nn.Parameter(torch.ones(16))
        return made

    assert headcheck.compare(tempered("exp", "mine.py"), tempered("exp", "theirs.py")).passed
    assert not headcheck.compare(tempered("tanh", "other.py"), tempered("exp", "theirs.py")).passed


@pytest.mark.parametrize(("sizes", "reason"), [((20, 12, 8, 2, 2), "block 2"), ((20, 12, 12, 2, 1), "sizes differ")])
def test_models_that_cannot_be_lined_up_do_not_pass(imported, sizes, reason):
    module = imported("gpt2")
    result = headcheck.compare(module.GPT(*sizes), module.GPT(20, 12, 8, 2, 1))
    assert result.reports[0].status == "unchecked" and not result.passed
    assert reason in " ".join(repr(result).split())


def test_it_takes_only_built_modules():
    with pytest.raises(TypeError, match="`trusted` is not one"):
        headcheck.compare(nn.Linear(2, 2), nn.Linear)
