"""The kinds of component, a row each. Small parts stand first: that is the order in which to check and to fix them."""

from __future__ import annotations

from typing import NamedTuple


class Kind(NamedTuple):
    title: str
    family: str  # "part", "attention", "block" or "model"
    takes: str = "vectors"  # or "scores", "table", "tokens" or "image"
    paired: bool = False  # it always reads a second sequence
    causal: bool = False  # it may be asked to hide the future


ROWS = {
    "softmax": Kind("softmax", "part", takes="scores"),
    "norm": Kind("norm", "part"),
    "feed_forward": Kind("feed-forward", "part"),
    "moe": Kind("mixture of experts", "part"),
    "positions": Kind("position encoding", "part"),
    "rope": Kind("rotary positions", "part"),
    "attention": Kind("attention", "attention", causal=True),
    "additive": Kind("additive attention", "part", paired=True),
    "head": Kind("attention head", "attention", causal=True),
    "multi_head": Kind("multi-head attention", "attention", causal=True),
    "block": Kind("block", "block", causal=True),
    "decoder_block": Kind("decoder block", "block", paired=True, causal=True),
    "table_block": Kind("table block", "block", takes="table"),
    "gpt": Kind("GPT", "model", takes="tokens", causal=True),
    "encoder": Kind("encoder", "model", takes="tokens"),
    "encoder_decoder": Kind("encoder-decoder", "model", takes="tokens", paired=True, causal=True),
    "vision": Kind("vision transformer", "model", takes="image"),
}
# The parts of training are found and checked by `training`, and need only a title here.
TRAINING_TITLES = {
    "backward": "backward pass",
    "loss": "loss",
    "optimizer": "optimiser",
    "schedule": "learning-rate schedule",
    "clip": "gradient clipping",
    "sampler": "sampler",
    "batcher": "batcher",
}


def _where(**wanted: object) -> tuple[str, ...]:
    return tuple(kind for kind, row in ROWS.items() if all(getattr(row, key) == to for key, to in wanted.items()))


KINDS = tuple(ROWS)
ATTENTIONS = _where(family="attention")
BLOCKS = _where(family="block")
WHOLE = _where(family="model")  # from an embedding to a head
MODELS = _where(takes="tokens")
PAIRED = _where(paired=True)
MAY_BE_CAUSAL = _where(causal=True)
