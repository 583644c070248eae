import dataclasses
import json

from headcheck.plugin.gathering import Gathered
from headcheck.reports import serial
from headcheck.results import CheckResult, Finding, Gap, Place, Report


def parcel(process, ran, *findings, gaps=None):
    checks = [CheckResult(name, "Head", "unchecked", reason="not run") for name in "abc"]
    checks[ran] = CheckResult("abc"[ran], "Head", "failed")
    report = serial.to_data(Report("a.py", [], checks, list(findings), not_checked=gaps))
    return {"process": process, "result": json.dumps(dataclasses.asdict(checks[ran])), "report": json.dumps(report)}


def test_a_cause_that_two_workers_met_is_reported_once_and_errors_come_first():
    scale = Finding("scale-missing", "error", "Head", Place("a.py", 3), "No scale.", check="a")
    note = Finding("fully-masked-row-nan", "note", "Head", None, "NaN.", check="a")
    gathered = Gathered("a.py")
    gathered.add("one", parcel("gw0", 0, note, scale))
    gathered.add("two", parcel("gw1", 1, dataclasses.replace(scale, check="b", smallest="3 tokens")))
    report = gathered.report()
    assert [check.outcome for check in report.checks] == ["failed", "failed", "unchecked"]
    assert report.findings == [dataclasses.replace(scale, explains=[("Head", "b")]), note]


def test_only_what_no_worker_ran_is_not_checked():
    whole = Gap("definition", "Head.forward", Place("a.py", 3), 9, "no check ran it")
    part, other = (Gap("lines", "Head.forward", Place("a.py", line), line, "never reached") for line in (5, 12))
    gathered = Gathered("a.py")
    gathered.add("one", parcel("gw0", 0, gaps=[whole, other]))
    gathered.add("two", parcel("gw1", 1, gaps=[part]))
    assert gathered.report().not_checked == [part]
