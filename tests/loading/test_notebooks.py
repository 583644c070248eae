import json

import pytest

from headcheck.loading import load, load_cells
from headcheck.results import Place


@pytest.mark.parametrize(
    "cell",
    [
        "!touch made.txt\n%matplotlib inline\nn = 6",
        "!pip install a \\\n   b\nn = 6",
        "pip install torch\nn = 6",
        "if True:\n    !echo it's (\nn = 6",
        "files = !ls\nnn.Linear?\nn = 6",
        "%%time\nn = 6",
        "%%capture\n!ls\nn = (13\n% 7)",
        "n = 6 * (1\n!= 2)\n%time f()",
        "import asyncio\nawait asyncio.sleep(99)\nn = 6",
    ],
)
def test_magics_are_passed_over_and_python_is_kept(notebook, part, get, cell):
    program = notebook(cell, "%%bash\nn=1", part("n"))
    assert get(program)()() == 6
    assert not any("is not Python" in entry.reason for entry in program.not_run)


def test_places_give_the_cell_and_its_line(notebook, get):
    program = notebook("", "%%time\n\ndef attend():\n    return torch.exp")
    code = get(program, "attend").__code__
    place = program.place(code.co_filename, code.co_firstlineno + 1)
    assert (place, program.line(place)) == (Place("nb.ipynb", 4, 4), "return torch.exp")
    assert program.sources["nb.ipynb#4"].startswith("%%time")


def test_a_scratch_cell_is_passed_over(notebook, part, get):
    program = notebook("n = 6", "(B, T) -> what??\nn = 1\nx.view(2,", part("n"))
    assert get(program)()() == 6
    assert program.not_run[0].name == "cell 4"


@pytest.mark.parametrize(
    "older", ["class Part(nn.Module:", "class Part(nn.Modul):\n  def forward(self): pass", "n = 1 / 0"]
)
def test_a_mistake_that_a_later_cell_mends_is_forgotten(notebook, part, get, older):
    assert get(notebook(older, "n = 6", part("n")))()() == 6


def test_a_broken_newer_definition_fails_the_notebook(notebook, part):
    program = notebook(part("1"), part("1 +"))
    assert [problem.place for problem in program.problems] == [Place("nb.ipynb", 2, 4)]
    assert program.definitions[0].problem == program.problems[0]


def test_a_cell_that_defines_something_must_parse(notebook, part):
    program = notebook(part("1") + "what was this")
    assert [problem.place for problem in program.problems] == [Place("nb.ipynb", 3, 3)]
    assert program.definitions[0].problem is None


def test_a_cell_that_raises_does_not_stop_later_cells(notebook, part, get):
    assert get(notebook("raise SystemExit", part("6")))()() == 6


def test_a_file_that_the_notebook_writes_is_read_from_its_cell(notebook, part, get):
    assert get(notebook("%%writefile written.py\n" + part("6"), "from written import Part"))()() == 6


def test_cells_find_modules_in_the_current_folder(write, get, monkeypatch):
    monkeypatch.chdir(write({"sizes.py": "N = 6"}).parent)
    assert get(load_cells(["from sizes import N", "  def f():\r\n    return N"], "live"), "f")() == 6


@pytest.mark.parametrize(
    ("version", "code"),
    [
        (4, {"source": "def f():\n    return 'é'"}),
        (4, {"source": ["def f():\n", "    return 'é'"]}),
        (3, {"input": "def f():\n    return 'é'"}),
        (3, {"input": ["def f():\n", "    return 'é'"]}),
        (2, {"input": ["def f():", "    return 'é'"]}),
    ],
)
def test_each_version_of_the_format_is_read(tmp_path, version, code):
    sheet = {"cells": [{"cell_type": "markdown", "source": "f = 1"}, {"cell_type": "code", **code}]}
    notebook = {"nbformat": version} | (sheet if version == 4 else {"worksheets": [sheet]})
    (tmp_path / "nb.ipynb").write_text(json.dumps(notebook, ensure_ascii=False), encoding="utf-8-sig")
    assert load(tmp_path / "nb.ipynb").sources == {"nb.ipynb#2": "def f():\n    return 'é'"}
