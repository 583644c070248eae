"""Work that is done and then not used is told at the line that drops it."""

import pytest

from headcheck.suite.strategies import EXAMPLES

LAST = "        return x + self.mlp(self.second(x))"
POST_NORM = """        attended = self.attention(x)
        x = self.first(x + attended)
        mapped = self.mlp(attended)
        return self.second(x + mapped)"""


@pytest.mark.parametrize(
    ("edits", "code", "said"),
    [
        (
            [
                ["x = x + self.attention", "h = x + self.attention"],
                [LAST, "        y = h + self.mlp(h)\n        return x"],
            ],
            "return x",
            "leaves out the attention",
        ),
        (
            [["return self.head(", "logits = self.head("]],
            "logits = self.head(self.norm(self.blocks(x)))",
            "no `return`",
        ),
        (
            [[f"        x = x + self.attention(self.first(x))\n{LAST}", POST_NORM]],
            "mapped = self.mlp(attended)",
            "bare output",
        ),
    ],
)
def test_the_line_that_drops_it_is_named(edits, code, said, check):
    [finding] = [f for f in check(edits=edits, cases=EXAMPLES[1:2]).findings if f.severity == "error"]
    assert finding.code.strip() == code and said in finding.message


def test_an_unused_part_is_told_in_the_class_that_holds_it(check):
    edits = [["self.heads = heads", "self.heads, self.spare = heads, Gain(width)"]]
    more = "class Gain(nn.Module):\n    def __init__(self, width):\n        super().__init__()\n"
    more += (
        "        self.gain = nn.Parameter(torch.ones(width))\n\n    def forward(self, x):\n        return x * self.gain"
    )
    [finding] = [f for f in check(edits=edits, keep=["Attention"], more=more, cases=EXAMPLES[1:2]).findings if f.check]
    assert finding.message.startswith("`spare` is built") and "self.out(" in finding.code


def test_positions_that_arrive_by_a_detour_are_not_called_dropped(check):
    edits = [["self.blocks(x)", "self.blocks(torch.stack([x[i] for i in range(len(x))]))"]]
    report = check(edits=edits, cases=EXAMPLES[1:2])
    assert report.status == "unchecked" and not [finding for finding in report.findings if finding.check]
