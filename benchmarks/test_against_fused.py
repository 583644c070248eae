"""Hand-written attention beside PyTorch's fused kernels: `pytest benchmarks`, or `headcheck bench`.

Each test runs once for every trial, which is one contender at one shape. `compared` lets a trial be timed only if its
output matches float64, and keeps its kernel pinned meanwhile.
"""

import pytest


def measure(benchmark, compared):
    with compared as ready:
        benchmark.pedantic(ready.call, setup=ready.reset, rounds=ready.rounds)


def test_every_implementation_can_be_timed(left_out):
    """Code that fails its checks is shown as wrong. Its speed would mean nothing."""
    if left_out:
        pytest.fail("\n".join(left_out), pytrace=False)


@pytest.mark.level("attention")
def test_attention(benchmark, compared):
    """softmax(q k^T / sqrt(head size)) v: yours, the reference, the tiled reference, and SDPA on each backend."""
    measure(benchmark, compared)


@pytest.mark.level("layer")
def test_attention_layer(benchmark, compared):
    """Attention with its projections, against `nn.MultiheadAttention` holding the same weights."""
    measure(benchmark, compared)


@pytest.mark.level("block")
def test_block(benchmark, compared):
    """A whole block, against `nn.TransformerEncoderLayer` holding the same weights."""
    measure(benchmark, compared)


@pytest.mark.level("decoding")
def test_decoding(benchmark, compared):
    """The output for one new token: by a whole pass, from the code's own cache, and from one that SDPA reads."""
    measure(benchmark, compared)
