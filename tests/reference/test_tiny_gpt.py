"""The basic references against PyTorch, directly, with none of headcheck's machinery in between."""

import ast
import math
from collections import Counter

import pytest
import torch
import torch.nn.functional as F

from headcheck.folders import REFERENCE


def future(length):
    return torch.ones(length, length, dtype=torch.bool).triu(1)


def nodes():
    return [ast.parse(path.read_text(encoding="utf-8")) for path in REFERENCE.rglob("*.py")]


def test_names_are_unique_across_files():
    names = Counter(
        node.name for tree in nodes() for node in tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)
    )
    assert max(names.values()) == 1, names.most_common(3)


def test_the_maths_is_written_out():
    borrowed = {"functional", "softmax", "log_softmax", "Softmax", "MultiheadAttention", "LayerNorm", "RMSNorm", "GELU"}
    used = {node.attr for tree in nodes() for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert "Linear" in used
    assert not used & borrowed


def test_softmax_survives_rows_far_apart(ref, same):
    scores = (torch.randn(3, 5) + torch.tensor([[1e3], [0], [-1e3]])).float()
    same(ref.softmax(scores), scores.softmax(-1), 1e-6)
    same(torch.from_numpy(ref.numpy_softmax(scores.numpy())), scores.softmax(-1), 1e-6)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_attention_matches_sdpa(ref, same, causal, masked):
    q, k, v = torch.randn(2, 3, 5, 4), torch.randn(2, 3, 7, 4), torch.randn(2, 3, 7, 6)
    mask = (torch.rand(2, 1, 5, 7) < 0.6) | (torch.arange(7) == 0) if masked else None
    visible = ~future(7)[:5] if causal else torch.ones(5, 7, dtype=torch.bool)
    expected = F.scaled_dot_product_attention(q, k, v, visible & mask if masked else visible)

    output, weights = ref.attention(q, k, v, mask, causal)
    same(output, expected)
    same(weights @ v, expected)
    in_numpy = ref.numpy_attention(q.numpy(), k.numpy(), v.numpy(), mask.numpy() if masked else None, causal)
    same(tuple(map(torch.from_numpy, in_numpy)), (output, weights))


@pytest.mark.parametrize("causal", [False, True])
def test_head_matches_sdpa(ref, same, causal):
    head, x = ref.Head(6, 4, causal), torch.randn(2, 5, 6)
    same(head(x), F.scaled_dot_product_attention(head.query(x), head.key(x), head.value(x), is_causal=causal))


def test_heads_must_divide_the_width(ref):
    with pytest.raises(ValueError, match=r"10 .* 3 heads"):
        ref.MultiHeadAttention(10, 3)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("pre_norm", [False, True])
def test_block_matches_the_encoder_layer_and_its_gradient(ref, randomised, stock, same, causal, pre_norm):
    block = randomised(ref.Block(12, 3, dropout=0.5, causal=causal, pre_norm=pre_norm))
    x, real = torch.randn(2, 5, 12, requires_grad=True), torch.arange(5) < torch.tensor([[5], [3]])
    ours = block(x, real[:, None, None, :])
    theirs = stock(block)(x, future(5) if causal else None, ~real)
    same(ours, theirs)
    same(torch.autograd.grad(ours.sin().sum(), x), torch.autograd.grad(theirs.sin().sum(), x))


def test_gpt_matches_a_stack_of_encoder_layers(ref, randomised, stock, same):
    model = randomised(ref.GPT(vocab_size=11, context=7, width=12, heads=3, layers=2, dropout=0.5))
    tokens, targets = torch.randint(11, (2, 4, 5))
    x = model.token_embedding.weight[tokens] + model.position_embedding.weight[:5]
    for block in model.blocks:
        x = stock(block)(x, future(5))
    logits = F.layer_norm(x, [12], model.final_norm.gain, model.final_norm.bias) @ model.token_embedding.weight.T
    same(model(tokens), logits)
    same(model.loss(tokens, targets), F.cross_entropy(logits.transpose(1, 2), targets))


def test_gpt_has_the_parameter_count_of_gpt2(ref):
    with torch.device("meta"):
        model = ref.GPT(vocab_size=50257, context=1024, width=768, heads=12, layers=12)
    assert sum(parameter.numel() for parameter in model.parameters()) == 124_439_808


def test_gpt_starts_as_gpt2_does(ref):
    model = ref.GPT(vocab_size=100, context=16, width=64, heads=4, layers=2)
    block = model.blocks[1]
    layers = [model.position_embedding, block.attention.query, block.attention.out, block.feed_forward.down]
    assert [layer.weight.std().item() for layer in layers] == pytest.approx([0.02, 0.02, 0.01, 0.01], rel=0.1)
    assert not block.feed_forward.up.bias.any()
    assert model.loss(*torch.randint(100, (2, 8, 16))).item() == pytest.approx(math.log(100), abs=0.1)


def test_gpt_learns_a_cycle_and_continues_it_past_its_context(ref):
    model, text = ref.GPT(vocab_size=5, context=4, width=16, heads=2, layers=1), torch.arange(12) % 5
    windows = text.unfold(0, 5, 1)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(60):
        optimiser.zero_grad()
        model.loss(windows[:, :-1], windows[:, 1:]).backward()
        optimiser.step()
    assert model.eval().generate(text[None, :2], 10).tolist() == [text.tolist()]
