import shutil
from pathlib import Path

import pytest

from headcheck.cli import main
from headcheck.folders import REFERENCE
from headcheck.labs.workshop import Workshop

SWITCHED = Path(__file__).parent / "sources" / "switched.py"


@pytest.fixture(params=["the reference", "switched"])
def workshop(request):
    """Each figure must come out of the reference, and out of a learner's code with no help from the reference."""
    workshop = Workshop() if request.param == "the reference" else Workshop(SWITCHED)
    yield workshop
    assert workshop.notes == []


@pytest.fixture
def edited(tmp_path):
    """A copy of sources/switched.py, or of a file of the reference, with some text replaced."""

    def edited(edits=(), file="switched.py"):
        shutil.copytree(REFERENCE, tmp_path / "work", dirs_exist_ok=True)
        shutil.copy(SWITCHED, tmp_path / "work")
        path = tmp_path / "work" / file
        text = path.read_text(encoding="utf-8")
        for old, new in dict(edits).items():
            assert old in text, old
            text = text.replace(old, new)
        path.write_text(text, encoding="utf-8")
        return path

    return edited


@pytest.fixture
def command(capsys):
    """The status, and all that was printed as one line."""

    def command(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, " ".join("".join(capsys.readouterr()).split())

    return command
