"""The commands that the manual shows work, the reports that it shows are real, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from headcheck import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "implementations" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = ROOT / "docs" / "example" / "gpt.py"
BLOCKS = [block for page in PAGES for block in re.findall(r"(?ms)^ *```\w*\n(.*?)^ *```", page.read_text("utf-8"))]
COMMANDS = sorted(
    {line for block in BLOCKS for line in re.findall(r"(?m)^ *((?:headcheck|pytest)(?: .*?)??) *(?:#.*)?$", block)}
)
# These need the network, another machine or minutes, or never end. Other tests run them, so here they are only parsed.
ONLY_PARSED = "gpt2 gpt.py|compare |--tx|--watch|--thorough|bench|lab order|hw3"
ROSTER = 'Student,ID,SIS Login ID,Homework 3 (77)\n    Points Possible,,,10\n"Doe, Jane",123,jdoe,\n'


@pytest.fixture
def folder(tmp_path):
    """A copy of the suite, and the files that the commands name. The example's slip is mended."""
    sound = EXAMPLE.read_text("utf-8").replace("triu(2)", "triu(1)")
    shutil.copytree(ROOT / "properties", tmp_path / "properties")
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "implementations").mkdir()
    (tmp_path / "implementations" / "attention.py").write_text(sound.partition("class Block")[0])
    (tmp_path / "gpt.py").write_text(sound)
    shutil.copy(ROOT / "tests" / "loop" / "scripts" / "chars.py", tmp_path / "train.py")
    (tmp_path / "my_laws.py").write_text(next(block for block in BLOCKS if "@headcheck.law" in block))
    (tmp_path / "gradebook.csv").write_text(ROSTER)
    with zipfile.ZipFile(tmp_path / "submissions.zip", "w") as archive:
        archive.writestr("doejane_123_4567_gpt.py", sound)
    return tmp_path


def run(words, folder):
    outside = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "COLUMNS"))}
    outside["XDG_CACHE_HOME"] = str(folder / "cache")
    return subprocess.run([sys.executable, "-m", *words], cwd=folder, env=outside, capture_output=True, text=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_works(command, folder):
    words = shlex.split(command)
    if not re.search(ONLY_PARSED, command):
        done = run(words, folder)
        assert done.returncode == 0, done.stdout + done.stderr
    elif words[0] == "headcheck":
        assert callable(cli._parser(words[1]).parse_args(words[1:]).run)
    else:
        offered = run(["pytest", str(ROOT / "benchmarks"), "--help"], ROOT).stdout
        assert [word for word in words if word.startswith("--") and word.partition("=")[0] not in offered] == []


def test_the_reports_are_real(tmp_path):
    shutil.copy(EXAMPLE, tmp_path)
    printed = run(["headcheck", "check", "gpt.py"], tmp_path).stdout
    shown = [block for block in BLOCKS if "error[" in block]
    assert len(shown) == 2 and all(block in printed for block in shown), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
