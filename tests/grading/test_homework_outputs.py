"""What comes of a homework: the gradebook and its pages, the autograder, and the kit."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import zipfile

import pytest

from headcheck.cli import main
from headcheck.grading import gradescope, load_assignment
from headcheck.grading.containment import sandbox
from headcheck.grading.export import bundles

RULES = """
    late_penalty = 10
    packages = ["einops>=0.7"]
    [questions.softmax]
    points = 10
    [questions.affine_backward]
    points = 0
    [questions.Gate]
    points = 5
    [questions.sinusoids]
    points = 5
    hidden = true
"""
OVERFLOWS = ("    x = x - x.max(axis=axis, keepdims=True)\n", "")
WRONG_BASE = ("10000 **", "1000 **")


def test_a_class(rubric, write, edited, tmp_path, capsys):
    folder, out = rubric("layers", RULES), tmp_path / "grades"
    write("in/ann_1_101_hw.py", edited("layers", OVERFLOWS))
    write("in/bo_LATE_2_102_hw.py", edited("layers", OVERFLOWS, ("np.tanh", "np.tanh if '<script>' else np.sin")))
    write(
        "in/cy_3_103_hw.py",
        edited("layers", ("        share = 1", "        __import__('os')._exit(0)\n        share = 1")),
    )
    write("in/di_4_104_hw.py", edited("layers", ("    e = np", "    import not_installed\n    e = np")))
    write("in/ed_5_105_hw.py", edited("layers", ("    e = np", "    while True: pass\n    e = np")))

    def grade():
        arguments = [str(tmp_path / "in"), f"--out={out}", f"--assignment={folder}", "--jobs=1", "--timeout=16"]
        assert main(["grade", *arguments]) == 0
        return {row["student"]: row for row in csv.DictReader((out / "grades.csv").read_text("utf-8").splitlines())}

    rows = grade()
    assert list(rows["ann"])[9:] == ["sha256", "softmax", "affine_backward", "Gate", "sinusoids"]
    assert {name: rows[name]["score"] for name in ("ann", "cy", "di", "ed")} == {
        "ann": "18",
        "cy": "15",
        "di": "",
        "ed": "10",
    }
    assert float(rows["bo"]["score"]) == round(0.9 * (13 + float(rows["bo"]["Gate"])), 2)
    page = next(out.glob("feedback/ann-*")).read_text("utf-8")
    assert re.search(r"(?s)18 of 20 points.*softmax.*8 of 10.*-2: Softmax gives NaN.*<section", page)
    overview = (out / "class.html").read_text("utf-8")
    assert re.search(r"(?s)2 students: Softmax gives NaN.*deductions.softmax-overflow.*>ann<.*>bo<", overview)
    assert "<script>" not in overview

    with (out / "adjustments.csv").open("a") as file:
        file.write("di,softmax,9,read by hand\nbo,late,0,extension\nann,Gate,4.5,style\n")
    rules = folder / "assignment.toml"
    rules.write_text(rules.read_text().replace("points = 10", "points = 10\ndeductions.softmax-overflow = 0.5"))
    (tmp_path / "in/ed_5_105_hw.py").unlink()
    rows = grade()
    assert (rows["ann"]["score"], rows["di"]["score"], rows["di"]["status"]) == ("19", "19", "failed")
    assert float(rows["bo"]["score"]) == round(14.5 + float(rows["bo"]["Gate"]), 2)
    assert "Moved: ann: 18 -> 19.5 (on softmax" in capsys.readouterr().out


def test_gradescope_has_a_row_for_each_question(rubric, write, edited, tmp_path):
    with zipfile.ZipFile(io.BytesIO(bundles.autograder(load_assignment(rubric("layers", RULES))))) as archive:
        archive.extractall(tmp_path / "source")
    assert "install 'einops>=0.7' " in (tmp_path / "source/setup.sh").read_text()
    write("submission/hw.py", edited("layers", WRONG_BASE))
    due = {"due_date": "2026-07-01T23:00:00.000000-07:00"}
    write("submission_metadata.json", json.dumps({"created_at": "2026-07-02T00:00:01.000000-07:00", "assignment": due}))
    gradescope.run(tmp_path)
    results = json.loads((tmp_path / "results/results.json").read_text("utf-8"))
    *shown, hidden = results["tests"]
    assert [(test["name"], test["score"]) for test in shown] == [("softmax", 10), ("affine_backward", 0), ("Gate", 5)]
    assert {test["visibility"] for test in shown} == {"visible"}
    assert (hidden["visibility"], hidden["status"]) == ("after_published", "failed")
    assert results["score"] == round(0.9 * (15 + hidden["score"]), 2) and "sinusoids" not in results["output"]


def test_the_kit_gives_no_answer_away_and_works_from_its_own_wheel(rubric, edited, tmp_path):
    rules = (
        "[questions.attention]\npoints = 3\n[questions.SelfAttention]\npoints = 2\n[questions.LayerNorm]\npoints = 1\n"
    )
    folder, kit = rubric("gpt", rules + "[questions.Block]\npoints = 4\nhidden = true"), tmp_path / "kit"
    zipfile.ZipFile(io.BytesIO(bundles.kit(load_assignment(folder)))).extractall(kit)
    zipfile.ZipFile(next(kit.glob("*.whl"))).extractall(tmp_path / "site")
    assert (kit / "starter.py").read_bytes() == (folder / "starter.py").read_bytes()
    assert "4 of the 10 points are for hidden questions" in (kit / "README.md").read_text("utf-8")
    assert "Block" not in (kit / "assignment/cases.json").read_text() + (kit / "assignment/assignment.toml").read_text()
    code = [path for root in (kit, tmp_path / "site") for path in root.rglob("*.py")]
    assert len(code) > 200 and not [path for path in code if re.search("softmax|sqrt", path.read_text("utf-8"))]

    (kit / "starter.py").write_text(
        edited("gpt", ("y.transpose(1, 2).reshape", "y.reshape"), ("torch.sqrt", "torch.abs"))
    )
    command = [sys.executable, "-m", "headcheck", "check", "starter.py", "--assignment", "assignment"]
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    done = subprocess.run(command, cwd=kit, env=variables, capture_output=True, text=True)
    assert "Practice score on hw: 3 of 6 points" in done.stdout, done.stdout + done.stderr
    assert "merge-heads-no-transpose" in done.stdout
    assert (
        main(["grade", str(kit / "starter.py"), f"--out={tmp_path / 'g'}", f"--assignment={kit / 'assignment'}"]) == 2
    )


def test_a_call_that_much_of_the_class_fails_is_pointed_out(rubric, write, edited, tmp_path, capsys):
    folder = rubric("layers", "[questions.sinusoids]\npoints = 5\n[questions.Gate]\npoints = 5")
    for name in "abcd":
        write(f"in/{name}.py", edited("layers", ("np.tanh", "np.sin"), *[WRONG_BASE] * (name == "a")))
    assert main(["grade", str(tmp_path / "in"), f"--out={tmp_path / 'g'}", f"--assignment={folder}", "--jobs=1"]) == 0
    said = capsys.readouterr().out
    assert "4 students on Gate: layer = Gate(" in said and "sinusoids" not in said and "4 with points lost" in said


@pytest.mark.skipif("Landlock" not in sandbox.protection(), reason="files are not restricted here")
def test_the_solution_can_be_neither_imported_nor_opened(rubric, write, edited, tmp_path):
    folder = rubric("layers", "[questions.softmax]\npoints = 5")
    ways = {"imports": "import layers", "opens": f"open({str(folder / 'layers.py')!r}).read()", "neither": "pass"}
    for name, line in ways.items():
        write(f"in/{name}.py", edited("layers", ("    e = np", f"    {line}\n    e = np")))
    assert main(["grade", str(tmp_path / "in"), f"--out={tmp_path / 'g'}", f"--assignment={folder}", "--jobs=1"]) == 0
    rows = csv.DictReader((tmp_path / "g/grades.csv").read_text("utf-8").splitlines())
    assert {row["student"]: row["score"] == "5" for row in rows} == {"imports": False, "opens": False, "neither": True}
