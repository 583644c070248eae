import pytest

from headcheck.reports import serial
from headcheck.results import CheckResult, Component, Place, Report
from headcheck.running.progress import Progress


@pytest.fixture
def progress():
    """Bound, with nothing run yet. Block is built on Head; Norm stands alone."""
    place = Place("a.ipynb", 1, 2)
    components = [Component("Head", "head", place), Component("Block", "block", place, parts=["Head"])]
    checks = [CheckResult("runs", name, "unchecked", reason="not run") for name in ("Head", "Block", "Norm")]
    progress = Progress("a.ipynb")
    files = {
        "a.ipynb": [[line, {"file": "a.ipynb", "line": 1, "cell": cell}] for line, cell in [(1, 1), (8, 2), (10, 3)]]
    }
    progress.take({"event": "files", "files": files, "sources": {"a.ipynb#2": "a = 1\n  boom()\n"}})
    progress.take({"event": "report", "report": serial.to_data(Report("elsewhere", components, checks))})
    return progress


def test_a_crash_blocks_what_is_built_on_it_and_finds_the_cell(progress):
    progress.take({"event": "start", "component": "Head", "id": "runs"})
    progress.crash("crash", "It crashed.", '  File "ctypes.py", line 9 in f\n  File "a.ipynb", line 9 in forward\n')
    report = progress.report()
    assert [check.outcome for check in report.checks] == ["failed", "blocked", "unchecked"]
    assert (report.findings[0].place, report.findings[0].code) == (Place("a.ipynb", 2, 2), "boom()")
    assert progress.left_out == {"Head", "Block"} and report.path == "a.ipynb"


def test_a_run_cut_short_after_its_last_pass_is_not_green(progress):
    for name in ("Head", "Block", "Norm"):
        progress.take({"event": "result", "check": {"id": "runs", "component": name, "outcome": "passed"}})
    assert progress.report().status == "passed"
    progress.take({"event": "fault", "message": "oops"})
    assert progress.report().status == "unchecked"


@pytest.mark.parametrize(
    "event",
    [{}, {"event": "refused"}, {"event": "result", "check": 1}, {"event": "start", "component": [], "id": "a"}],
)
def test_a_malformed_event_is_refused(progress, event):
    with pytest.raises((ValueError, KeyError)):
        progress.take(event)
