import io
import runpy
import zipfile
from dataclasses import replace

import pytest

from headcheck import folders
from headcheck.grading import load_assignment
from headcheck.grading.suite_file import SuiteFile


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
