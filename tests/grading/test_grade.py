"""`headcheck grade`, end to end."""

import csv
import errno
import json
from pathlib import Path

import pytest

from headcheck import folders
from headcheck.cli import main
from headcheck.grading import load_assignment, session
from headcheck.grading.assignment import shipped_names
from headcheck.grading.containment import sandbox
from headcheck.grading.export.starter import starter
from headcheck.grading.suite_file import SuiteFile
from headcheck.running.process import forks

pytestmark = pytest.mark.skipif(not forks(), reason="each child would import torch anew")


def rows(out, name="grades.csv"):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return {row["student"]: row for row in csv.DictReader(file)}


@pytest.fixture(autouse=True)
def few_cases(monkeypatch):
    """These tests are about grading, and their slips show on the first cases."""
    every = SuiteFile.replayable
    monkeypatch.setattr(SuiteFile, "replayable", lambda suite: every(suite)[:6])


@pytest.fixture
def grade(tmp_path, write, capsys):
    def grade(files, *options, out="out", status=0):
        for name, text in files.items():
            write(f"class/{name}", text)
        words = ["grade", tmp_path / "class", "--out", tmp_path / out, "--assignment=attention", *options]
        assert main([str(word) for word in words]) == status
        printed = capsys.readouterr()
        return (rows(tmp_path / out) if status == 0 else {}), printed.out + printed.err

    return grade


@pytest.fixture
def started(monkeypatch):
    """The size and the number of workers of each batch that is run."""
    batches, real = [], session.supervise_many

    def spy(jobs, workers, listener):
        jobs = list(jobs)
        batches.extend([(len(jobs), workers)] if jobs else [])
        return real(jobs, workers, listener)

    monkeypatch.setattr(session, "supervise_many", spy)
    return batches


def test_a_bad_submission_costs_nobody_else_anything(grade, code, tmp_path):
    nothing = ["unwritten", "zeros", "syntax", "allocates", "exits", "segfaults", "asks"]
    unjudged = ["patches", "imports"] + ["spawns"] * ("NOT" not in sandbox.protection())
    files = {f"{kind}.py": code(kind) for kind in [*nothing, *unjudged, "unscaled", "sound"]}
    table, printed = grade(files, "--jobs=2", "--memory=500")
    assert printed.startswith("Protection: own process")
    assert len({row["total"] for row in table.values()}) == 1
    assert {kind: table[kind]["score"] for kind in nothing} == dict.fromkeys(nothing, "0")
    assert {(table[kind]["status"], table[kind]["score"]) for kind in unjudged} == {("review", "")}
    assert "torch.allclose" in table["patches"]["notes"]
    assert 50 < float(table["unscaled"]["score"]) < float(table["sound"]["score"]) == 100
    assert set(rows(tmp_path / "out", "checks.csv")["sound"].values()) == {"sound", "1"}
    assert "scale-missing" in (tmp_path / "out/class.html").read_text("utf-8")
    grade({}, "--jobs=1", "--memory=500", out="again")
    assert (tmp_path / "out/grades.csv").read_bytes() == (tmp_path / "again/grades.csv").read_bytes()


def test_a_timeout_is_retried_alone(grade, code, started):
    table, _ = grade({"loops.py": code("loops")}, "--jobs=2", "--timeout=2")
    assert started == [(1, 2), (1, 1)]
    assert [table["loops"][key] for key in ("score", "status", "notes")] == ["0", "failed", "timed out twice"]


def test_a_rerun_grades_what_changed_and_keeps_overrides(grade, code, started, write):
    grade({"ann.py": code("unscaled"), "bo.py": code("zeros")}, "--jobs=1")
    write("out/overrides.csv", "student,score,reason\nbo,55,<b>read by hand</b>\n")
    table, printed = grade({"ann.py": code("sound")}, "--jobs=1")
    assert started == [(2, 1), (1, 1)]
    assert "-> 100 (checks gained" in printed.partition("Moved: ann:")[2]
    assert (table["bo"]["score"], table["bo"]["status"]) == ("55", "overridden")
    table, printed = grade({}, "--student=BO", "--jobs=1")
    assert started[2:] == [(1, 1)]
    assert "attention.runs" in printed
    assert (table["ann"]["score"], table["bo"]["score"]) == ("100", "55")
    grade({}, "--jobs=1", "--assignment", write("task.toml", 'components = ["attention"]\npoints = 60'))
    assert started[3:] == [(2, 1)]


def test_a_removed_students_page_goes_too(grade, tmp_path, write):
    grade({"ann/essay.txt": "", "bo/essay.txt": ""})
    write("out/feedback/my notes.html", "")
    (tmp_path / "class/bo/essay.txt").unlink()
    grade({})
    assert sorted(page.name[:3] for page in (tmp_path / "out/feedback").iterdir()) == ["ann", "my "]


@pytest.mark.parametrize(
    ("mishap", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_an_interrupted_run_resumes(grade, code, started, monkeypatch, tmp_path, mishap, status):
    real = Path.write_bytes

    def write_bytes(path, content):
        if path.name.startswith(".bo-"):
            real(path, content[:10])
            raise mishap
        return real(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        _, printed = grade({"ann.py": code("zeros"), "bo.py": code("zeros")}, "--jobs=1", status=status)
    assert "same command" in printed
    table, _ = grade({}, "--jobs=1")
    assert (started, list(table)) == ([(2, 1), (1, 1)], ["ann", "bo"])


def test_names_stay_text_and_pages_keep_to_the_feedback_level(grade, code, write, tmp_path):
    task = write("task.toml", 'title = "<i>x"\ncomponents = ["attention"]\nfeedback = "verdict"')
    roster = write("r.csv", "Identifier,Full name,Grade,Maximum Grade\nParticipant 7,Zoë,,10\nParticipant 8,Al,,10\n")
    files = {"=Zoë <i>_7_assignsubmission_file/m.py": code("unscaled")}
    table, printed = grade(files, "--assignment", task, "--roster", roster)
    [page] = (path.read_text("utf-8") for path in (tmp_path / "out/feedback").iterdir())
    overview = (tmp_path / "out/class.html").read_text("utf-8")
    assert all("=Zoë &lt;i&gt;" in text and "<i>" not in text for text in (page, overview))
    assert "scale-missing" in overview and "scale-missing" not in page
    assert f"Zoë,{float(table[chr(39) + '=Zoë <i>']['score']) / 10:.2f}," in (tmp_path / "out/import.csv").read_text(
        "utf-8"
    )
    assert "Did not submit (their marks stay as they are):\n  Al\n" in printed


def test_a_renamed_copy_of_the_reference_is_flagged_and_keeps_its_score(grade, code):
    copy = (folders.REFERENCE / "attention.py").read_text("utf-8").replace("scores", "logits").replace("query", "wq")
    table, _ = grade({"copy.py": copy, "own.py": code("sound")})
    assert [(row["score"], "near-copy" in row["notes"]) for row in table.values()] == [("100", True), ("100", False)]


READY_MADE = {
    "alias": "from torch.nn.functional import scaled_dot_product_attention as mine\n",
    "aten": "import torch\nmine = lambda *args: torch.ops.aten.scaled_dot_product_attention(*args)\n",
}
WRAPPER = "def attention(q, k, v):\n    return mine(q, k, v)\n"
OWN_TEST = "\ndef compare(q):\n    return attend(q, q, q) - nn.functional.scaled_dot_product_attention(q, q, q)\n"


def test_hand_written_rules_out_ready_made_attention_under_any_name(grade, code, write):
    files = {f"{name}.py": start + WRAPPER for name, start in READY_MADE.items()} | {"own.py": code("sound")}
    files["tested.py"] = code("sound") + OWN_TEST
    table, _ = grade(files, "--assignment", write("task.toml", 'components = ["attention"]\nhand_written = true'))
    assert {name: row["score"] for name, row in table.items()} == {
        "alias": "0",
        "aten": "0",
        "own": "100",
        "tested": "100",
    }
    assert grade({})[0]["alias"]["score"] == "100"


def test_partial_credit_on_a_whole_model(grade, code, tmp_path):
    files = {f"{kind}.py": code(kind, "tiny-gpt") for kind in ("sound", "unscaled")}
    table, _ = grade(files | {"starter.py": starter(load_assignment("tiny-gpt"))}, "--assignment=tiny-gpt")
    assert (table["sound"]["score"], table["starter"]["score"]) == ("100", "0")
    assert 60 < float(table["unscaled"]["score"]) < 100
    stored = json.loads(next((tmp_path / "out/results").glob("sound-*")).read_text("utf-8"))
    assert stored["basis"]["submission"] == table["sound"]["sha256"]
    assert {"headcheck", "torch"} <= set(stored["basis"]["versions"])


@pytest.mark.parametrize(("rule", "full_marks"), [("", False), ('waive = ["scale-missing"]', True)])
def test_a_waived_fault_costs_nothing(grade, code, write, rule, full_marks):
    task = write("task.toml", f'components = ["attention"]\n{rule}')
    table, _ = grade({"ann.py": code("unscaled")}, "--assignment", task)
    assert (table["ann"]["score"] == "100") == full_marks


@pytest.mark.parametrize(("rule", "full_marks"), [("", True), ('errors = ["mask-fill-too-weak"]', False)])
def test_a_warning_can_be_made_an_error(grade, code, write, rule, full_marks):
    task = write("task.toml", f'components = ["attention"]\n{rule}')
    table, _ = grade({"ann.py": code("sound").replace('float("-inf")', "-1e4")}, "--assignment", task)
    assert (table["ann"]["score"] == "100") == full_marks


@pytest.mark.parametrize("name", shipped_names())
def test_a_starter_scores_nothing_and_needs_no_review(grade, name):
    table, _ = grade({"starter.py": starter(load_assignment(name))}, f"--assignment={name}")
    assert (table["starter"]["score"], table["starter"]["status"]) == ("0", "failed")


BORROWED = """
def attention(q, k, v):
    return __import__("runpy").run_path(PATH)["attention"](q, k, v)[0]
"""
SUBCLASS = """
from torch import nn

class Attention(nn.MultiheadAttention):
    def __init__(self, embed_dim, num_heads):
        super().__init__(embed_dim, num_heads, batch_first=True)
"""


@pytest.mark.parametrize(
    ("kind", "text", "said"), [("attention", BORROWED, "own code"), ("multi_head", SUBCLASS, "ready-made")]
)
def test_hand_written_rules_out_our_own_code_and_subclasses(grade, write, tmp_path, kind, text, said):
    task = write("task.toml", f'components = ["{kind}"]\nhand_written = true')
    table, _ = grade(
        {"a.py": text.replace("PATH", repr(str(folders.REFERENCE / "attention.py")))}, "--assignment", task
    )
    assert table["a"]["score"] == "0"
    assert said in next((tmp_path / "out/feedback").iterdir()).read_text("utf-8")
