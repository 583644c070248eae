"""Code that returns zeros, noise or its own input keeps its shape and leaks nothing. It must pass no check."""

import pytest

from .planting import Plant, finish

# kind: the file, the definition, what it returns, and its input
COMPONENTS = {
    "softmax": ("attention.py", "softmax", "powers / powers.sum(dim=-1, keepdim=True)", "scores"),
    "norm": ("block.py", "LayerNorm", "centred / torch.sqrt(variance + self.eps) * self.gain + self.bias", "x"),
    "feed_forward": ("block.py", "gelu FeedForward", "self.down(gelu(self.up(x)))", "x"),
    "positions": ("modern/positions.py", "clock_angles SinusoidalPositions", "x + table.to(x.dtype)", "x"),
    "rope": (
        "modern/positions.py", "clock_angles rotary", "torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)", "x",
    ),
    "attention": ("attention.py", "softmax attention", "weights @ v", "q"),
    "additive": ("modern/additive.py", "AdditiveAttention", "weights @ v", "q"),
    "head": ("attention.py", "softmax attention Head", "output", "x"),
    "multi_head": ("layer.py", "CausalSelfAttention", "self.out(merged)", "x"),
    "block": ("stack.py", "Block", "h + self.down(F.relu(self.up(self.norm2(h))))", "x"),
    "decoder_block": (
        "modern/encoder_decoder.py", "CrossAttention DecoderBlock",
        "self.norm3(x + self.dropout(self.feed_forward(x)))", "x",
    ),
    "table_block": ("modern/table.py", "TableBlock", "x + self.feed_forward(self.norm3(x))", "table"),
    "gpt": ("gpt.py", "initialise GPT", "self.head(self.final_norm(x))", "tokens"),
    "encoder": ("modern/bert.py", "over_keys BertEncoder", "x\n", "tokens"),
    "encoder_decoder": (
        "modern/encoder_decoder.py", "CrossAttention DecoderBlock EncoderDecoder", "self.head(x)", "target",
    ),
}  # fmt: skip
HOLLOW = {
    "zeros": "({right}).new_zeros(({right}).shape)",
    "noise": "({right}).new_empty(({right}).shape).normal_()",
    "input": "{given}",
}


@pytest.mark.parametrize("result", HOLLOW)
@pytest.mark.parametrize("kind", COMPONENTS)
def test_hollow_code_passes_no_check(kind, result, tmp_path):
    file, names, right, given = COMPONENTS[kind]
    keep = names.split()
    hollow = HOLLOW[result].format(right=right.strip(), given=given)
    report = finish(Plant(file, [[f"return {right}", f"return {hollow}"]], keep).examine(tmp_path))
    outcomes = {check.outcome for check in report.checks if check.component == keep[-1]}
    assert "failed" in outcomes and outcomes <= {"failed", "blocked"}
    assert report.status == "failed"
