"""The usual slips in a model that is put together from PyTorch's own layers."""

import pytest

MODEL = """
class Net(nn.Module):
    def __init__(self, vocab_size, context, width, heads):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab_size, width), nn.Embedding(context, width)
        self.layer = nn.TransformerEncoderLayer(width, heads, 2 * width, batch_first=True)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, idx):
        future = nn.Transformer.generate_square_subsequent_mask(idx.shape[1])
        x = self.tokens(idx) * self.tokens.embedding_dim**0.5
        x = x + self.places.weight[: idx.shape[1]]
        x = self.layer(x, future, is_causal=True)
        return self.head(x).log_softmax(-1)
"""
TRANSLATOR = """
class Translator(nn.Module):
    def __init__(self, vocab_size, context, width, heads):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab_size, width), nn.Embedding(context, width)
        self.core = nn.Transformer(width, heads, 1, 1, 2 * width, batch_first=True)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, src, tgt):
        source = self.tokens(src) + self.places.weight[: src.shape[1]]
        target = self.tokens(tgt) + self.places.weight[: tgt.shape[1]]
        return self.head(self.core(source, target, tgt_mask=self.core.generate_square_subsequent_mask(tgt.shape[1])))
"""
POOLED_OVER_SAMPLES = [
    [", batch_first=True", ""],
    ["(x, future, is_causal=True)", "(x.transpose(0, 1))"],
    ["nn.Linear(width, vocab_size)", "nn.Linear(width, 2)"],
    ["self.head(x).log_softmax(-1)", "self.head(x.mean(1))"],
]
# The source, its edits, the fault's id or else words of its message, and words of its line.
SLIPS = {
    "batch_first is forgotten": (MODEL, [[", batch_first=True", ""]], "samples-mixed", "self.layer("),
    "the mask is not passed": (MODEL, [[", future, is_causal=True", ""]], "mask-ignored", "self.layer("),
    "softmax over the tokens": (MODEL, [["log_softmax(-1)", "log_softmax(1)"]], "softmax-wrong-axis", "log_softmax"),
    "the root is forgotten": (MODEL, [["**0.5", ""]], "not by the root", "embedding_dim"),
    "the embedding is added twice": (MODEL, [["x = x + self", "x = x + x + self"]], "exactly once", "x + x"),
    "the result is thrown away": (MODEL, [["x = self.layer(", "self.layer("]], "leaves out the attention", "return "),
    "the head pools the samples": (MODEL, POOLED_OVER_SAMPLES, "wrong axis", "class Net"),
    "the source has no positions": (
        TRANSLATOR, [[" + self.places.weight[: src.shape[1]]", ""]], "position-never-added", "source ="
    ),
}  # fmt: skip


@pytest.mark.parametrize("source", [MODEL, TRANSLATOR], ids=["model", "translator"])
def test_it_passes_as_it_is(source, check):
    assert check(keep=[], more=source).status == "passed"


@pytest.mark.parametrize("name", SLIPS)
def test_a_slip_is_told_on_its_line(name, check):
    source, edits, said, line = SLIPS[name]
    [error] = [found for found in check(keep=[], more=source, edits=edits).findings if found.severity == "error"]
    assert said in (error.fault or error.message) and line in error.code
