"""Files that are broken, and files that only look it."""

import pytest

from headcheck.loading import files, implementations_in, load
from headcheck.results import Place

RAISED = {
    "raise": ("raise RuntimeError('no')", 2, "never gets to Part"),
    "exit": ("import sys\nsys.exit(1)", 3, "ends the program"),
    "loop": ("while True:\n  pass", 2, "loops for ever"),
    "needed statement": ("a = 1\nn = a // 0", 3, "ZeroDivisionError"),
    "misspelt name": ("width = 8\nn = widht", 3, "widht"),
    "inside a helper": ("def f():\n  return [1][2]\nn = f()", 3, "IndexError"),
    "helper exits": ("import sys\ndef f():\n  sys.exit()\nn = f()", 4, "ends the program"),
    "helper loops": ("def f():\n  while True: pass\nn = f()", 3, "endless loop"),
    "class body": ("class A(nn.Module):\n  raise ValueError('no')", 3, "ValueError: no"),
    "class body exits": ("class A(nn.Module):\n  exit()", 3, "ends the program"),
    "class body loops": ("class A(nn.Module):\n  while True: pass", 3, "endless loop"),
    "forgotten import": ("class A(tnn.Module): pass\nclass B(tnn.Module): pass", 2, "tnn"),
    "misspelt base": ("class A(nn.module):\n  def forward(self): pass", 2, "module"),
}


@pytest.mark.parametrize(("text", "line", "words"), RAISED.values(), ids=RAISED)
def test_what_stops_a_part_from_loading_is_reported_once_with_its_line(script, part, text, line, words):
    (problem,) = script(text, part("n"), seconds=0.5).problems
    assert (problem.kind, problem.place) == ("raised", Place("model.py", line))
    assert words in problem.message


@pytest.mark.parametrize(
    "text",
    [
        "x = 1 / 0",
        "class Data(no_such_base): pass",
        "rate = 1 / 0\ndef train(): print(rate)",
        "import os\nif not os.path.exists('x'):\n  raise SystemExit",
        "import no_such_arrays as a\nn = a.Array | a.Scalar",
        "assert torch.cuda.device_count() > 99",
        "n = torch.ones(1).to('cuda:99')",
        "words = []\nprint(words.append('a'))\nn = words[0]",
        "from no_such_helpers import *\nn = WIDTH",
    ],
)
def test_what_no_part_needs_or_loading_left_out_is_no_problem(script, part, text):
    assert script(text, part("n")).problems == []


def test_a_syntax_error_spares_the_other_definitions(script, part):
    text = 'def fine():\n  """\nclass Prose is unindented\n"""'
    program = script(part("1", "A"), part("(1", "B"), part("B()", "C"), text, part("2", "D"))
    (problem,) = program.problems
    assert (problem.kind, problem.place.line, program.line(problem.place)) == (
        "syntax",
        5,
        "def forward(self): return (1",
    )
    assert {d.name: d.problem for d in program.definitions} == {
        "A": None,
        "B": problem,
        "C": problem,
        "fine": None,
        "D": None,
    }


def test_an_older_definition_never_stands_in_for_a_broken_one(script, part):
    program = script(part("1"), "class Part(nn.Module)\n  pass")
    (definition,) = program.definitions
    assert definition.problem.place.line == 4
    assert program.instantiate(lambda name, value, derived: value).get(definition.key) is None


@pytest.mark.parametrize(("text", "line"), [("return 1", 2), ("x = 1\n  y = 2", 3), ("!pip install torch", 2)])
def test_other_syntax_errors_have_their_line(script, part, text, line):
    program = script(text, part("1"))
    assert [(problem.kind, problem.place.line) for problem in program.problems] == [("syntax", line)]
    assert [definition.problem for definition in program.definitions] == [None]


@pytest.mark.parametrize(
    "data",
    [
        "def f():\r\n    return 'é'\r\n".encode("utf-8-sig"),
        "def f():\r    return 'é'\r".encode(),
        "# coding: cp1252\ndef f(): return 'é'".encode("cp1252"),
        "# \x0c \u2028\ndef f():\n\treturn 'é'".encode(),
    ],
)
def test_files_are_read_as_python_reads_them(write, get, data):
    assert get(load(write({"my modèle (1).PY": data})), "f")() == "é"


@pytest.mark.parametrize(
    ("name", "data", "kind", "words"),
    [
        ("a.py", "x = 1\n\n\ny = 'é'".encode("cp1252"), "syntax", "UTF-8"),
        ("a.py", "x = 1".encode("utf-16"), "syntax", "UTF-8"),
        ("a.py", b"x = 1\0", "syntax", "null bytes"),
        ("a.py", b"x = " + b"(" * 900, "syntax", "too many nested"),
        ("a.py", b"#" * 2_000_001, "refused", "2 MB"),
        ("a.ipynb", b'{"cells": [', "refused", "not a notebook"),
        ("a.ipynb", b"[]", "refused", "not a notebook"),
        ("a.ipynb", b'{"cells": [{"cell_type": "code", "source": [1]}]}', "refused", "not a notebook"),
        ("a.pdf", b"%PDF", "refused", "not a .py file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_named(write, name, data, kind, words):
    (problem,) = load(write({name: data})).problems
    assert problem.kind == kind
    assert words in problem.message


def test_a_missing_path_and_an_empty_folder_are_refused(tmp_path):
    assert "no file or folder" in load(tmp_path / "gone.py").problems[0].message
    assert "holds no .py" in load(tmp_path).problems[0].message


def test_too_many_files_are_refused(write, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 2)
    first = write({"a.py": "import b", "b.py": "import c", "c.py": ""})
    assert "more than 2 source files" in load(first.parent).problems[0].message
    assert "limit of 2 files" in load(first).problems[0].message


def test_only_entries_with_code_are_implementations(write, tmp_path):
    clutter = [
        "README.md",
        "._a.py",
        "__init__.py",
        "data/x.txt",
        ".ipynb_checkpoints/b.ipynb",
        "env/pyvenv.cfg",
        "env/x.py",
    ]
    write(dict.fromkeys(["a.py", "b.ipynb", "c/deep/d.py", *clutter], ""))
    assert [path.name for path in implementations_in(tmp_path)] == ["a.py", "b.ipynb", "c"]
