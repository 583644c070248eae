"""No text in a submission stops the run, costs another student, or reaches a table or the terminal raw."""

import contextlib
import csv
import io
import json
import tempfile
import unicodedata
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from headcheck.cli import main
from headcheck.grading import session
from headcheck.grading.intake import unpacking
from headcheck.results import CheckResult, Component, Finding, Place, Report
from headcheck.running.process import forks

AWKWARD = "\ud800\x00\x1b[2J\r\n\x9b\u202e=\"'"
texts = st.text(st.characters() | st.characters(categories=["Cs", "Cc", "Cf"]) | st.sampled_from("./\\_=,"))
names = texts.map(lambda text: text.encode("utf-8", "replace").decode())  # what a zip can hold


def examples(number):
    return settings(max_examples=number, deadline=None, database=None)


def archive(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as opened:
        for name, content in files.items():
            opened.writestr(name, content.encode("utf-8", "surrogatepass") if isinstance(content, str) else content)
    return buffer.getvalue()


def grade(files, *options):
    """The rows of grades.csv by student, after a look at all that the instructor is shown."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        download, out = Path(folder, "class.zip"), Path(folder, "out")
        download.write_bytes(archive(files))
        assert main(["grade", str(download), f"--out={out}", "--assignment=attention", *options]) == 0
        tables = [(out / name).read_bytes().decode("utf-8-sig") for name in ("grades.csv", "checks.csv")]
    grades, checks = (list(csv.reader(io.StringIO(table, newline=""))) for table in tables)
    cells = [cell for row in grades + checks for cell in row]
    shown = "".join([*cells, *printed.getvalue().split("\n")])
    assert not [char for char in shown if unicodedata.category(char) in ("Cc", "Cs", "Cf")]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    return {row[0]: dict(zip(grades[0], row, strict=True)) for row in grades[1:]}


def reporting(report):
    """Stand in for the children, each of which sends this report."""
    return mock.patch.object(session, "supervise_many", lambda jobs, *_: ((at, report) for at, _ in enumerate(jobs)))


@examples(15)
@given(names, names)
@example("\x1b[2J=\r\n", "a/" * 1500)
def test_names(student, file):
    files = {f"s{student}_1_900_{file}.py": "", f"inner_2_901_{file}.zip": archive({f"{file}.py": ""}), "zed.py": ""}
    with reporting(Report("", checks=[CheckResult("file.loads", "", "failed")])):
        table = grade(files)
    assert table["zed"]["score"] == "0"
    assert "pending" not in [row["status"] for row in table.values()]


@examples(15)
@given(texts, st.sampled_from(["passed", "failed", "unchecked", "skipped"]), st.booleans())
@example(AWKWARD, "unchecked", False)
@example(AWKWARD, "skipped", True)
def test_messages(text, outcome, inline):
    place, kind = Place(text, 1), "gpt" if inline else "attention"
    report = Report(
        text,
        [Component(text, kind, place, text, {text: text}, inline=["attention"] * inline)],
        [CheckResult(f"{kind}.runs", text, outcome, text, text)],
        [Finding(text, "error", text, place, text, text, f"{kind}.runs", text, snippet=text)],
        sources={text: text},
    )
    with reporting(report):
        assert grade({"ann.py": ""}, "--student=ann")["ann"]["status"] != "pending"


@examples(200)
@given(st.dictionaries(st.integers(0, 120), st.integers(0, 255), min_size=1))
def test_a_damaged_inner_zip(changes):
    inner = bytes(changes.get(at, byte) for at, byte in enumerate(archive({"m.py": "x = 1"})))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "class.zip").write_bytes(archive({"ann.zip": inner, "bo.py": ""}))
        submissions, _ = unpacking.unpack(Path(folder, "class.zip"), Path(folder, "out", "work"))
    assert [each.student for each in submissions] == ["ann", "bo"] and not submissions[1].problem


@pytest.mark.skipif(not forks(), reason="each child would import torch anew")
@examples(1)
@given(text=texts)
@example(text=AWKWARD)
def test_source(code, text):
    raising = f"def attention(q, k, v):\n    raise ValueError({text!a})\n"
    notebook = {
        "nbformat": 4,
        "metadata": {},
        "cells": [{"cell_type": "code", "metadata": {}, "source": f"x='{text}'"}],
    }
    files = {"raw.py": text, "raises.py": raising, "cell.ipynb": json.dumps(notebook), "sum.py": "1+" * 50_000 + "1"}
    table = grade(files | {"sound.py": code("sound")}, "--jobs=1")
    assert table.pop("sound")["score"] == "100"
    assert [row["status"] in ("failed", "review") for row in table.values()] == [True] * 4
