"""The same parts are found in a trace however they are written, and so is the way in which they are joined."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from headcheck.stages import dissect, wire
from headcheck.stages.core import read_core
from headcheck.tracing import record

BATCH, LENGTH, HEADS, SIZE = 2, 5, 3, 4
WIDTH = HEADS * SIZE


def by_product(q, k, v):
    return (q @ k.mT / SIZE**0.5).softmax(-1) @ v


def by_einsum(q, k, v):
    return torch.einsum("bhqk,bhkd->bhqd", (torch.einsum("bhqd,bhkd->bhqk", q, k) / SIZE**0.5).softmax(-1), v)


def by_loop(q, k, v):
    return torch.stack([by_product(q[:, head], k[:, head], v[:, head]) for head in range(HEADS)], 1)


class Parts(nn.Module):
    def __init__(self, attend=by_product):
        super().__init__()
        self.attend, self.qkv, self.out = attend, nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 20), nn.Linear(20, WIDTH)

    def heads(self, x):
        return self.qkv(x).unflatten(-1, (3, HEADS, SIZE)).permute(2, 0, 3, 1, 4)

    def attention(self, x):
        return self.out(self.attend(*self.heads(x)).transpose(1, 2).flatten(2))

    def mlp(self, x):
        return self.down(self.up(x).relu())


def norm(x):
    return x * x.square().mean(-1, keepdim=True).add(1e-6).rsqrt()


def pre_norm(parts, x):
    x = x + parts.attention(norm(x))
    return x + parts.mlp(norm(x))


def post_norm(parts, x):
    x = norm(x + parts.attention(x))
    return norm(x + parts.mlp(x))


def parallel(parts, x):
    return x + parts.attention(norm(x)) + parts.mlp(norm(x))


def stale(parts, x):
    return x + parts.mlp(norm(x + parts.attention(norm(x))))


def anatomy_of(block, parts):
    x = torch.randn(BATCH, LENGTH, WIDTH, dtype=torch.float64)
    parts.double()
    trace = record(lambda: block(parts, x), {"x": x}, list(parts.parameters()), lambda file: file == __file__)
    return dissect(trace, trace.value_of(trace.result))


@pytest.mark.parametrize("attend", [by_product, by_einsum, by_loop, F.scaled_dot_product_attention])
def test_attention_is_read_alike_in_any_spelling(attend):
    parts = Parts(attend)
    anatomy = anatomy_of(Parts.attention, parts)
    (attention,) = anatomy.attentions
    core = read_core(attention, BATCH)
    q, k, _ = parts.heads(anatomy.trace.inputs["x"].data)
    torch.testing.assert_close(core.query, q)
    torch.testing.assert_close(core.weights, (q @ k.mT / SIZE**0.5).softmax(-1))


def test_parts_with_no_class_of_their_own_are_found():
    anatomy = anatomy_of(pre_norm, Parts())
    assert [len(found) for found in (anatomy.norms, anatomy.attentions, anatomy.feed_forwards)] == [2, 1, 1]
    assert anatomy.projections == []


@pytest.mark.parametrize(("block", "placement"), [(pre_norm, "pre"), (post_norm, "post"), (parallel, "parallel")])
def test_the_place_of_the_norms_is_read(block, placement):
    chain = wire(anatomy_of(block, Parts())).main
    assert chain.complete and chain.placement == placement
    assert [step.shortcut for step in chain.steps] == ["stream", "stream"]


def test_a_shortcut_from_the_wrong_place_is_read_as_it_is():
    assert [step.shortcut for step in wire(anatomy_of(stale, Parts())).main.steps] == ["stream", "stale"]
