"""The generated page and the list of survivors are current, and the mutation judge tells mutants apart."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

from headcheck.folders import REFERENCE
from headcheck.suite.strategies import EXAMPLES


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    return lambda name: importlib.import_module(f"tools.{name}")


def test_the_page_of_properties_is_current(tool):
    writer = tool("properties_page")
    assert writer.PAGE.read_text(encoding="utf-8") == writer.page(), "Run: python tools/properties_page.py"


def test_every_listed_survivor_is_still_a_mutant(tool):
    files = [path.relative_to(REFERENCE).as_posix() for path in REFERENCE.rglob("*.py")]
    names = {mutant.name for file in files for mutant in tool("mutation.mutants").mutants_of(REFERENCE, file)}
    listed = tool("mutation.survivors").explained()
    assert listed and listed.keys() <= names


def test_annotations_are_not_mutated(tool, tmp_path):
    (tmp_path / "one.py").write_text("def f(x: int | None) -> int | None:\n    return True\n")
    assert [mutant.name for mutant in tool("mutation.mutants").mutants_of(tmp_path, "one.py")] == ["f: return False"]


@pytest.mark.skipif(sys.platform != "linux", reason="the judge forks, and reads /proc")
def test_the_judge_fails_a_wrong_mutant_and_passes_an_equivalent_one(tool, tmp_path):
    text = Path(shutil.copy(REFERENCE / "numpy_attention.py", tmp_path)).read_text(encoding="utf-8")
    judge = tool("mutation.judge").Judge(tmp_path, list(EXAMPLES))

    def verdict(power):
        return judge.judge(
            tool("mutation.mutants").Mutant("numpy_attention.py", "numpy_attention", "", text.replace("0.5", power))
        )

    assert verdict("1.5") == ("failed", "attention.matches_sdpa")
    assert verdict("+0.5") == ("survived", "")
