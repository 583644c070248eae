from pathlib import Path

import pytest

from headcheck.checking import Examination, Options
from headcheck.folders import REFERENCE
from headcheck.suite.strategies import EXAMPLES


@pytest.fixture
def source():
    """The text of a file of sources/, or with `reference/` before its name, of reference/training/."""

    def source(name):
        folder = REFERENCE / "training" if name.startswith("reference/") else Path(__file__).parent / "sources"
        return (folder / Path(name).name).read_text(encoding="utf-8")

    return source


@pytest.fixture
def examined(tmp_path):
    """The report on a text, from the explicit cases unless `options` say otherwise."""

    def examined(text, only=(), **options):
        (tmp_path / "work.py").write_text(text, encoding="utf-8")
        examination = Examination(tmp_path / "work.py", Options(**{"cases": EXAMPLES, "seconds": 300} | options), only)
        for check in examination.checks:
            examination.run(check)
        return examination.report()

    return examined
