import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from headcheck.cli import main


@pytest.mark.parametrize(
    ("sources", "status"), [(["right"], 0), (["syntax"], 1), (["right", "nothing"], 3), (["nothing", "stub"], 1)]
)
def test_exit_status(write, sources, status):
    assert main(["check", *map(write, sources)]) == status


def test_json_and_page_hold_every_path_as_given_and_in_order(write, capsys):
    paths = ["./" + write("unscaled"), write("syntax")]
    main(["check", *paths, "--jobs", "2", "--json", "out/a.json", "--html", "out/a.html"])
    first, second = json.loads(Path("out/a.json").read_text(encoding="utf-8"))["implementations"]
    assert [first["path"], second["path"]] == paths
    assert (first["findings"][0]["fault"], second["findings"][0]["line"]) == ("scale-missing", 10)
    assert "scale-missing" in Path("out/a.html").read_text(encoding="utf-8")
    assert capsys.readouterr().out.splitlines()[-1].startswith("FAILED syntax.py")
    assert sorted(os.listdir()) == ["out", "syntax.py", "unscaled.py"]


def test_a_warning_fails_only_when_strict(write, capsys):
    assert main(["check", write("weak")]) == 0
    assert main(["check", "weak.py", "--strict", "--seed", "0"]) == 1
    assert "Rerun: headcheck check weak.py --strict --seed=0" in capsys.readouterr().out


def test_an_assignment_asks_for_what_is_missing(write, capsys):
    assert main(["check", write("right"), "--assignment", "tiny-gpt"]) == 1
    assert "none was found" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["check", "absent.py"], "no file or folder absent.py"),
        (["check", "notes.txt"], "not a .py file"),
        (["check", "right.py", "--json", "right.py"], "would overwrite"),
        (["check", "right.py", "--html", "."], "is a folder"),
        (["check", "right.py", "--device", "abacus"], "'abacus' cannot be used"),
        (["check", "right.py", "--assignment", "absent"], "absent"),
        (["check", "right.py", "--pdb", "--watch"], "cannot be used together"),
        (["explain", "scale-mising"], "scale-missing"),
    ],
)
def test_wrong_usage_is_explained(write, capsys, words, said):
    write("right"), write("right", "notes.txt")
    assert main(words) == 2
    assert said in capsys.readouterr().err


def test_explain(capsys):
    assert main(["explain", "scale-missing"]) == 0
    assert "Why it matters" in capsys.readouterr().out


def test_an_awkward_folder_and_console(write):
    """As on Windows: a new interpreter for the child, cp1252, and files named after what we import."""
    Path("torch.py").write_text("raise SystemExit('shadowed')")
    name = write("unscaled", "t\xeate \u6ce8.py")
    environment = {**os.environ, "HEADCHECK_START": "spawn", "PYTHONIOENCODING": "cp1252"}
    command = [sys.executable, "-m", "headcheck", "check", name]
    done = subprocess.run(command, env=environment, capture_output=True, encoding="cp1252", timeout=300)
    assert (done.returncode, done.stderr) == (1, "")
    assert "error[scale-missing]  t\xeate \\u6ce8.py:" in done.stdout


def test_the_command_itself_imports_nothing_heavy():
    code = "import sys, headcheck.cli.check; print({'torch', 'pytest', 'jinja2', 'pygments'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_pdb_stops_on_the_first_errors_line(write, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("p 'x is', tuple(x.shape)\nq\n"))
    assert main(["check", write("unscaled"), "--pdb"]) == 1
    text = capsys.readouterr().out
    assert "unscaled.py(12)forward()" in text and "('x is', (1, 2, 2))" in text
