import ast
from pathlib import Path

import pytest

from headcheck.checking import Options, examine
from headcheck.suite.strategies import EXAMPLES

SOURCES = Path(__file__).with_name("sources")


def rewritten(source="gpt.py", edits=(), keep=None, more=""):
    lines = (SOURCES / source).read_text(encoding="utf-8").splitlines(keepends=True)
    for node in reversed(ast.parse("".join(lines)).body):
        if keep is not None and isinstance(node, ast.ClassDef) and node.name not in keep:
            del lines[node.lineno - 1 : node.end_lineno]
    text = f"{''.join(lines)}\n\n{more}"
    for old, new in edits:
        assert text.count(old) == 1, f"{old!r} occurs {text.count(old)} times"
        text = text.replace(old, new)
    return text


@pytest.fixture
def check(tmp_path):
    """The report on a source from sources/, after `rewritten`. With `beside`, on a folder that also holds those."""

    def check(beside=None, seconds=300, cases=EXAMPLES, **changes):
        for name, text in {"model.py": rewritten(**changes), **(beside or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8")
        return examine(tmp_path if beside else tmp_path / "model.py", Options(cases=cases, seconds=seconds))

    return check
