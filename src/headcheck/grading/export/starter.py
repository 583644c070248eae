"""A file of stubs for an assignment: one for each component that it asks for."""

from __future__ import annotations

import textwrap
from typing import NamedTuple

from headcheck.grading.assignment import Assignment
from headcheck.grading.vocabulary import spelled

FILE_NAME = "model.py"


class Stub(NamedTuple):
    name: str
    task: str
    sizes: str | None  # the constructor's arguments; None for a function
    inputs: str
    shapes: str
    methods: tuple[str, ...] = ()  # for a class that is no module: the signatures of its methods


_SAME = "(batch, tokens, width) -> (batch, tokens, width)"
_MODEL = "vocab_size, context_length, width, num_heads, num_layers"
_LOGITS = "(batch, tokens) -> (batch, tokens, vocab_size)"
_STUBS = {
    "linear": Stub(
        "Linear", "An affine map", "in_features, out_features", "x", "(..., in_features) -> (..., out_features)"
    ),
    "embedding": Stub(
        "Embedding", "A vector for each token", "num_embeddings, embedding_dim", "ids", "(...) -> (..., embedding_dim)"
    ),
    "activation": Stub("gelu", "The GELU of each number", None, "x", "(...) -> the same"),
    "dropout": Stub("Dropout", "In training, drop each number with probability p", "p", "x", "(...) -> the same"),
    "backward": Stub(
        "Dense",
        "An affine map in NumPy, with weights `W` and `b`, and their gradients `dW` and `db`",
        "width",
        "",
        "(rows, width) -> (rows, width)",
        ("forward(self, x)", "backward(self, d_out)"),
    ),
    "loss": Stub(
        "cross_entropy", "The mean loss of a token", None, "logits, targets", "(..., vocab_size), (...) -> one number"
    ),
    "optimizer": Stub(
        "AdamW",
        "Adam, with weight decay apart from the gradient",
        "params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01",
        "",
        "Change each parameter in place, from its .grad",
        ("step(self)",),
    ),
    "schedule": Stub(
        "cosine_schedule",
        "The learning rate: a linear warm-up, half a cosine, and then the floor",
        None,
        "step, max_lr, min_lr, warmup_steps, total_steps",
        "-> one number",
    ),
    "clip": Stub(
        "clip_gradients",
        "Cap the norm of all gradients together",
        None,
        "parameters, max_norm",
        "Change each .grad in place",
    ),
    "sampler": Stub(
        "sample",
        "Draw the next token",
        None,
        "logits, temperature=1.0, top_k=None, top_p=None",
        "(batch, vocab_size) -> (batch, 1)",
    ),
    "batcher": Stub(
        "get_batch",
        "Random windows of the data, and the token after each of their tokens",
        None,
        "data, batch_size, context_length",
        "(tokens) -> (batch_size, context_length) twice",
    ),
    "softmax": Stub(
        "softmax", "Turn each row into weights that sum to 1", None, "scores", "(..., keys) -> (..., keys)"
    ),
    "norm": Stub("Norm", "Normalise each token's vector", "width", "x", _SAME),
    "feed_forward": Stub("FeedForward", "A small network, applied to each token alone", "width", "x", _SAME),
    "positions": Stub("PositionalEncoding", "Add each token's position", "width, context_length", "x", _SAME),
    "rope": Stub(
        "RotaryEmbedding",
        "Rotate pairs of channels by angles that grow with position",
        "head_size",
        "x",
        "(batch, heads, tokens, head_size) -> the same",
    ),
    "attention": Stub(
        "attention",
        "Scaled dot-product attention",
        None,
        "q, k, v, causal=False",
        "(..., queries, size), (..., keys, size), (..., keys, size) -> (..., queries, size)",
    ),
    "additive": Stub(
        "AdditiveAttention",
        "Score each key against a query with a small network",
        "width",
        "query, keys, values",
        "(batch, queries, width), (batch, keys, width) twice -> (batch, queries, width)",
    ),
    "head": Stub(
        "Head", "One attention head", "width, head_size", "x", "(batch, tokens, width) -> (batch, tokens, head_size)"
    ),
    "multi_head": Stub("MultiHeadAttention", "Several attention heads, side by side", "width, num_heads", "x", _SAME),
    "block": Stub(
        "Block", "Attention, then feed-forward, each with a norm and a shortcut", "width, num_heads", "x", _SAME
    ),
    "decoder_block": Stub(
        "DecoderBlock",
        "Causal attention, attention to the encoder's output, then feed-forward",
        "width, num_heads",
        "x, memory",
        "(batch, targets, width), (batch, sources, width) -> (batch, targets, width)",
    ),
    "table_block": Stub(
        "TableBlock",
        "Attention across columns, attention across rows, and feed-forward",
        "width, num_heads",
        "x",
        "(batch, rows, columns, width) -> the same",
    ),
    "moe": Stub(
        "MixtureOfExperts",
        "A router that sends each token to its best two of several feed-forwards",
        "width",
        "x",
        "(batch, tokens, width) -> the same",
    ),
    "vision": Stub(
        "VisionTransformer",
        "Patches, a stack of blocks, and a score for each class",
        "image_size, patch_size, channels, num_classes, width, num_heads, num_layers",
        "images",
        "(batch, channels, height, width) -> (batch, classes)",
    ),
    "gpt": Stub("GPT", "Embeddings, a stack of blocks, and a score for each next token", _MODEL, "tokens", _LOGITS),
    "encoder": Stub(
        "Encoder",
        "Embeddings and a stack of blocks in which every token sees every other",
        _MODEL,
        "tokens, padding_mask=None",
        "(batch, tokens) -> (batch, tokens, width)",
    ),
    "encoder_decoder": Stub(
        "EncoderDecoder",
        "Encode the source, and score each next token of the target",
        _MODEL,
        "source, target",
        "(batch, sources), (batch, targets) -> (batch, targets, vocab_size)",
    ),
}


def starter(assignment: Assignment) -> str:
    terms = ["Replace each `raise NotImplementedError`. You may change any name, argument or layout."]
    if assignment.design:
        pins = (f"{key} = {' or '.join(map(spelled, values))}" for key, values in assignment.design.items())
        terms.append(f"The design must have: {', '.join(pins)}.")
    if assignment.hand_written:
        terms.append("Write it by hand: PyTorch's ready-made attention and transformer layers earn no marks.")
    lines = [" ".join(assignment.title.split()), "", *(line for term in terms for line in textwrap.wrap(term, 100))]
    head = "".join(f"# {line}".rstrip() + "\n" for line in lines) + "\nimport torch\nfrom torch import nn\n"
    return "\n\n".join([head, *(_source(_STUBS[kind]) for kind in assignment.components)])


def _source(stub: Stub) -> str:
    if stub.sizes is None:
        return textwrap.dedent(f'''\
            def {stub.name}({stub.inputs}):
                """{stub.task}."""
                # {stub.shapes}
                raise NotImplementedError
            ''')
    if stub.methods:
        bodies = (
            f"\n    def {method}:\n        # {stub.shapes}\n        raise NotImplementedError\n"
            for method in stub.methods
        )
        head = f'class {stub.name}:\n    """{stub.task}."""\n\n    def __init__(self, {stub.sizes}):\n        pass\n'
        return head + "".join(bodies)
    return textwrap.dedent(f'''\
        class {stub.name}(nn.Module):
            """{stub.task}."""

            def __init__(self, {stub.sizes}):
                super().__init__()

            def forward(self, {stub.inputs}):
                # {stub.shapes}
                raise NotImplementedError
        ''')
