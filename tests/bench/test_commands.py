"""The two ways in, as a user runs them."""

import json
import os
import subprocess
import sys

import pytest

from headcheck import folders
from headcheck.cli import main

TINY = ["--quick", "--lengths=16,96", "--heads=2", "--head-size=4", "--threads=1"]
RETURN = "    return scores.softmax(-1) @ v"


def python(*words, cwd, **environment):
    command = [sys.executable, "-m", *map(str, words)]
    outside = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run(command, cwd=cwd, env=outside | environment, capture_output=True, encoding="cp1252")


def test_bench_ranks_sound_code_and_shows_wrong_code_as_wrong(tmp_path, attention_file):
    sound = attention_file(name="é & $x_$ 注意.py")
    late = attention_file(RETURN, f"    v = v * (2 if v.shape[-2] > 80 else 1)\n{RETURN}", "late.py")
    (tmp_path / "conftest.py").write_text("raise SystemExit('the conftest was loaded')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    settings = {"PYTEST_ADDOPTS": "-n 2 --nor-this", "PYTHONIOENCODING": "cp1252"}
    done = python("headcheck", "bench", sound.name, late.name, "--out", "my out", *TINY, cwd=tmp_path, **settings)

    assert done.returncode == 1, done.stderr
    assert "WRONG, so not ranked: attend in late.py" in done.stdout and "Traceback" not in done.stderr
    assert "[1/" in done.stderr
    data = json.loads((tmp_path / "my out" / "benchmarks.json").read_text("utf-8"))
    timed = [entry["extra_info"] for entry in data["benchmarks"]]
    assert {entry["contender"] for entry in timed} == {
        f"attend in {sound.name}", "reference", "tiled reference", "SDPA math", "SDPA flash",
        "reference MultiHeadAttention", "nn.MultiheadAttention", "reference Block", "nn.TransformerEncoderLayer",
        "reference GroupedAttention", "nn.Linear + SDPA", "nn.Linear + SDPA, cached",
        "reference GroupedAttention, no cache", "reference GroupedAttention, cached",
    }  # fmt: skip
    assert {entry["ratio_to_fused"] for entry in timed if entry["role"] == "fused"} == {1.0}
    assert all(entry["stats"]["rounds"] >= 3 for entry in data["benchmarks"])
    assert [entry["name"] for entry in data["headcheck"]["not_ranked"]] == ["attend in late.py"]
    assert data["machine_info"]["headcheck"]["threads"] == 1
    page = (tmp_path / "my out" / "benchmarks.html").read_text("utf-8")
    assert "é &amp; $x_$ 注意.py" in page and 'src="benchmarks-3.png"' in page
    assert (tmp_path / "my out" / "benchmarks-3.png").read_bytes().startswith(b"\x89PNG")


def test_pytest_benchmark_saves_and_compares(tmp_path, attention_file):
    words = [
        "pytest",
        folders.BENCHMARKS,
        f"--impl={attention_file()}",
        *TINY,
        "--lengths=16",
        "-k",
        "test_attention and flash",
    ]
    words += ["--out=out", "-p", "no:cacheprovider"]
    saved = python(*words, "--benchmark-save=first", cwd=tmp_path)
    assert saved.returncode == 0, saved.stdout
    assert "x fused" in saved.stdout
    [file] = (tmp_path / ".benchmarks").glob("*/0001_first.json")
    assert json.loads(file.read_text())["benchmarks"][0]["extra_info"]["ratio_to_fused"] == 1
    compared = python(*words, "--benchmark-compare", cwd=tmp_path)
    assert "(0001_first)" in compared.stdout and "(NOW)" in compared.stdout
    assert "machine_info is different" not in compared.stdout + compared.stderr


def test_under_xdist_it_says_why_nothing_is_timed(tmp_path):
    done = python("pytest", folders.BENCHMARKS, "-n", "2", cwd=tmp_path)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "Nothing can be timed under xdist" in done.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["missing.py", "--out=out"], "There is no file or folder missing.py"),
        (["--out=taken"], "cannot be made"),
        (["--out=out", "--device=tpu"], "cpu, cuda, mps"),
        (["--out=out", "--device=cuda:99"], "cannot be used"),
    ],
)
def test_wrong_usage_is_refused_before_anything_runs(tmp_path, monkeypatch, capsys, words, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    assert main(["bench", *words]) == 2
    assert said in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--lengths=0", "--lengths=1e3", "--heads=0", "--memory=nan"])
def test_senseless_sizes_are_refused(capsys, option):
    with pytest.raises(SystemExit):
        main(["bench", "--out=out", option])
    assert "expected" in capsys.readouterr().err
