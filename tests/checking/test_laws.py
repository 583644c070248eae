"""A user's own properties are drawn, shrunk and reported like the built-in ones."""

import re
from pathlib import Path

import pytest

from headcheck.checking import Options, examine
from headcheck.harness.case import PROBE
from headcheck.suite.laws import LawError, laws_in

MANUAL = (Path(__file__).parents[2] / "docs" / "laws.md").read_text("utf-8")
LAW = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]
NORM = """from torch import nn

class LayerNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.%s(width)

    def forward(self, x):
        return self.norm(x)
"""
CHECK = "norm.a_shift_changes_nothing"


def outcome(tmp_path, norm, law=LAW, norm_file=NORM):
    (tmp_path / "norm.py").write_text(norm_file % norm, "utf-8")
    (tmp_path / "my laws é.py").write_text(law.replace("\n", "\r\n"), "utf-8-sig", newline="")
    report = examine(tmp_path / "norm.py", Options(cases=(PROBE,), laws=(str(tmp_path / "my laws é.py"),)))
    return report, next(check for check in report.checks if check.id == CHECK)


def test_the_law_in_the_manual_takes_ten_lines_and_holds_for_a_layer_norm(tmp_path):
    report, check = outcome(tmp_path, "LayerNorm")
    assert len(LAW.splitlines()) <= 10
    assert (report.status, check.outcome) == ("passed", "passed")


def test_a_broken_law_is_shrunk_and_quotes_its_assert(tmp_path):
    report, check = outcome(tmp_path, "RMSNorm")
    (finding,) = (finding for finding in report.findings if finding.check == CHECK)
    assert (report.status, check.outcome) == ("failed", "failed")
    assert finding.smallest == "1 token, width 4"
    assert finding.evidence.startswith("`assert torch.allclose(")


def test_a_broken_law_is_told_beside_another_fault(tmp_path):
    report, _ = outcome(tmp_path, "RMSNorm", norm_file=NORM.replace("self.norm(x)", "self.norm(x) + x.mean(0)"))
    assert len({finding.check for finding in report.findings if finding.severity == "error"} - {CHECK}) == 1
    assert CHECK in [finding.check for finding in report.findings]


def test_a_mistake_in_the_law_is_not_the_models(tmp_path):
    report, check = outcome(tmp_path, "LayerNorm", LAW.replace("torch.allclose", "torch.alclose"))
    assert (report.status, check.outcome) == ("unchecked", "unchecked")
    assert "itself raised AttributeError" in check.reason


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"norm"', '"nrom"', "does not know 'nrom'. Choose from: softmax, norm"),
        ('"norm"', '"norm", min_width=4', "does not know 'min_width'"),
        ("@headcheck", "# @headcheck", "holds no law"),
        ("test_a_shift_changes_nothing", "test_runs", "named test_runs already"),
        ("test_a_shift", "a_shift", "starts with test_"),
        ("import torch", "import torch(", "SyntaxError"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, old, new, said):
    (tmp_path / "laws.py").write_text(LAW.replace(old, new), "utf-8")
    with pytest.raises(LawError, match=said):
        laws_in((str(tmp_path / "laws.py"),))
