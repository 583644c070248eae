"""Set up headcheck in .venv, then run it. Needs only Python.

python run.py [PYTEST ARGS]   check the files in implementations/ (or reference/, while that is empty)
python run.py test            lint, type-check and test headcheck itself
"""

from __future__ import annotations

import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "headcheck-installed.txt"  # written last, so an interrupted install leaves none

TORCH = "torch==2.13.0"
HAS_TORCH = "import torch.nn, importlib.metadata as m; m.version('torch')"  # pip writes the version last
IMPORTS = "import torch.nn, numpy, hypothesis, pytest, headcheck"
LINTERS = {
    "ruff check": ["-m", "ruff", "check"],
    "ruff format": ["-m", "ruff", "format", "--check"],
    "mypy": ["-m", "mypy"],
    "lint-imports": ["-c", "from importlinter.cli import lint_imports_command; lint_imports_command()"],
}


def python(*args: str, quiet: bool = False) -> int:
    """Run the environment's Python in the project folder, and return its exit status."""
    output = subprocess.DEVNULL if quiet else None
    return subprocess.call([str(PYTHON), *args], cwd=ROOT, stdout=output, stderr=output)


def works(*args: str) -> bool:
    try:
        return python(*args, quiet=True) == 0
    except OSError:
        return False


def install(what: str, *args: str) -> None:
    print(f"Installing {what}...", flush=True)
    if python("-m", "pip", "install", "--disable-pip-version-check", *args):
        sys.exit(
            f"Could not install {what}; pip's message above says why. The first run needs the internet and free "
            "disk space. Run this command again to carry on."
        )


def create_environment() -> None:
    print("Creating .venv...", flush=True)
    venv.create(VENV, clear=True, symlinks=os.name != "nt")


def fill_environment(dev: bool) -> None:
    if not works("-m", "pip", "--version") and python("-m", "ensurepip"):
        sys.exit("This Python came without pip. On Debian or Ubuntu, install python3-venv, then run this again.")
    if not works("-c", HAS_TORCH):
        # First and by itself, or the project's open range would fetch whichever PyTorch is newest.
        install("PyTorch (a large download, needed only once)", TORCH)
    install("headcheck", "--quiet", "--editable", ".[dev]" if dev else ".")


def set_up(dev: bool) -> None:
    """Install what is missing. An environment is thrown away only if it does not work."""
    # An editable install points at this folder, so moving the folder counts as a change.
    state = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    wanted = f"{state} dev" if dev else state
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text().startswith(wanted):
        return
    STAMP.unlink(missing_ok=True)
    if not works("-m", "pip", "--version") and not works("-c", IMPORTS):
        create_environment()
    fill_environment(dev)
    if not works("-c", IMPORTS):  # pip believes that a half-written package is installed
        print("The packages in .venv are damaged. Starting afresh.", flush=True)
        create_environment()
        fill_environment(dev)
        if python("-c", IMPORTS):
            sys.exit("Everything was installed, but it does not start on this computer. The error above says why.")
    STAMP.write_text(wanted)


def test(args: list[str]) -> int:
    """Run every step, so that one run shows all that is wrong."""
    failed = []
    for name, command in {**LINTERS, "pytest": ["-m", "pytest", "tests", "-n", "2", *args]}.items():
        print(f"\n== {name}", flush=True)
        if python(*command):
            failed.append(name)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll steps passed.")
    return 1 if failed else 0


def check(args: list[str]) -> int:
    # pytest runs in the project folder, but a path means what it meant where it was typed.
    args = [f"--impl={os.path.abspath(arg.partition('=')[2])}" if arg.startswith("--impl=") else arg for arg in args]
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches pytest too: let it finish its summary
    return python("-m", "pytest", *args)


def main(args: list[str]) -> int:
    if sys.version_info < (3, 10):  # noqa: UP036 (this file is run by whichever Python the user has)
        sys.exit(f"headcheck needs Python 3.10 or newer, and this is {sys.version.split()[0]}. See python.org.")
    dev = args[:1] == ["test"]
    try:
        set_up(dev)
        return test(args[1:]) if dev else check(args)
    except KeyboardInterrupt:
        print("\nStopped. Run the same command again to carry on.", file=sys.stderr)
        return 130
    except OSError as error:
        sys.exit(f"Could not use the folder .venv: {error}\nClose any program that uses it, delete it, and try again.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
