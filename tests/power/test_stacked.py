"""Faults in different places are all named, each once, and each on its own line."""

import pytest

from .planting import Plant, finish

RESTART = ["rotary(split_heads(self.query(x), self.heads), past)", "rotary(split_heads(self.query(x), self.heads), 0)"]
STACKS = {
    "five in one model": (
        Plant("stack.py", [
            ["is_causal=True", "is_causal=True, scale=1.0"],
            ["return h + self.down", "return x + self.down"],
            ["F.relu(self.up(self.norm2(h)))", "self.up(self.norm2(h))"],
            ["self.head(self.norm(x))", "self.head(x)"],
            ["logits[:, -1]", "logits[:, 0]"],
        ]),
        {"scale-missing": "scale=1.0", "residual-stale-input": "return x +", "ffn-activation-missing": "return x +",
         "final-norm-missing": "self.head(x)", "generate-wrong-position": "logits[:, 0]"},
    ),
    "scrambled heads, which hide tokens and yet mean no causal mask": (
        Plant("attention.py", [
            ["x.view(batch, length, heads, width // heads).transpose(1, 2)", "x.view(batch, heads, length, -1)"],
            ["x.transpose(1, 2).reshape(batch, length, heads * head_size)", "x.reshape(batch, length, -1)"],
            ["heads: int, causal: bool = True)", "heads: int)"],
            ["self.heads = heads\n        self.causal = causal", "self.heads = heads"],
            ["mask, self.causal)", "mask)"],
        ]),
        {"split-heads-no-transpose": "x.view(", "merge-heads-no-transpose": "x.reshape("},
    ),
    "a cache's slip behind a norm's": (
        Plant("modern/llama.py", [RESTART, ["x.square().mean(", "x.square().sum("]]),
        {"rmsnorm-wrong-statistic": ".sum(", "cache-position-restarts": "self.heads), 0)"},
    ),
    "a shortcut from a norm that is run twice": (
        Plant("stack.py", [["h = x + self.attend", "h = self.norm1(x) + self.attend"]], ["Block"]),
        {"residual-from-normed": "h = "},
    ),
    "a third shortcut from the block's input": (
        Plant("modern/table.py", [["return x + self.feed_forward", "return table + self.feed_forward"]]),
        {"residual-stale-input": "return table +"},
    ),
    "additive attention over the queries": (
        Plant("modern/additive.py", [["softmax(scores)", "scores.softmax(1)"]]),
        {"softmax-wrong-axis": "softmax(1)"},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", STACKS)
def test_each_fault_is_named_on_its_line(name, tmp_path):
    plant, lines = STACKS[name]
    errors = [finding for finding in finish(plant.examine(tmp_path)).findings if finding.severity == "error"]
    assert sorted(str(finding.fault) for finding in errors) == sorted(lines)
    assert [finding.code for finding in errors if lines[finding.fault] not in finding.code] == []
