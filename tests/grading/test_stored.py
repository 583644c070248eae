"""The files in fixtures/ were written in format 1, and must open in every later release. Never regenerate them."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from headcheck.cli import main
from headcheck.grading import GradingError, load_assignment, overrides, store
from headcheck.grading.assignment import shipped_names
from headcheck.grading.suite_file import STANDARD, SuiteFile

FIXTURES = Path(__file__).parent / "fixtures"


def test_an_assignment_and_its_cases():
    assignment = load_assignment(FIXTURES / "assignment.toml")
    assert assignment.check_ids == ["attention.runs", "attention.matches_sdpa", "design.causal"]
    assert (assignment.points, assignment.worth(["attention.runs"])) == (8, 2)
    assert len(assignment.suite.replayable()) == 2


def test_a_result():
    result = store.read(FIXTURES / "result.json")
    assert (result.student, result.score, result.report.passed, result.report.total) == ("José", 4, 2, 3)
    assert result.report.findings[0].fault == "scale-missing"


def test_overrides():
    assert overrides.read(FIXTURES / "overrides.csv", ["José"], 8) == {"José": (7.5, "ill, with a note")}


def test_a_damaged_result_is_graded_again(write):
    assert store.read(write("result.json", (FIXTURES / "result.json").read_bytes()[:200])) is None


def test_files_from_a_later_release_are_refused(write):
    later = write("later.json", json.dumps({"format": 2}))
    for read in (store.read, SuiteFile.read):
        with pytest.raises(GradingError, match="Upgrade"):
            read(later)
    with pytest.raises(GradingError, match="Upgrade"):
        overrides.read(write("o.csv", "# headcheck overrides format 2\nstudent,score,reason\n"), [], 1)


def test_every_frozen_check_still_exists():
    from headcheck.suite import check_ids

    frozen = SuiteFile.read(STANDARD).checks
    gone = [name for kind, ids in frozen.items() for name in ids if name not in check_ids(kind)]
    assert not gone, f"Shipped assignments count these checks. Bring them back, or see docs/assignments.md: {gone}"


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_assignment_has_cases_to_replay(name):
    assert len(set(load_assignment(name).suite.replayable())) >= 25


@pytest.fixture
def first_release(tmp_path, monkeypatch):
    """A class as version 0.1.0 left it, after `cases`, `grade`, an override, and `grade` again."""
    shutil.copytree(FIXTURES / "first_release", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return {name: (tmp_path / "grades" / name).read_text("utf-8") for name in ("grades.csv", "checks.csv")}


def test_a_class_of_the_first_release_stands_as_it_was(first_release, monkeypatch, capsys):
    stored = store.read(next(Path("grades/results").iterdir()))
    monkeypatch.setattr(store, "versions", lambda: stored.basis.versions)
    assert main(["grade", "submissions", "--out=grades", "--assignment=assignment.toml"]) == 0
    assert "3 unchanged since the last run, 0 to grade" in capsys.readouterr().out
    assert {name: Path("grades", name).read_text("utf-8") for name in first_release} == first_release


def test_graded_afresh_it_keeps_its_checks_its_full_marks_and_its_override(first_release):
    shutil.rmtree("grades/results")
    assert main(["grade", "submissions", "--out=grades", "--assignment=assignment.toml", "--jobs=1"]) == 0
    texts = first_release["grades.csv"], Path("grades/grades.csv").read_text("utf-8")
    old, new = ([(row["total"], row["score"], row["status"]) for row in csv.DictReader(t.splitlines())] for t in texts)
    assert new == old
    assert Path("grades/checks.csv").read_text("utf-8").split()[0] == first_release["checks.csv"].split()[0]
