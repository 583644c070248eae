import shutil
import subprocess
import sys

import pytest

from headcheck import folders


@pytest.fixture
def project(tmp_path):
    """A learner's copy of the project, as far as pytest cares."""
    (tmp_path / "implementations").mkdir()
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(folders.PROPERTIES.parent / name, tmp_path)
    shutil.copytree(folders.PROPERTIES, tmp_path / "properties", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.fixture
def drop_in(project, heads):
    def drop_in(*sources):
        for source in sources:
            (project / "implementations" / f"{source}.py").write_text(heads[source], encoding="utf-8")

    return drop_in


@pytest.fixture
def run_pytest(project):
    """Run pytest there. Gives its exit status and all that it printed."""

    def run(*words, typed=""):
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *words],
            input=typed,
            cwd=project,
            capture_output=True,
            text=True,
            timeout=600,
        )
        return done.returncode, done.stdout + done.stderr

    return run
