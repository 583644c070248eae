"""A learner's own small layers: valid forms pass, and a slip is found on its line."""

import pytest

STACK = "def stack():\n    return nn.Sequential(Linear(2, 3), SiLU(), Linear(3, 2))\n"
START = "torch.randn(out_features, in_features) / in_features**0.5"
ZEROS = "torch.zeros(out_features, in_features)"


@pytest.fixture
def edited(source, examined):
    def edited(name, *swaps):
        text = source("layers.py")
        for old, new in swaps:
            assert old in text
            text = text.replace(old, new)
        return examined(text, only=[name])

    return edited


def test_alone_they_pass_only_if_the_file_holds_nothing_else(source, examined):
    report = examined(source("layers.py").replace(STACK, ""))
    kinds = {"Linear": "linear", "Embedding": "embedding", "Dropout": "dropout"}
    assert {c.name: c.kind for c in report.components} == kinds | dict.fromkeys(["gelu", "SiLU", "relu"], "activation")
    assert (report.status, report.findings) == ("passed", [])
    assert examined(source("layers.py")).status == "unchecked"


@pytest.mark.parametrize(
    ("name", "old", "new", "fault", "code"),
    [
        ("Linear", "self.weight.T", "self.weight", "crash", "x @ self.weight"),
        ("Linear", "y if self.bias is None else y + self.bias", "y", None, "return y"),
        ("Dropout", ">= self.p", "< self.p", None, "x * kept"),
        ("SiLU", "x * torch.sigmoid(x)", "torch.sigmoid(x)", None, "sigmoid"),
        ("relu", "np.maximum", "np.minimum", None, "minimum"),
    ],
)
def test_a_slip_is_found(edited, name, old, new, fault, code):
    (finding,) = edited(name, (old, new)).findings
    assert (finding.severity, finding.fault) == ("error", fault) and code in finding.code


@pytest.mark.parametrize(
    ("name", "swaps"),
    [
        ("Linear", [("randn(out_features, in_features)", "randn(in_features, out_features)"), ("weight.T", "weight")]),
        ("Linear", [("self.weight.T", "self.weight.T / x.shape[-1] ** 0.5")]),
        ("Linear", [(START, "nn.init.trunc_normal_(torch.empty(out_features, in_features), mean=0, std=0.1)")]),
        ("Linear", [("x @ self.weight.T", "torch.mm(x, self.weight.T)")]),
        ("Linear", [(START, ZEROS), ("Linear(2, 3)", "nn.Linear(2, 3)")]),
        ("Linear", [(START, ZEROS), ("Linear(3, 2))", "Linear(3, 2)).apply(start)")]),
        ("Embedding", [("self.table[ids]", "self.table[ids] * self.table.shape[1] ** 0.5")]),
        ("Dropout", [(" / (1 - self.p)", ""), ("            return x\n", "            return x * (1 - self.p)\n")]),
        ("Dropout", [(">= self.p", "< self.p"), ("/ (1 - self.p)", "/ self.p")]),
        ("gelu", [("torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))", "torch.erf(x / 1.414)")]),
        ("gelu", [("math.sqrt(2 / math.pi)", "0.798"), ("0.044715", "0.045")]),
    ],
)
def test_a_valid_form_passes(edited, name, swaps):
    report = edited(name, *swaps)
    assert (report.status, report.findings) == ("passed", [])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Linear", "y = x @ self.weight.T", "y = (x @ self.weight.T).relu()"),
        ("SiLU", "x):\n        return x * torch.sigmoid(x)", "x, b=2):\n        return x * torch.sigmoid(b * x)"),
    ],
)
def test_one_with_a_further_ingredient_is_left_alone(edited, name, old, new):
    report = edited(name, (old, new))
    assert (report.components, report.findings) == ([], [])


def test_a_slip_that_the_model_shows_too_is_told_once(source, examined):
    feed_forward = """
class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.down(gelu(self.up(x)))
"""
    (finding,) = examined(source("layers.py").replace("0.044715", "0.44715") + feed_forward).findings
    assert "0.44715" in finding.code and ("gelu", "activation.matches_its_name") in finding.explains
