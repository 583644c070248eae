"""Which top-level statements run, and what the definitions then see."""

import copy
import dataclasses
import gc
import socket
import sys

import pytest
import torch

from headcheck.loading import UNKNOWN, setter_place
from headcheck.loading.gate import Gate

HARMLESS = {
    "arithmetic": "import math\na = 3\nvalue = int(math.sqrt(a * 12))",
    "dict": "C = dict(a=1)\nC['a'] = 2\nC.update(b=3)\nvalue = C['a'] * C['b']",
    "dataclass": "from dataclasses import *\n@dataclass\nclass C:\n  a: int = 1\nc = C(a=2)\nc.a *= 3\nvalue = c.a",
    "namedtuple": "from collections import namedtuple\nC = namedtuple('C', 'a')\nvalue = C(6).a",
    "namespace": "import argparse, types\nvalue = argparse.Namespace(a=2).a * types.SimpleNamespace(a=3).a",
    "enum": "import enum\nclass K(enum.Enum):\n  A = enum.auto()\nvalue = K.A.value * 6",
    "own function": "def twice(a): return 2 * a\nvalue = twice(3)",
    "tensor": "mask = torch.tril(torch.ones(3, 3)).view(1, 3, 3)\nvalue = mask.sum().item()",
    "array": "import numpy as np\nvalue = np.tril(np.ones((3, 3))).sum() + np.random.default_rng(0).normal() * 0",
    "weightless module": "act = nn.ReLU()\nvalue = act(torch.tensor(6.0))",
    "table filled by a loop": "t = torch.zeros(4)\nfor i in range(4):\n  t[i] = i\nvalue = t.sum()",
    "lambda": "f = lambda a: a + 1\nvalue = f(5)",
    "device": "d = torch.device('mps' if torch.backends.mps.is_available() else 'cpu')\nvalue = len(d.type) * 2",
    "if": "big = False\nif big:\n  value = 600\nelif torch.cuda.is_available() or True:\n  value = 6",
    "try": "try:\n  import no_such_kernels\n  value = 1\nexcept ImportError:\n  value = 6",
    "try that works": "try:\n  import pytest\nexcept ImportError:\n  value = 1\nelse:\n  value = 6",
    "with": "with torch.no_grad():\n  value = 6",
    "last assignment": "value = 1\nvalue = 5\nvalue += 1",
    "main block": "if __name__ == '__main__':\n  a, value = open('x'), 6",
    "main block does not overrule": "value = 6\nif __name__ == '__main__':\n  value = 1",
    "overruled by argv": "import sys\nvalue = 6\nif len(sys.argv) > 1:\n  value = 1\nvalue = int(sys.argv[1])",
    "config with an unknown entry": "C = {'a': 6, 'b': len(open('x').read())}\nvalue = C['a']",
    "config with an unknown keyword": "t = open('x').read()\nC = dict(b=len(t), a=6)\nvalue = C['a']",
    "class with an unknown field": "class C:\n  t = open('x').read()\n  n = len(t) + 1\n  a = 6\nvalue = C.a",
    "module alias": "import sys\nme = sys.modules[__name__]\nsix = 6\nvalue = me.six",
    "async method": "class C:\n  a = 6\n  async def f(self): yield await self.g()\nvalue = C.a",
    "inline text": "text = 'abcdefabc'\nvalue = len(sorted(set(text)))",
}

WORK = {
    "read": "value = len(open('data.txt').read())",
    "write": "value = open('made.txt', 'w').write('x')",
    "with": "with open('data.txt') as f:\n  value = len(f.read())",
    "pathlib": "from pathlib import Path\nvalue = len(Path('data.txt').read_text())",
    "numpy read": "import numpy as np\nvalue = np.loadtxt('data.txt')",
    "torch write": "value = torch.save(1, 'made.txt')",
    "tensor write": "value = torch.ones(1).numpy().tofile('made.txt')",
    "own function": "def fetch(): return open('made.txt', 'w')\nvalue = fetch()",
    "passed as a callback": "value = list(map(open, ['made.txt'], ['w']))",
    "swallowing function": "def f():\n  try: open('x')\n  except: return open('made.txt', 'w')\nvalue = f()",
    "argparse": "import argparse\np = argparse.ArgumentParser()\nvalue = p.parse_args().n",
    "environment": "import os\nvalue = int(os.environ['NO_SUCH_SETTING'])",
    "keyboard": "value = int(input())",
    "model": "value = nn.Linear(3, 3)",
    "own model": "class M(nn.Module):\n  def __init__(self): open('made.txt', 'w')\nvalue = M()",
    "other package": "import no_such_tokens\nvalue = no_such_tokens.get('a').size",
    "long computation": "def f(): return sum(abs(i) for i in range(10**9))\nvalue = f()",
    "filled from data": "v = {}\nfor c in open('data.txt'):\n  v[c] = 1\nvalue = len(v)",
    "set by a function": "def main():\n  global value\n  value = 3\nmain()",
    "setter": "value = torch.set_default_dtype(torch.float16)",
}


@pytest.mark.parametrize("text", HARMLESS.values(), ids=HARMLESS)
def test_harmless_statements_run(script, part, get, text):
    assert get(script(text, part("value")))()() == 6


@pytest.mark.parametrize("text", WORK.values(), ids=WORK)
def test_work_is_not_done_and_its_result_can_be_chosen(script, part, get, write, tmp_path, monkeypatch, text):
    monkeypatch.chdir(write({"data.txt": "1 2 3"}).parent)
    program = script(text, "double = 2 * value", part("double"))
    offered = {}
    program.instantiate(lambda name, value, derived: offered.update({name: value}) or value)
    assert offered["value"] is offered["double"] is UNKNOWN
    assert get(program, value=4)()() == 8
    assert not (tmp_path / "made.txt").exists()


def test_a_huge_tensor_is_not_made_and_no_size_is_offered_in_its_place(script, part):
    program = script("value = torch.ones(10**6, 10**6).tril()", "double = 2 * value", part("double"))
    assert program.instantiate(lambda name, value, derived: 4).unknown >= {"value", "double"}
    assert program.problems == []


def test_a_download_never_opens_a_socket(script, part, monkeypatch):
    opened = []
    monkeypatch.setattr(socket, "create_connection", lambda *args, **kwargs: opened.append(args))
    program = script("from urllib.request import urlopen\nn = len(urlopen('http://example.invalid').read())", part("n"))
    assert (opened, program.problems) == ([], [])
    assert "urlopen" in program.not_run[0].reason


def test_choose_is_told_what_is_derived_and_only_what_is_needed(script, part):
    program = script(
        "import math\nwidth = 8\nheads = int(math.sqrt(4))\nsize = width // heads\nx = 1\nrate = 3", part("size")
    )
    calls = []
    program.instantiate(lambda *call: calls.append(call) or call[1])
    assert calls == [("width", 8, False), ("heads", 2, False), ("size", 4, True)]


def test_a_local_name_does_not_pull_in_the_global_it_hides(script):
    program = script("x = 1 / 0\nclass Part(nn.Module):\n  def forward(self, x): return [x for i in x]")
    assert program.problems == []


def test_defaults_see_the_value_of_their_time_and_follow_choices(script, get):
    program = script("n = 2\ndef attend(a=n): return torch.exp, a, n\nn = 3")
    assert get(program, "attend")()[1:] == (2, 3)
    assert get(program, "attend", n=7)()[1:] == (7, 7)


def test_a_default_that_needs_data_does_not_stop_the_definition(script, get):
    program = script("n = len(open('x').read())\ndef size(a=n): return a")
    assert get(program, "size")() is UNKNOWN
    assert get(program, "size", n=5)() == 5


def test_each_run_has_its_own_classes_and_globals(script, part, get):
    program = script("n = 1", part("n"))
    small, large = get(program, n=2), get(program, n=9)
    assert (small()(), large()()) == (2, 9)


def test_keys_limit_what_runs(script, part):
    program = script("a = 1\nb = 2", part("a", "A"), part("b", "B"))
    namespace = program.instantiate(lambda name, value, derived: value, keys=[program.definitions[0].key])
    assert namespace.get(program.definitions[0].key)()() == 1
    assert not {"b", "B"} & namespace.globals[0].keys()


def test_the_last_definition_wins(script, part, get):
    program = script(part("1"), part("2"))
    assert [definition.place.line for definition in program.definitions] == [4]
    assert get(program)()() == 2


def test_methods_added_later_are_kept(script, get):
    program = script("""
        def add_to(cls):
            return lambda f: setattr(cls, f.__name__, f)
        class Part(nn.Module):
            pass
        @add_to(Part)
        def two(self): return 2
        def forward(self): return self.two() * self.three
        Part.forward = forward
        setattr(Part, "three", 3)
        def test_part(): assert False
    """)
    assert get(program)()() == 6
    assert [definition.name for definition in program.definitions] == ["add_to", "Part"]


def test_dataclasses_copies_and_old_style_super_work(script, get):
    before = set(sys.modules)
    program = script("""
        from dataclasses import dataclass, field
        from typing import ClassVar
        @dataclass
        class Config:
            kind: ClassVar[str] = "tiny"
            sizes: list[int] = field(default_factory=lambda: [3])
        class Part(nn.Module):
            def __init__(self):
                super(Part, self).__init__()
                self.config = Config()
    """)
    config = copy.deepcopy(get(program)()).config
    assert dataclasses.asdict(config) == {"sizes": [3]}
    assert set(sys.modules) == before


def test_compilers_are_taken_off(script, get):
    program = script("""
        from torch import jit
        @jit.script
        def a(x): return x.exp()
        @torch.compile(mode="max-autotune")
        def b(x): return c(x)
        c = torch.compile(a)
    """)
    assert program.owns(get(program, "a").__code__.co_filename)
    assert get(program, "b").__globals__["c"].__code__.co_name == "a"


def test_left_out_statements_are_listed_with_reasons(script, part):
    program = script("torch.set_default_dtype(torch.half)", part("1"), "print(1)\nimport sys\nsys.exit()")
    assert program.problems == []
    assert [(entry.place.line, entry.reason) for entry in program.not_run] == [
        (2, "it changes a setting of torch for the whole program"),
        (5, "no class or function needs it"),
        (7, "it ends the program"),
    ]
    assert torch.get_default_dtype() == torch.float32


def test_a_setter_is_located_inside_a_definition_first(script, part):
    program = script("torch.set_grad_enabled(False)", part("torch.set_grad_enabled(False)"))
    assert setter_place(program, "set_grad_enabled").line == 4
    assert setter_place(program, "set_default_dtype") is None


def test_no_finaliser_can_run_while_an_expression_is_watched():
    assert Gate((), (), tensors=False).run(gc.isenabled) is False
    assert gc.isenabled()
