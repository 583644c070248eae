"""Each valid way to train passes without a word, and each planted fault is named alone, at its line."""

import sys
from pathlib import Path

import pytest

from headcheck.faults import FAULTS, loop

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LOOPS = tomllib.loads(Path(__file__).with_name("loops.toml").read_text(encoding="utf-8"))
STEPS = 7


def edits(name):
    entry = LOOPS[name]
    source, swaps = edits(entry["style"]) if "style" in entry else (entry["source"], [])
    return source, swaps + entry.get("swap", [])


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gets_its_verdict(name, script, watch):
    (source, swaps), fault = edits(name), LOOPS[name].get("fault")
    severity = fault and LOOPS[name].get("severity", FAULTS[fault].severity)
    report = watch(script(*swaps, source=source), steps=STEPS)
    findings = [finding for finding in report.findings if finding.severity != "note"]
    assert [(f.fault, f.severity) for f in findings] == ([(fault, severity)] if fault else []), findings
    if fault:
        assert LOOPS[name]["at"] in findings[0].code
    else:
        assert report.training.steps == STEPS
    assert report.status == ("failed" if severity == "error" else "passed"), report.checks


def test_every_fault_of_the_loop_is_planted():
    assert {fault.id for fault in loop.LOOP} <= {entry.get("fault") for entry in LOOPS.values()}
