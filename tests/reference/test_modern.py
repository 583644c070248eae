"""The modern references against PyTorch's layers, or against the closed form where PyTorch has none."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

REAL = torch.arange(7) < torch.tensor([[7], [4]])  # two samples, the second padded


def sinusoids(length, width):
    wave = [math.sin, math.cos]
    return torch.tensor(
        [[wave[c % 2](p / 10000 ** ((c - c % 2) / width)) for c in range(width)] for p in range(length)]
    )


def turned(x):
    """Rotary positions as multiplication by a complex number of length 1."""
    table = sinusoids(*x.shape[-2:])
    product = torch.complex(*x.chunk(2, -1)) * torch.complex(table[:, 1::2], table[:, 0::2])
    return torch.cat([product.real, product.imag], -1)


def test_sinusoidal_positions_follow_the_closed_form(ref, same):
    x = torch.randn(2, 5, 8)
    same(ref.SinusoidalPositions()(x), x + sinusoids(5, 8))


def test_rotary_is_complex_multiplication_from_any_start(ref, same):
    x = torch.randn(2, 3, 7, 8)
    same(ref.rotary(x), turned(x))
    same(ref.rotary(x[:, :, 4:], start=4), turned(x)[:, :, 4:])


def test_rotary_tells_late_positions_apart_in_bfloat16(ref, same):
    x = torch.ones(1000, 4)
    same(ref.rotary(x.bfloat16()).double(), turned(x), 0.02)


def test_bert_matches_a_stack_of_encoder_layers(ref, randomised, stock, same):
    model, tokens = randomised(ref.BertEncoder(11, 9, 12, 3, 2, dropout=0.5)), torch.randint(11, (2, 7))
    x = model.token_embedding(tokens) + model.position_embedding.weight[:7]
    x = F.layer_norm(x, [12], model.embedding_norm.gain, model.embedding_norm.bias)
    for block in model.blocks:
        x = stock(block)(x, src_key_padding_mask=~REAL)
    same(model(tokens, REAL), x)
    same(model(tokens[1:, :4]), x[1:, :4])


def test_encoder_decoder_matches_nn_transformer(ref, randomised, stock, same):
    model = randomised(ref.EncoderDecoder(11, 12, 3, 2, dropout=0.5))
    theirs = nn.Transformer(12, 2, 1, 1, 4, batch_first=True)
    theirs.encoder.layers, theirs.encoder.norm = nn.ModuleList(map(stock, model.encoder)), None
    theirs.decoder.layers, theirs.decoder.norm = nn.ModuleList(map(stock, model.decoder)), None
    source, target = torch.randint(11, (2, 7)), torch.randint(11, (2, 5))
    x = theirs(
        model.token_embedding(source) + sinusoids(7, 12),
        model.token_embedding(target) + sinusoids(5, 12),
        tgt_mask=torch.ones(5, 5, dtype=torch.bool).triu(1),
        src_key_padding_mask=~REAL,
        memory_key_padding_mask=~REAL,
    )
    same(model(source, target, REAL), model.head(x))


@pytest.mark.parametrize(("kv_heads", "window"), [(4, None), (2, None), (1, 3)])
def test_llama_matches_pytorchs_operations(ref, randomised, same, kv_heads, window):
    model, tokens = randomised(ref.Llama(11, 24, 4, kv_heads, 2, window)), torch.randint(11, (2, 7))
    visible = torch.ones(7, 7, dtype=torch.bool).tril().triu(1 - (window or 7))
    x = model.token_embedding(tokens)
    for block in model.blocks:
        attend, mlp, h = block.attention, block.feed_forward, F.rms_norm(x, [24], block.norm1.gain, 1e-5)
        q, k, v = (part(h).unflatten(-1, (-1, 6)).transpose(1, 2) for part in (attend.query, attend.key, attend.value))
        found = F.scaled_dot_product_attention(turned(q), turned(k), v, visible, enable_gqa=True)
        x = x + attend.out(found.transpose(1, 2).flatten(2))
        h = F.rms_norm(x, [24], block.norm2.gain, 1e-5)
        x = x + mlp.down(F.silu(mlp.gate(h)) * mlp.up(h))
    same(model(tokens), model.head(F.rms_norm(x, [24], model.final_norm.gain, 1e-5)))


@pytest.mark.parametrize("window", [None, 3])
@pytest.mark.parametrize("chunks", [[1] * 7, [4, 1, 2], [2, 5]])
def test_cached_logits_equal_a_full_pass(ref, randomised, same, window, chunks):
    model, tokens, cache = randomised(ref.Llama(11, 24, 4, 2, 2, window)), torch.randint(11, (2, 7)), ref.KVCache()
    same(torch.cat([model(chunk, cache) for chunk in tokens.split(chunks, 1)], 1), model(tokens))


@pytest.mark.parametrize(
    ("name", "sizes"), [("CrossAttention", (10, 3)), ("GroupedAttention", (12, 4, 2)), ("GroupedAttention", (24, 4, 3))]
)
def test_sizes_that_do_not_fit_are_refused(ref, name, sizes):
    with pytest.raises(ValueError, match="cannot be split"):
        getattr(ref, name)(*sizes)


def test_table_block_matches_a_loop_over_rows_and_columns(ref, randomised, stock, same):
    block, table = randomised(ref.TableBlock(12, 3)), torch.randn(2, 5, 4, 12)
    across_columns, across_rows = stock(block.across_columns), stock(block.across_rows)
    x = table + torch.stack([across_columns(row, row, row)[0] for row in block.norm1(table).unbind(1)], 1)
    x = x + torch.stack([across_rows(cells, cells[:, :3], cells[:, :3])[0] for cells in block.norm2(x).unbind(2)], 2)
    same(block(table, n_train=3), x + block.feed_forward(block.norm3(x)))


def test_additive_attention_follows_the_closed_form(ref, randomised, same):
    layer = randomised(ref.AdditiveAttention(6))
    q, k, v = torch.randn(2, 3, 6), torch.randn(2, 7, 6), torch.randn(2, 7, 5)
    output, weights = layer(q, k, v, REAL[:, None])
    for i, query in enumerate(q[1]):
        expected = torch.cat([layer.score((layer.query(query) + layer.key(key)).tanh()) for key in k[1, :4]]).softmax(0)
        same(weights[1, i], F.pad(expected, (0, 3)))
        same(output[1, i], expected @ v[1, :4])


@pytest.mark.parametrize("tile", [1, 3, 4, 64])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(8, 8), (5, 11), (11, 5)])
def test_tiled_attention_matches_sdpa_and_its_gradients(ref, same, tile, causal, queries, keys):
    shapes = [(queries, 4), (keys, 4), (keys, 6)]
    qkv = [torch.randn(2, 3, *shape, requires_grad=True) for shape in shapes]
    ours = ref.tiled_attention(*qkv, causal=causal, tile=tile)
    theirs = F.scaled_dot_product_attention(*qkv, is_causal=causal)
    same(ours, theirs)
    same(torch.autograd.grad(ours.sin().sum(), qkv), torch.autograd.grad(theirs.sin().sum(), qkv))


def test_tiled_attention_survives_hidden_tiles_and_large_scores(ref, same):
    q, k, v = torch.randn(3, 2, 3, 7, 4)
    mask = REAL.flip(-1)[:, None, None, :]  # padding on the left hides the whole first tile
    same(ref.tiled_attention(1e3 * q, k, v, mask, tile=2), F.scaled_dot_product_attention(1e3 * q, k, v, mask))


def test_tiled_attention_makes_nothing_larger_than_its_input(ref):
    sizes = []

    class Sizes(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                sizes.append(result.numel())
            return result

    x = torch.randn(2, 128, 8)
    with Sizes():
        ref.tiled_attention(x, x, x, causal=True, tile=16)
    assert max(sizes) == x.numel()


def test_experts_match_a_loop_over_the_tokens(ref, randomised, same):
    layer, x = randomised(ref.MixtureOfExperts(6, experts=4, active=2)), torch.randn(7, 6)
    for token, output in zip(x, layer(x), strict=True):
        scores = layer.router(token)
        best = scores.argsort(descending=True)[:2]
        same(
            output, sum(gate * layer.experts[at](token) for at, gate in zip(best, scores[best].softmax(0), strict=True))
        )


def test_latent_attention_is_causal_and_knows_order(ref, randomised, same):
    layer, x = randomised(ref.LatentAttention(8, 2)), torch.randn(1, 5, 8)
    same(layer(x)[:, :3], layer(x[:, :3]))
    assert not torch.allclose(layer(x)[:, -1], layer(x[:, [1, 0, 2, 3, 4]])[:, -1])


def test_patches_match_unfold(ref, same):
    images = torch.randn(2, 3, 4, 6)
    same(ref.cut_patches(images, 2), torch.nn.functional.unfold(images, 2, stride=2).mT)
