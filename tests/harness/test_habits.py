"""Each habit gets the right verdict, with nothing left unchecked."""

import sys
from pathlib import Path

import pytest

from headcheck.suite.strategies import EXAMPLES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HABITS = tomllib.loads(Path(__file__).with_name("habits.toml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", HABITS)
def test_a_habit_gets_the_right_verdict(name, check):
    changes = dict(HABITS[name])
    kind, faults = changes.pop("kind", "gpt"), changes.pop("faults", [])
    report = check(cases=EXAMPLES[1:2], **changes)
    assert [finding.fault for finding in report.findings if finding.severity == "error"] == faults
    assert [result.reason for result in report.checks if result.outcome == "unchecked"] == []
    assert report.components[-1].kind == kind
