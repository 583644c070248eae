"""What headcheck cannot bind or has no form for is never passed, and never blamed on the learner."""

import pytest

from headcheck import Case
from headcheck.suite.strategies import EXAMPLES

PLANNED = [
    ["def __init__(self, width, heads):", "def __init__(self, plan):\n        width, heads = map(int, plan.split('x'))"]
]
BIAS = ["** 0.5\n", "** 0.5 + 0.1 * torch.arange(x.shape[1])\n"]
DECODER_ALONE = """
class LanguageModel(nn.Module):
    def __init__(self, vocab_size, width, heads):
        super().__init__()
        self.tokens, self.head = nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size)
        self.layer = nn.TransformerDecoderLayer(width, heads, batch_first=True)

    def forward(self, idx):
        x, future = self.tokens(idx), torch.ones(idx.shape[1], idx.shape[1], dtype=torch.bool).triu(1)
        return self.head(self.layer(x, x, future, future))
"""
SCALE_NORM = """
class ScaleNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.length = nn.Parameter(torch.tensor(width**0.5))

    def forward(self, x):
        return self.length * F.normalize(x, dim=-1)
"""
UNUSUAL = {
    "a bias by key": [BIAS],
    "a class token": [
        ["self.blocks(x)", "self.blocks(torch.cat([self.places.weight[-1].expand(len(x), 1, -1), x], 1))[:, 1:]"]
    ],
    "factored embeddings and scaled positions": [
        ["nn.Embedding(vocab_size, width)", "nn.Sequential(nn.Embedding(vocab_size, 8), nn.Linear(8, width))"],
        ["+ self.places(", "+ 0.1 * self.places("],
    ],
}
NO_FORM = {
    "one length": {"edits": [["nn.LayerNorm(width), nn.Linear", "ScaleNorm(width), nn.Linear"]], "more": SCALE_NORM},
    "a further step": {"keep": [], "more": DECODER_ALONE},
}


def reasons(report):
    return " ".join(result.reason for result in report.checks if result.outcome == "unchecked")


def assert_the_leak_is_named(report):
    assert report.status == "failed"
    assert report.findings[0].fault == "causal-leaks-next" and "triu(2)" in report.findings[0].code


def test_a_builder_is_offered_and_works_once_it_is_filled_in(check):
    report = check(keep=["Attention"], edits=PLANNED)
    assert report.status == "unchecked"
    builder = report.components[0].builder
    assert builder.startswith("def build_for_headcheck_Attention(width, heads,") and "plan=...," in builder
    filled = builder.replace("...", 'f"{width}x{heads}"')
    assert check(keep=["Attention"], edits=PLANNED, more=filled).status == "passed"
    assert_the_leak_is_named(check(keep=["Attention"], edits=[*PLANNED, ["triu(1)", "triu(2)"]], more=filled))


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_design_of_known_stages_passes(name, check):
    assert check(edits=UNUSUAL[name]).status == "passed"


def test_cross_attention_to_a_constant_is_a_map_of_one_token(check):
    assert check(keep=[], more=DECODER_ALONE, edits=[["(x, x, ", "(x, torch.zeros_like(x), "]]).status == "passed"


@pytest.mark.parametrize("said", NO_FORM)
def test_a_stage_with_no_form_is_still_held_to_causality(said, check):
    report = check(**NO_FORM[said])
    assert report.status == "unchecked" and said in reasons(report) and "no form" in reasons(report)
    leak = [*NO_FORM[said].get("edits", []), ["triu(1)", "triu(2)"]]
    assert_the_leak_is_named(check(**NO_FORM[said] | {"edits": leak}))


def test_attention_that_pools_its_tokens_is_not_blamed(check):
    pooling = [
        "        return self.out((weights @ v).transpose(1, 2).flatten(2))",
        "        return q.softmax(2).mul(v).sum(2).flatten(1)[:, None]",
    ]
    report = check(keep=["Attention"], edits=[pooling])
    assert report.status == "unchecked" and "mixes its tokens" in reasons(report)


def test_a_model_of_images_is_checked_with_its_blocks(check):
    model = """
class Classifier(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.cut, self.block = nn.Conv2d(1, width, 7, 7), Block(width, heads)

    def forward(self, x):
        return self.block(self.cut(x).flatten(2).mT).mean(1)
"""
    report = check(keep=["Attention", "Block"], more=model)
    assert [found.kind for found in report.components] == ["multi_head", "block", "vision"]
    assert report.status == "passed"


def test_a_bias_hides_no_missing_scale(check):
    report = check(keep=["Attention"], edits=[BIAS, [" / k.shape[-1] ** 0.5", ""]])
    assert report.findings[0].fault == "scale-missing" and "q @ k.mT" in report.findings[0].code


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (
            {"edits": [["        return self.out(", "        self.phase\n        return self.out("],
                       ["    def forward(self, x):\n        q", "    def start(self):\n        self.phase = 1\n\n"
                        "    def forward(self, x):\n        q"]], "keep": ["Attention"]},
            "only another of its methods sets",
        ),
        (
            {"edits": [["(self, x):\n        q", "(self, x, extra=None):\n        extra.shape\n        q"]],
             "keep": ["Attention"]},
            "found no way to call it",
        ),
        (
            {"edits": [["from torch import nn\n", "from torch import nn\nfrom my_settings import PLACE\n"],
                       [".triu(1)", ".triu(1).to(PLACE)"]]},
            "needs my_settings",
        ),
        (
            {"edits": [["nn.Linear(width, vocab_size)", "nn.Linear(context * width, 2)"],
                       ["self.norm(self.blocks(x))", "self.norm(self.blocks(x)).flatten(1)"]]},
            "one length only",
        ),
        (
            {"edits": [["        x = x + self.attention(", "        x = x + x.new_ones(x.shape[1:]).cumsum(0)\n"
                        "        x = x + self.attention("]], "keep": ["Attention", "Block"]},
            "adds positions",
        ),
        ({"source": "translator.py", "keep": ["Decoder"]}, "decoder's half"),
    ],
)  # fmt: skip
def test_a_crash_that_may_be_our_own_doing_is_not_blamed(changes, said, check):
    report = check(**changes)
    assert report.status == "unchecked" and said in reasons(report)


def test_a_constructor_that_is_not_written_says_so(check):
    stub = "class CausalSelfAttention(nn.Module):\n    def __init__(self, config):\n        pass\n\n"
    report = check(keep=[], more=f"{stub}    def forward(self, x):\n        pass\n")
    assert report.findings[0].fault == "not-written"


def test_a_crash_is_blamed_on_its_own_line_in_code_that_needs_float32(check):
    narrow = ["nn.Linear(width, 3 * width)", "nn.Linear(width, 3 * width, dtype=torch.float32)"]
    report = check(keep=["Attention"], edits=[narrow, ["k.mT", "k"]])
    assert report.status == "failed" and "scores = " in report.findings[0].code


def test_an_endless_loop_is_blamed_on_its_line(check):
    loop = ["        return self.out(", "        while True: pass\n        return self.out("]
    report = check(keep=["Attention"], edits=[loop], seconds=3)
    assert report.status == "failed" and report.findings[0].code == "while True: pass"


def test_what_lies_about_in_a_folder_changes_nothing(check):
    beside = {
        "new.ipynb": "",
        "tests/adapters.py": "def my_softmax(x):\n    raise NotImplementedError\n",
        "logs.py": "with open('level.txt') as file:\n    level = file.read()\n\ndef log_level():\n    return level\n",
    }
    used = [
        "class Attention(nn.Module):\n",
        "from logs import log_level\n\nclass Attention(nn.Module):\n    a = log_level()\n",
    ]
    assert check(beside=beside, edits=[used]).status == "passed"


def test_a_model_whose_blocks_are_not_defined_yet_fails(check):
    [error] = check(keep=["GPT"], edits=[["class GPT", "class Net"], ["[Block(", "[DecoderBlock("]]).findings
    assert error.fault == "crash" and "DecoderBlock" in error.message


def test_a_default_that_the_code_allows_for_and_stops_on_is_blamed(check):
    edits = [
        ["(self, x):\n        q,", "(self, x, mask=None):\n        mask = mask.bool()\n        q,"],
        ["        weights =", "        future = future if mask is None else mask\n        weights ="],
        ["self.first(x))", "self.first(x), torch.ones(x.shape[1], x.shape[1]).triu(1))"],
    ]
    found = check(keep=["Attention", "Block"], edits=edits).findings[0]
    assert (found.fault, found.code) == ("crash", "mask = mask.bool()")


NOT_BLAMED = {
    "a bundle of inputs": [["(self, x):", "(self, pair):\n        x, _ = pair"]],
    "a look at its caller": [
        ["import torch\n", "import inspect\nimport torch\n"],
        ["(self, x):", "(self, x):\n        inspect.currentframe().f_back.f_locals['self'].title"],
    ],
}


@pytest.mark.parametrize("name", NOT_BLAMED)
def test_a_crash_that_our_way_of_calling_caused_is_not_blamed(name, check):
    report = check(keep=["Attention"], edits=NOT_BLAMED[name])
    assert (report.status, report.findings) == ("unchecked", [])


def test_unpacking_the_input_in_place_of_its_shape_is_blamed(check):
    report = check(keep=["Attention"], edits=[["(self, x):", "(self, x):\n        batch, length, heads, size = x"]])
    assert [finding.fault for finding in report.findings] == ["crash"]


def test_a_network_whose_list_of_sizes_is_empty_by_default_is_not_blamed(check):
    network = """
class MLP(nn.Sequential):
    def __init__(self, width, sizes=()):
        super().__init__(*(nn.Linear(one, other) for one, other in zip((width, *sizes), sizes)))
"""
    report = check(keep=[], more=network)
    assert report.status == "unchecked" and "empty by default" in reasons(report)


def test_attention_with_its_own_shortcut_may_end_in_an_activation(check):
    edits = [
        [
            "return self.out((weights @ v).transpose(1, 2).flatten(2))",
            "y = self.out((weights @ v).transpose(1, 2).flatten(2))\n        return (x + y).relu()",
        ]
    ]
    report = check(keep=["Attention"], edits=edits, cases=EXAMPLES[:1])
    assert (report.status, report.findings) == ("unchecked", [])


@pytest.mark.parametrize(
    "refusal",
    [
        "assert q.shape[-1] % 8 == 0\n    scores = q @ k.mT",
        "scores = torch.bmm(q, k.mT)",
    ],
)
def test_the_crash_that_is_told_is_the_one_on_input_that_it_accepts(refusal, check):
    report = check(keep=[], more=f"def attention(q, k, v):\n    {refusal}\n    return scores.softmax(-1) @ values")
    assert "@ values" in report.findings[0].code


def test_no_token_is_a_row_of_the_first_weights(check):
    edits = [["nn.Linear(width, 3 * width)", "nn.Linear(width, 3 * width, bias=False)"]]
    report = check(keep=["Attention"], edits=edits, cases=[Case(length=4, heads=2, head_size=2, seed=0)])
    assert report.findings == []


def test_a_term_for_each_query_and_distance_is_not_taken_for_a_scale(check):
    edits = [
        ["self.heads = heads", "self.heads, self.far = heads, nn.Embedding(200, width // heads)"],
        ["        scores = q @ k.mT /", "        at = torch.arange(x.shape[1])\n        scores = (q @ k.mT + FAR) /"],
        ["FAR", "(q @ self.far.weight.T)[:, :, at[:, None], at[:, None] - at + 100]"],
    ]
    report = check(keep=["Attention"], edits=edits, cases=[Case(length=2, head_size=3, seed=1)])
    assert (report.status, report.findings) == ("unchecked", [])


def test_a_model_that_refuses_few_patches_gets_more(check):
    source = """
class ViT(nn.Module):
    def __init__(self, image_size, patch_size, width, heads):
        super().__init__()
        count = (image_size // patch_size) ** 2
        assert count > 16
        self.cut, self.places = nn.Conv2d(3, width, patch_size, patch_size), nn.Parameter(torch.randn(count, width))
        self.layer = nn.TransformerEncoderLayer(width, heads, 2 * width, batch_first=True)

    def forward(self, images):
        return self.layer(self.cut(images).flatten(2).mT + self.places).mean(1)
"""
    assert check(keep=[], more=source, cases=EXAMPLES[:1]).status == "passed"
