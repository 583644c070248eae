import io
import runpy
import shutil
import textwrap
import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch

from headcheck import folders
from headcheck.grading import load_assignment
from headcheck.grading.questions.paper import Paper
from headcheck.grading.setting import assigning
from headcheck.grading.suite_file import SuiteFile
from headcheck.guard import diverted

HOMEWORK = Path(__file__).parent / "homework"


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def zipped():
    def zipped(files):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    return zipped


@pytest.fixture
def assignment(write):
    """An assignment from TOML text, with three checks of each kind, whatever the suite holds today."""

    def assignment(text):
        loaded = load_assignment(write("task.toml", text))
        checks = {kind: [f"{kind}.{name}" for name in ("runs", "matches", "extra")] for kind in loaded.components}
        return replace(loaded, suite=SuiteFile(checks, loaded.suite.cases))

    return assignment


@pytest.fixture(scope="session")
def code():
    """A submission of one of the benchmark's kinds."""
    submission = runpy.run_path(str(folders.BENCHMARKS / "grading_cost.py"))["submission"]
    return lambda kind, assignment="attention": submission(kind, assignment)


@pytest.fixture(scope="session")
def solutions():
    return {path.stem: path.read_text("utf-8") for path in HOMEWORK.glob("*.py")}


@pytest.fixture(scope="session")
def assigned(tmp_path_factory):
    """The folder that `assign` makes from one of the solutions in homework/."""

    @cache
    def assigned(name):
        folder = tmp_path_factory.mktemp(name)
        for file, content in assigning.draft(HOMEWORK / f"{name}.py", None, name).files.items():
            (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder

    return assigned


@pytest.fixture
def rubric(assigned, tmp_path):
    """A copy of that folder, with other text below the keys that name its files."""

    def rubric(name, text):
        folder = shutil.copytree(assigned(name), tmp_path / "hw", dirs_exist_ok=True)
        head = f'format = 2\nsolution = "{name}.py"\nstarter = "starter.py"\n'
        (folder / "assignment.toml").write_text(head + textwrap.dedent(text), "utf-8")
        return folder

    return rubric


@pytest.fixture(scope="session")
def edited(solutions):
    def edited(name, *edits):
        text = solutions[name]
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        return text

    return edited


@pytest.fixture(scope="session")
def marked(tmp_path_factory):
    """The marked report of some code, in this process. `only` names the questions to mark."""

    def marked(folder, text, only=(), name="answer.py"):
        homework, path = load_assignment(folder), tmp_path_factory.mktemp("answer") / name
        homework = replace(homework, questions=tuple(q for q in homework.questions if not only or q.name in only))
        path.write_text(text, "utf-8")
        torch.set_num_threads(1)
        with diverted():
            return homework.settle(Paper(homework, path).finish())

    return marked
