"""Each file passes as it is. With one slip made, the finding is that fault, on that line."""

import sys
from pathlib import Path

import pytest

from headcheck.suite.strategies import EXAMPLES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PAIRS = tomllib.loads(Path(__file__).with_name("mended.toml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", PAIRS)
def test_it_fails_with_its_slip_and_passes_without(name, check):
    changes = {"keep": [], "edits": [], "cases": EXAMPLES[:1], **PAIRS[name]}
    slip, fault, at = changes.pop("slip"), changes.pop("fault"), changes.pop("at", None)
    mended = check(**changes)
    assert mended.status == "passed" and {finding.severity for finding in mended.findings} <= {"note"}
    report = check(**changes | {"edits": [*changes["edits"], slip]})
    assert [finding.fault for finding in report.findings if finding.severity == "error"] == [fault]
    assert (at or slip[1]) in report.findings[0].code
