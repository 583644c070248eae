"""Each slip is caught, named and located, and each invariant catches one."""

import sys
from pathlib import Path

import pytest

from headcheck.faults import training
from headcheck.suite import catalogue
from headcheck.suite.training import TRAINING_KINDS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SLIPS = tomllib.loads((Path(__file__).parent / "planted.toml").read_text(encoding="utf-8"))["slip"]


def test_every_fault_and_every_invariant_has_a_planted_case():
    assert {fault.id for fault in training.PARTS} <= {slip.get("fault") for slip in SLIPS}
    assert {item.short for item in catalogue() if item.kinds[0] in TRAINING_KINDS} == {slip["check"] for slip in SLIPS}


@pytest.mark.parametrize("slip", SLIPS, ids=lambda slip: f"{slip['part']}-{slip.get('fault', slip['check'])}")
def test_a_slip_gives_one_finding_on_its_line(slip, source, examined):
    text, (old, new) = source(slip["file"]), slip["edit"]
    assert text.count(old) == 1
    edited = text.replace(old, new)
    report = examined(edited, [slip["part"]])
    assert report.status == "failed"
    assert [(f.fault, f.check.partition(".")[2]) for f in report.findings] == [(slip.get("fault"), slip["check"])]
    start = edited.index(slip["line"]) if "line" in slip else text.index(old)
    first = edited.count("\n", 0, start) + 1
    assert first <= report.findings[0].place.line <= first + new.count("\n"), report.findings[0].code
