"""What is handed out: the starter, the kit and the Gradescope autograder."""

import ast
import io
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from headcheck.cli import main
from headcheck.grading import gradescope, load_assignment
from headcheck.grading.export import bundles
from headcheck.grading.export.starter import starter
from headcheck.grading.suite_file import SuiteFile
from headcheck.grading.vocabulary import KINDS


def test_there_is_a_stub_for_every_kind(assignment):
    text = starter(assignment(f"components = {json.dumps(list(KINDS))}"))
    stubs = [node for node in ast.parse(text).body if isinstance(node, (ast.ClassDef, ast.FunctionDef))]
    assert len(stubs) == len(KINDS)


def test_new_never_overwrites(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "implementations").mkdir()
    assert main(["new", "--assignment=attention"]) == 0
    (tmp_path / "implementations/model.py").write_text("my work")
    assert main(["new"]) == 2
    assert (tmp_path / "implementations/model.py").read_text() == "my work"
    assert "already exists" in capsys.readouterr().err


def test_the_kit_holds_the_checker_and_no_answers(tmp_path):
    assert main(["kit", "--assignment=block", f"--out={tmp_path / 'kit.zip'}"]) == 0
    with zipfile.ZipFile(tmp_path / "kit.zip") as kit:
        kit.extractall(tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(io.BytesIO(wheel.read_bytes())).namelist()
    assert {"headcheck/properties/test_block.py", "headcheck/grading/assignments/standard.json"} <= set(names)
    assert not [name for name in names if "/reference/" in name or "/benchmarks/" in name]
    assert load_assignment(tmp_path / "assignment.toml") == load_assignment("block")
    assert wheel.name in (tmp_path / "README.md").read_text("utf-8")


def test_a_private_set_changes_the_cases_and_not_the_checks(tmp_path):
    assert main(["cases", f"--out={tmp_path / 'private.json'}"]) == 0
    public = load_assignment("attention")
    private = public.with_cases(tmp_path / "private.json")
    assert private.suite.cases == SuiteFile.read(tmp_path / "private.json").cases != public.suite.cases
    assert private.check_ids == public.check_ids
    assert private.fingerprint != public.fingerprint


def test_the_autograder_follows_gradescopes_specification(tmp_path, write, code, monkeypatch):
    task = write("task.toml", 'components = ["attention"]\npoints = 10\nfeedback = "hint"')
    assert main(["gradescope", f"--assignment={task}", f"--out={tmp_path / 'a.zip'}"]) == 0
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        for script in ("setup.sh", "run_autograder"):
            assert archive.read(script).startswith(b"#!") and b"\r" not in archive.read(script)
            assert archive.getinfo(script).external_attr >> 16 & 0o111
        archive.extractall(tmp_path / "source")
    write("submission/model.py", code("unscaled"))
    written, real = [], gradescope.write_atomically
    monkeypatch.setattr(gradescope, "write_atomically", lambda *args: (written.append(args[1]), real(*args)))
    gradescope.run(tmp_path)
    results = json.loads((tmp_path / "results/results.json").read_text("utf-8"))
    assert [test["name"] for test in results["tests"]] == load_assignment(task).check_ids
    assert sum(test["max_score"] for test in results["tests"]) == pytest.approx(10, abs=0.01)
    assert sum(test["score"] for test in results["tests"]) == pytest.approx(results["score"], abs=0.01)
    assert {test["status"] for test in results["tests"]} == {"passed", "failed"}
    assert results["output_format"] == "text"
    assert not any("scale-missing" in text for text in written)
    scores = [json.loads(text)["score"] for text in written]
    assert scores == sorted(scores) and scores[0] == 0 < scores[len(scores) // 2] < results["score"]


@pytest.mark.skipif(sys.platform == "win32", reason="Gradescope runs on Linux")
def test_at_the_deadline_what_was_earned_is_written(tmp_path, write, code, monkeypatch):
    for name, content in load_assignment("attention").files().items():
        write(f"source/{name}", content)
    write("submission/model.py", code("sound"))
    real = gradescope.write_atomically

    def ring_after_three(path, text):
        real(path, text)
        if signal.getitimer(signal.ITIMER_REAL)[0] and text.count('"status": "passed"') == 3:
            signal.raise_signal(signal.SIGALRM)

    monkeypatch.setattr(gradescope, "write_atomically", ring_after_three)
    gradescope.run(tmp_path)
    results = json.loads((tmp_path / "results/results.json").read_text("utf-8"))
    assert results["score"] == pytest.approx(300 / len(results["tests"]), abs=0.01)
    assert all("time ran out" in test["output"] for test in results["tests"] if test["status"] == "failed")
    assert not multiprocessing.active_children()


@pytest.mark.skipif(sys.platform == "win32", reason="Gradescope runs on Linux")
@pytest.mark.parametrize(("missing", "attempts"), [("nothing", 1), ("torch==", 2), ("--index-url", 2)])
def test_the_set_up_does_without_the_instructors_torch(tmp_path, write, missing, attempts):
    zipfile.ZipFile(io.BytesIO(bundles.autograder(load_assignment("attention")))).extract("setup.sh", tmp_path)
    for name in ("apt-get", "python3", "headcheck"):
        write(f"venv/bin/{name}", "#!/bin/sh\n").chmod(0o755)
    write("venv/bin/pip", f'#!/bin/sh\necho "$@"\ncase "$*" in *{missing}*) exit 1;; esac\n').chmod(0o755)
    variables = {"PATH": f"{tmp_path}/venv/bin:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    asked = subprocess.check_output(["bash", tmp_path / "setup.sh"], env=variables, text=True)
    assert asked.count("--index-url") == attempts and asked.endswith(".whl\n")
