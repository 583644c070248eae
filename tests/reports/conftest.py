import pytest

from headcheck.results import CheckResult, Component, Finding, Heatmaps, Ignored, Place, Report

SOURCE = "import torch\n\nclass Attend:\n    def forward(self, x):\n        hide = ones.triu(2)\n        return x\n"


@pytest.fixture
def report():
    """Two errors and a note, with something in every field."""
    leak = Finding(
        "causal-leaks-next",
        "error",
        "Attend",
        Place("gpt.py", 5),
        "Each token also sees the next one.",
        code="hide = ones.triu(2)",
        check="multi_head.causal",
        rule="The future is hidden",
        smallest="2 tokens, width 6, 2 heads",
        evidence="Yours 0.4127, PyTorch's 0.4503.",
        confirmed="the formula with this slip reproduces your output",
        explains=[("Block", "block.causal")],
        snippet="layer = Attend()\nprint(layer)",
        heatmaps=Heatmaps([[0.6, 0.4], [None, 0.7]], [[1.0, 0.0], [0.3, 0.7]]),
    )
    return Report(
        "gpt.py",
        components=[
            Component("Attend", "multi_head", Place("gpt.py", 3), "causal", {"causal": True, "norm": "rms"}),
            Component("Block", "block", Place("gpt.ipynb", 1, 4), "pre-norm", parts=["Attend"], inline=["norm"]),
        ],
        checks=[
            CheckResult("file.loads", "", "passed"),
            CheckResult("multi_head.causal", "Attend", "failed", "The future is hidden", "It leaks.", 25),
            CheckResult("multi_head.cache", "Attend", "skipped", reason="it has no cache"),
            CheckResult("block.causal", "Block", "blocked", reason="Attend failed"),
            CheckResult("block.wired", "Block", "failed"),
        ],
        findings=[
            leak,
            Finding(
                "residual-missing", "error", "Block", Place("gpt.ipynb", 2, 4), "No shortcut.", check="block.wired"
            ),
            Finding(None, "note", "", None, "Some advice."),
        ],
        ignored=[Ignored("Dataset", "no attention in it", Place("gpt.py", 20))],
        not_run=[Ignored("train()", "it does the script's work")],
        sources={"gpt.py": SOURCE},
    )


@pytest.fixture
def clean(report):
    checks = [CheckResult(check.id, check.component, "passed") for check in report.checks]
    return Report("gpt.py", report.components, checks)
