from pathlib import Path

import pytest

from headcheck.loop.request import Request
from headcheck.loop.supervising import supervise

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Work in an empty folder, and write one of the scripts there, edited."""
    import torch._dynamo  # noqa: F401  (every optimiser imports it, and a forked child then has it already)

    monkeypatch.chdir(tmp_path)

    def script(*swaps, source="chars", name="train.py"):
        text = (SCRIPTS / f"{source}.py").read_text(encoding="utf-8")
        for old, new in swaps:
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        Path(name).write_text(text, encoding="utf-8")
        return name

    return script


@pytest.fixture
def watch():
    """The report on a script's loop alone."""
    return lambda path, *arguments, **asked: supervise(Request(path, arguments, **{"checks_model": False, **asked}))
