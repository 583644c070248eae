from pathlib import Path

import pytest

from headcheck.checking import Examination, Options
from headcheck.harness.case import PROBE

GPT = (Path(__file__).parents[2] / "docs" / "example" / "gpt.py").read_text("utf-8").replace("triu(2)", "triu(1)")


@pytest.fixture
def examined(tmp_path):
    """The example with one edit, up to the class that is named: its examination and its first finding."""

    def examined(old, new, until="class Block"):
        source = GPT.partition(until)[0]
        assert old in source
        (tmp_path / "a.py").write_text(source.replace(old, new), encoding="utf-8")
        examination = Examination(tmp_path / "a.py", Options(cases=(PROBE,)))
        return examination, examination.finish().findings[0]

    return examined
