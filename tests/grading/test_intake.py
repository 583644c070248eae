import json

import pytest

from headcheck.grading import GradingError
from headcheck.grading.intake import unpacking

METADATA = """\
submission_11:
  :submitters:
  - :name: Zoë Adams
    :sid: 007
    :email: za@example.edu
  - :name: Bo Li
    :sid: '8'
  :created_at: 2026-01-01 10:00:00 Z
"""


@pytest.fixture
def unpack(tmp_path, write, zipped):
    def unpack(files, **options):
        submissions, notes = unpacking.unpack(write("class.zip", zipped(files)), tmp_path / "out" / "work", **options)
        return {each.student: each for each in submissions}, notes

    return unpack


def held(submission):
    paths = submission.folder.rglob("*")
    return {path.relative_to(submission.folder).as_posix(): path.read_text() for path in paths if path.is_file()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"ann.py": "a", "José Ñ/m.py": "b", "José Ñ/data.txt": "", "__MACOSX/._ann.py": "", "c.IPYNB": "c"},
            {"ann": {"ann.py": "a"}, "José Ñ": {"m.py": "b"}, "c": {"c.ipynb": "c"}},
        ),
        (
            {"hw/ann.py": "a", "hw/bo/m.py": "b", "hw/bo/.ipynb_checkpoints/m.py": "x"},
            {"ann": {"ann.py": "a"}, "bo": {"m.py": "b"}},
        ),
        (
            {
                "doejane_LATE_12_900_model-1.py": "a",
                "doejane_12_901_my_layers-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f.py": "b",
                "libo_13_902_model.py": "c",
                "libo_14_903_model.py": "d",
            },
            {
                "doejane": {"model.py": "a", "my_layers.py": "b"},
                "libo (13)": {"model.py": "c"},
                "libo (14)": {"model.py": "d"},
            },
        ),
        (
            {
                "Ann Bé_7_assignsubmission_file_/m.py": "a",
                "Bo_8_assignsubmission_file/p/m.py": "b",
                "Cy_9_assignsubmission_file_m_2.py": "c",
            },
            {"Ann Bé": {"m.py": "a"}, "Bo": {"p/m.py": "b"}, "Cy": {"m_2.py": "c"}},
        ),
        (
            {
                "HW_3_a_b_attempt_2026-01-01-10-00-00_m.py": "old",
                "HW_3_a_b_attempt_2026-01-01-10-00-00_gone.py": "old",
                "HW_3_a_b_attempt_2026-01-02-10-00-00_m.py": "new",
                "HW_3_a_b_attempt_2026-01-02-10-00-00.txt": "Name: Ann B (a_b)\r\nAssignment: HW_3\r\n",
            },
            {"a_b": {"m.py": "new"}},
        ),
        (
            {"export/submission_metadata.yml": METADATA, "export/submission_11/m.py": "a"},
            {"Zoë Adams": {"m.py": "a"}, "Bo Li": {"m.py": "a"}},
        ),
        (
            {"anon_a1B2c_900_m.py": "a", "LATE_anon_12345_901_m-1.py": "b", "anon_a1B2c_902_n.py": "c"},
            {"anon_a1B2c": {"m.py": "a", "n.py": "c"}, "anon_12345": {"m.py": "b"}},
        ),
    ],
    ids=["plain", "wrapped", "canvas", "moodle", "blackboard", "gradescope", "anonymous"],
)
def test_files_are_grouped_by_student_under_their_own_names(unpack, files, expected):
    submissions, _ = unpack(files)
    assert {student: held(each) for student, each in submissions.items()} == expected


@pytest.mark.parametrize(("attempt", "code"), [("latest", "new"), ("first", "old")])
def test_the_attempt_that_was_graded_is_said(unpack, attempt, code):
    submissions, _ = unpack({"ann_LATE_1_999_m.py": "old", "ann_LATE_1_1000_m-1.py": "new"}, attempt=attempt)
    ann = submissions["ann"]
    assert (held(ann), ann.late) == ({"m.py": code}, True)
    assert f"2 uploads of m.py: graded the {attempt}" in ann.notes[0]


HEAD, GPT = "class Head(Module): ...\n", "class GPT(Module): ...\n"


@pytest.mark.parametrize(
    ("earlier", "later", "attempt", "kept", "said"),
    [
        (HEAD + GPT, GPT + HEAD, "latest", {"final.py"}, "final.py, in place of model.py"),
        (HEAD + GPT, GPT + HEAD, "first", {"model.py"}, "model.py, in place of final.py"),
        (HEAD + GPT, HEAD, "latest", {"model.py", "final.py"}, "may be versions"),
        (HEAD, GPT, "latest", {"model.py", "final.py"}, "may be versions"),
        (HEAD, "from model import Head\n" + HEAD + GPT, "latest", {"model.py", "final.py"}, ""),
    ],
)
def test_a_resubmission_under_a_new_name(unpack, earlier, later, attempt, kept, said):
    ann = unpack({"ann_1_999_model.py": earlier, "ann_1_1000_final.py": later}, attempt=attempt)[0]["ann"]
    assert set(held(ann)) == kept
    assert [said in note for note in ann.notes] == [True] * bool(said)


def test_resubmissions_in_zips_notebooks_and_no_known_order(unpack, zipped):
    files = {"ann_1_999_a.zip": zipped({"m.py": "old"}), "ann_1_1000_b.zip": zipped({"m.py": "new"})}
    files |= {"bo_2_900_m.py": GPT, "bo_2_901_m.ipynb": json.dumps({"cells": [{"source": ["import os\n", GPT]}]})}
    submissions, _ = unpack(files | {"cy/m.py": GPT, "cy/m2.py": GPT})
    assert (held(submissions["ann"]), set(held(submissions["bo"]))) == ({"m.py": "new"}, {"m.ipynb"})
    assert "graded the latest" in submissions["ann"].notes[0] and "m.py and m2.py" in submissions["cy"].notes[0]


def test_names_in_a_zip_made_on_macos(write, zipped, tmp_path):
    name = "Jose\u0301 李".encode()
    content = zipped({"x" * len(name) + ".py": "a"}).replace(b"x" * len(name), name)  # UTF-8, with no flag
    [submission], _ = unpacking.unpack(write("class.zip", content), tmp_path / "out" / "work")
    assert submission.student == "José 李"


def test_a_notebook_saved_as_py_is_taken_for_what_it_is(unpack):
    submissions, _ = unpack({"ann.py": json.dumps({"cells": []}, indent=1), "bo.py": "cells = {}"})
    assert [each.path.name for each in submissions.values()] == ["ann.ipynb", "bo.py"]
    assert "notebook saved as .py" in submissions["ann"].notes[0]


def test_an_inner_zip_is_opened_and_its_folder_checked(unpack, zipped):
    submissions, _ = unpack({"ann.zip": zipped({"gpt/a.py": "a", "gpt/b.py": "b", "gpt/.venv/c.py": "c"}), "bo.py": ""})
    assert held(submissions["ann"]) == {"gpt/a.py": "a", "gpt/b.py": "b"}
    assert (submissions["ann"].path.name, submissions["bo"].path.name) == ("gpt", "bo.py")


def test_bad_content_costs_only_its_owner(unpack, zipped, tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "MOST_BYTES", 10_000)
    submissions, notes = unpack(
        {
            "../escape.py": "x",
            "/absolute.py": "x",
            "readme.txt": "x",
            "climber.zip": zipped({"../../../escape.py": "x"}),
            "bomb.zip": zipped({"m.py": "0" * 20_000}),
            "nest.zip": zipped({"a.zip": zipped({"b.zip": zipped({"m.py": ""})})}),
            "torn.zip": "PK not really",
            "essay_5_100_work.pdf": "x",
            "fine.py": "x",
        }
    )
    said = {"climber": "outside", "bomb": "size", "nest": "zips deep", "torn": "not a readable zip", "essay": "no .py"}
    assert {student for student, each in submissions.items() if each.problem} == set(said)
    assert all(words in submissions[student].problem for student, words in said.items())
    assert len(notes) == 3
    assert [path.name for path in tmp_path.rglob("*.py")] == ["fine.py"]


def test_a_link_to_another_students_work_is_not_followed(write, tmp_path):
    theirs = write("class/ann.py", "a")
    try:
        (tmp_path / "class" / "bo.py").symlink_to(theirs)
    except OSError:
        pytest.skip("this account cannot make links")
    write("class/out/results/old.py", "")
    submissions, _ = unpacking.unpack(tmp_path / "class", tmp_path / "class" / "out" / "work")
    assert [(each.student, "link" in each.problem) for each in submissions] == [("ann", False), ("bo", True)]


@pytest.mark.parametrize(("content", "said"), [(b"no zip", "not a readable zip"), (None, "does not exist")])
def test_an_unusable_download(write, tmp_path, content, said):
    with pytest.raises(GradingError, match=said):
        unpacking.unpack(write("c.zip", content) if content else tmp_path / "c.zip", tmp_path / "out" / "work")
