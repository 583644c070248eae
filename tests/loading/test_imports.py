"""Other people's packages, and the learner's own files."""

import sys

import pytest

from headcheck.loading import MissingImport, load

PART = "from torch import nn\n{}\nclass Part(nn.Module):\n    def forward(self): return {}\n"


@pytest.fixture
def installed(write, tmp_path, monkeypatch):
    write({"site/heavy/__init__.py": "SIX = 6\nclass Base: pass", "site/heavy/sub.py": "def six(): return 6"})
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield
    for name in ("heavy", "heavy.sub"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("statement", "use"),
    [
        ("import heavy", "heavy.SIX"),
        ("import heavy.sub", "heavy.sub.six()"),
        ("import heavy.sub as s\nalias = s.six", "alias()"),
        ("from heavy import SIX", "1 * SIX"),
        ("from heavy.sub import six", "six()"),
        ("def f():\n  from heavy.sub import six\n  return six()", "f()"),
    ],
)
def test_a_package_is_imported_only_when_it_is_used(installed, script, part, get, statement, use):
    module = get(script(statement, "from heavy import Base\nclass Data(Base): pass", part(use)))()
    assert "heavy" not in sys.modules
    assert module() == 6


def test_a_part_may_have_its_base_or_its_names_from_a_package(installed, script, get):
    program = script("from heavy import *\nimport heavy\nclass Part(heavy.Base):\n  def forward(self): return SIX")
    assert get(program)().forward() == 6


@pytest.mark.parametrize(
    ("statement", "use", "words"),
    [
        ("import math, no_such_package", "no_such_package.f()", "pip install no-such-package"),
        ("from skimage.io import imread", "imread()", "pip install scikit-image"),
        ("def f(): import no_such_package", "f()", "pip install no-such-package"),
        ("from no_such_package import *", "helper()", "pip install no-such-package"),
        ("from .gone import WIDTH", "WIDTH // 2", "whole folder"),
        ("from torch.nn import NoSuchLayer", "NoSuchLayer()", "installed torch lacks"),
    ],
)
def test_a_missing_package_is_named_when_it_is_used(script, part, get, monkeypatch, statement, use, words):
    monkeypatch.setitem(sys.modules, "skimage", None)
    module = get(script(statement, part(use)))()
    with pytest.raises(MissingImport, match=words):
        module()


def test_a_missing_base_is_the_problem_of_that_class_alone(script, part, get):
    program = script("import no_such as pl\nclass Task(pl.Module):\n  def forward(self): pass", part("Task()"))
    assert program.problems == []
    assert [d.problem and d.problem.kind for d in program.definitions] == ["missing-import", None]
    with pytest.raises(MissingImport, match="pip install no-such"):
        get(program)()()


def test_annotations_need_no_package(script, get):
    program = script("""
        from no_such_typing import Float
        from jaxtyping import jaxtyped
        @jaxtyped(typechecker=None)
        def attend(x: Float[torch.Tensor, "n d"]) -> Float[torch.Tensor, "n d"] | None:
            return torch.exp(x * torch.zeros(1))
    """)
    assert get(program, "attend")(1) == 1


SIZES = "N = 6\nprint(open('missing.txt').read())\n"
LAYOUTS = {
    "absolute": {"model.py": PART.format("import sizes", "sizes.N"), "sizes.py": SIZES},
    "star": {"model.py": PART.format("from a import *", "N"), "a.py": "from sizes import *", "sizes.py": SIZES},
    "relative": {"p/q/model.py": PART.format("from ..sizes import N as M", "M"), "p/sizes.py": SIZES},
    "from the package": {"p/model.py": PART.format("from . import sizes", "sizes.N"), "p/sizes.py": SIZES},
    "by its own folder's name": {"p/q/model.py": PART.format("import p.r.sizes", "p.r.sizes.N"), "p/r/sizes.py": SIZES},
    "beside the package": {
        "p/model.py": PART.format("from sizes import N", "N"),
        "p/__init__.py": "",
        "sizes.py": SIZES,
    },
    "from the repository's top": {"a/m.py": PART.format("from b.s import N", "N"), "b/s.py": SIZES, "setup.py": ""},
    "re-exported": {
        "model.py": PART.format("from p import N", "N"),
        "p/__init__.py": "from .s import N",
        "p/s.py": SIZES,
    },
    "in a function": {"model.py": PART.format("def f():\n  from sizes import N\n  return N", "f()"), "sizes.py": SIZES},
    "passed whole": {"model.py": PART.format("import sizes", "vars(sizes)['N']"), "sizes.py": SIZES},
    "circular": {
        "model.py": PART.format("from a import f\nN = 6", "f()"),
        "a.py": "from model import N\ndef f(): return N",
    },
    "sys.path": {"n/model.py": PART.format("import sys; sys.path.append('..')\nfrom s import N", "N"), "s.py": SIZES},
    "broken but not needed": {"model.py": PART.format("from a import plot\nN = 6", "N"), "a.py": "def plot(:"},
    "named like a library": {
        "torch.py": PART.format("import types\nN = types.SimpleNamespace(n=6).n", "N"),
        "types.py": "N = 1",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_siblings_are_found_and_sliced(write, get, layout):
    before = set(sys.modules)
    program = load(write(layout))
    assert get(program)()() == 6
    assert get(program, N=3)()() == 3
    assert set(sys.modules) == before


def test_two_learners_never_mix(write, get, tmp_path):
    model = PART.format("from sizes import N", "N + 0")
    write({"a/model.py": model, "a/sizes.py": "N = 1", "b/model.py": model, "b/sizes.py": "N = 2", "c/model.py": model})
    write({"sizes.py": "N = 3"})
    first, second, third = (get(load(tmp_path / name))() for name in "abc")
    assert (first(), second()) == (1, 2)
    with pytest.raises(MissingImport):
        third()


def test_imported_definitions_are_not_primary(write):
    program = load(write({"model.py": PART.format("from p.util import f", "f()"), "p/util.py": "def f(): pass"}))
    assert [(d.name, d.primary, d.place.file) for d in program.definitions] == [
        ("Part", True, "model.py"),
        ("f", False, "p/util.py"),
    ]


def test_a_folder_leaves_out_environments_and_tests(write, tmp_path):
    write({"src/m.py": "def f(): pass", "conftest.py": "def (", "test_m.py": "def g(): pass"})
    write({"env/pyvenv.cfg": "", "env/lib/x.py": "def (", ".ipynb_checkpoints/m.py": "def ("})
    program = load(tmp_path)
    assert ([definition.name for definition in program.definitions], program.problems) == (["f"], [])


@pytest.mark.parametrize(("sibling", "file"), [("def f(:", "util.py"), ("def g(): pass", "model.py")])
def test_a_needed_sibling_that_is_broken_is_reported(write, sibling, file):
    (problem,) = load(write({"model.py": PART.format("from util import f", "f()"), "util.py": sibling})).problems
    assert problem.place.file == file


def test_a_name_that_a_sibling_lacks_matters_only_to_what_uses_it(write):
    program = load(write({"model.py": PART.format("from util import f, gone", "f()"), "util.py": "def f(): pass"}))
    assert program.problems == []
