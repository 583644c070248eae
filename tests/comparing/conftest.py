import json
import sys
from pathlib import Path

import pytest

from headcheck.cli import main

HERE = Path(__file__).parent


@pytest.fixture
def port(tmp_path):
    """One of ports/ as a file, with some text replaced."""

    def port(name, old="", new="", file="mine.py"):
        text = (HERE / "ports" / f"{name}.txt").read_text(encoding="utf-8")
        assert old in text
        (tmp_path / file).write_text(text.replace(old, new) if old else text, encoding="utf-8")
        return str(tmp_path / file)

    return port


@pytest.fixture
def imported(port, monkeypatch):
    """The same as a module."""

    def imported(name, old="", new="", file="mine.py"):
        path = port(name, old, new, file)
        module = type(sys)(f"port_{Path(file).stem}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(compile(Path(path).read_text(encoding="utf-8"), path, "exec"), vars(module))
        return module

    return imported


@pytest.fixture
def configured(tmp_path):
    """A folder that holds a config.json alone."""

    def configured(**fields):
        (tmp_path / "theirs").mkdir(exist_ok=True)
        (tmp_path / "theirs" / "config.json").write_text(json.dumps(fields, indent=1))
        return tmp_path / "theirs"

    return configured


@pytest.fixture
def command(capsys):
    """The status, and all that was printed as one line."""

    def command(*words):
        status = main([str(word) for word in words])
        return status, " ".join("".join(capsys.readouterr()).split())

    return command
