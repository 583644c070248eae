"""The generated page and the list of survivors are current, and the mutation judge tells mutants apart."""

import importlib
from pathlib import Path

import pytest

from headcheck.folders import REFERENCE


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
    listed = tool("mutation.survivors").listed("valid") | tool("mutation.survivors").listed("missed")
    assert listed and listed.keys() <= names


def test_annotations_are_not_mutated(tool, tmp_path):
    (tmp_path / "one.py").write_text("def f(x: int | None) -> int | None:\n    return True\n")
    assert [mutant.name for mutant in tool("mutation.mutants").mutants_of(tmp_path, "one.py")] == ["f: return False"]


@pytest.fixture
def mutant(tool):
    def mutant(file, definition, old, new):
        text = (REFERENCE / file).read_text(encoding="utf-8")
        assert text.count(old) == 1
        return tool("mutation.mutants").Mutant(file, definition, new, text.replace(old, new))

    return mutant


@pytest.mark.parametrize(
    ("definition", "old", "new", "differs"),
    [
        ("softmax", " - scores.amax(dim=-1, keepdim=True)", " - scores.amax(dim=-1, keepdim=True).detach()", ""),
        ("softmax", " - scores.amax(dim=-1, keepdim=True)", "", "output"),
        ("softmax", "powers / powers", "powers ^ powers", "crash"),
        ("attention", "weights @ v", "weights @ v.detach()", "gradient"),
        ("attention", "transpose(-2, -1)", "transpose(2, 3)", "rank"),
        ("attention", "causal: bool = False", "causal: bool = True", "default"),
        ("Head", "bias=False)\n        self.key", "bias=True)\n        self.key", "shapes"),
        ("Head", "bias=False)\n\n", "bias=False)\n        nn.init.zeros_(self.key.weight)\n\n", "start"),
        ("MultiHeadAttention", "if width % heads:", "if False:", "sizes"),
    ],
)
def test_a_mutant_is_compared_with_the_original(definition, old, new, differs, tool, mutant):
    assert tool("mutation.behaviour").difference(mutant("attention.py", definition, old, new)) == differs


def test_the_judge_fails_a_wrong_mutant_and_passes_an_equivalent_one(tool, mutant):
    def verdict(power):
        return tool("mutation.judge").judge(mutant("numpy_attention.py", "numpy_attention", "0.5", power))

    assert verdict("1.5") == ("failed", "attention.matches_sdpa")
    assert verdict("+0.5") == ("passed", "")


@pytest.mark.parametrize(
    ("differs", "outcome", "fate"),
    [
        ("", "passed", "equivalent"),
        ("", "failed", "false alarm"),
        ("rank", "passed", "valid"),
        ("rank", "raised", "false alarm"),
        ("output", "passed", "missed"),
        ("output", "failed", "failed"),
    ],
)
def test_a_reason_covers_only_the_difference_that_it_names(differs, outcome, fate, tool):
    one = tool("mutation.mutants").Mutant("file.py", "f", "line", "")
    result = tool("mutation.record").Result(differs, outcome, "")
    assert tool("mutation.__main__").fate(one, result, {one.name: "rank"}) == fate
