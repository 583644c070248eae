"""A check loads nothing that serves only grading, pages, plots or benchmarks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOR_CHECKS = {"torch", "numpy", "hypothesis", "pytest", "msgspec", "platformdirs", "psutil"}
MODULES = {"pyyaml": "yaml", "pytest-xdist": "xdist"}  # where a package is not imported by its own name
OURS = {f"headcheck.{name}" for name in ("grading", "bench", "labs", "comparing", "cli.watch")}

# Python runs this file as it starts, so it reaches the child processes too.
SITECUSTOMIZE = """
import os, sys

log = os.open({log!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


class Missing:
    def find_spec(self, name, *_):
        if name in {missing!r}:
            os.write(log, name.encode() + b" ")
            raise ModuleNotFoundError(name, name=name)


sys.meta_path.insert(0, Missing())
"""


def other_dependencies():
    listed = re.search(r"(?ms)^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text("utf-8"))[1]
    return {MODULES.get(name, name.replace("-", "_")) for name in set(re.findall(r'"([\w-]+)>=', listed)) - FOR_CHECKS}


@pytest.fixture
def asked_for(tmp_path, heads):
    """Check a faulty head with those modules missing. Gives the ones that something tried to import."""

    def run(*words, needs=frozenset()):
        log, site = tmp_path / "log", tmp_path / "site"
        site.mkdir()
        missing = (other_dependencies() | OURS) - needs
        (site / "sitecustomize.py").write_text(SITECUSTOMIZE.format(log=str(log), missing=missing), "utf-8")
        (tmp_path / "head.py").write_text(heads["unscaled"], "utf-8")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # pytest itself loads each plugin that is installed
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
        }
        command = [sys.executable, "-m", *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 1 and "error[scale-missing]" in done.stdout, done.stdout + done.stderr
        return set(log.read_text("utf-8").split())

    return run


def test_the_command(asked_for):
    assert asked_for("headcheck", "check", "head.py") == {"tqdm"}  # torch looks for it, and does without


def test_the_pytest_plugin(asked_for):
    words = ["pytest", ROOT / "properties", "--impl=head.py", "-pno:cacheprovider"]
    assert asked_for(*words, needs={"pygments", "tomli"}) == {"tqdm"}  # those two are pytest's own
