"""Set up headcheck in .venv, then run it. Needs only Python.

python run.py [PYTEST ARGS]   check the files in implementations/ (or reference/, while that is empty)
python run.py test            lint, type-check and test headcheck itself
python run.py lowest          test headcheck on the oldest packages that it claims to support, in .venv-lowest
"""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PINNED_TORCH = "2.13.0"  # the one that the tests run on
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
LONGEST_HOME = 259 - 195  # Windows' limit on a path, less the longest inside the environment (186) and a margin

HAS_TORCH = "import torch.nn, importlib.metadata as m; m.version('torch')"  # pip writes the version last
FINDS_TORCH = "import importlib.util as u; assert u.find_spec('torch')"
IMPORTS = "import torch.nn, numpy, hypothesis, pytest, headcheck"
HOLDS_PACKAGES = "import importlib.metadata as m; assert {d.name for d in m.distributions()} - {'pip', 'setuptools'}"
LINTERS = {
    "ruff check": ["-m", "ruff", "check"],
    "ruff format": ["-m", "ruff", "format", "--check"],
    "mypy": ["-m", "mypy"],
    "lint-imports": ["-c", "from importlinter.cli import lint_imports_command; lint_imports_command()"],
}


class Environment:
    """A virtual environment. Its commands run in the project folder."""

    def __init__(self, name: str = ".venv") -> None:
        self.folder = home_of(name)
        self.python = self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        self.stamp = self.folder / "headcheck-installed.txt"  # written last, so an interrupted install leaves none

    def run(self, *args: str, quiet: bool = False) -> subprocess.CompletedProcess[str]:
        command = [str(self.python), *args]
        return subprocess.run(command, cwd=ROOT, capture_output=quiet, text=True, errors="replace")

    def works(self, *args: str) -> bool:
        try:
            return self.run(*args, quiet=True).returncode == 0
        except OSError:
            return False

    def is_expendable(self) -> bool:
        """Empty, and not the one that runs this file. It may be left from another Python, which had no PyTorch."""
        return Path(sys.prefix).resolve() != self.folder and not self.works("-c", HOLDS_PACKAGES)

    def create(self) -> None:
        print(f"Creating {self.folder}...", flush=True)
        venv.create(self.folder, clear=True, symlinks=os.name != "nt")

    def install(self, what: str, *args: str) -> None:
        print(f"Installing {what}...", flush=True)
        # On an older system the newest release of a package may need a compiler, where an earlier one does not.
        if self.run("-m", "pip", "install", "--disable-pip-version-check", "--prefer-binary", *args).returncode:
            sys.exit(
                f"Could not install {what}; pip's message above says why. The first run needs the internet and free "
                "disk space. Run this command again to carry on."
            )

    def offered(self, package: str, *options: str) -> list[str]:
        """The versions that have a wheel for this Python and this computer, newest first."""
        ask = ("-m", "pip", "index", "versions", package, "--only-binary=:all:", "--retries=1", "--timeout=20")
        listed = re.search(r"^Available versions: (.+)", self.run(*ask, *options, quiet=True).stdout, re.MULTILINE)
        return listed[1].split(", ") if listed else []

    def borrow(self, packages: Path) -> None:
        """Read the packages of another environment, after our own. pip never changes those."""
        line = f"import sys; sys.path.append({str(packages)!a})\n"
        for site in self.folder.glob("Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"):
            (site / "borrowed-pytorch.pth").write_text(line)


def home_of(name: str) -> Path:
    """In the project, unless that would make PyTorch's paths too long for Windows."""
    beside = ROOT / name
    if platform.system() != "Windows" or len(str(beside)) <= LONGEST_HOME or any(beside.glob("headcheck-installed.*")):
        return beside
    return Path.home() / ".headcheck" / hashlib.sha256(os.fsencode(beside)).hexdigest()[:8]


def floors() -> dict[str, str]:
    """The oldest version of each dependency that pyproject.toml allows."""
    return dict(re.findall(r'"([\w-]+)>=([\d.]+)[";]', (ROOT / "pyproject.toml").read_text("utf-8")))


def release(version: str) -> tuple[int, ...]:
    """2.4, 2.4.0 and 2.4.0+cpu are all (2, 4, 0)."""
    return tuple(map(int, [*re.findall(r"\d+", re.split(r"[^\d.]", version)[0]), 0, 0][:3]))


def own_torch(lowest: bool) -> Path | None:
    """Where the Python that runs this file has a PyTorch that will do."""
    try:
        torch = metadata.distribution("torch")
    except metadata.PackageNotFoundError:
        return None
    found, floor = release(torch.version or "0"), release(floors()["torch"])
    return Path(str(torch.locate_file(""))) if found == floor or (found > floor and not lowest) else None


def best_torch(versions: list[str], wanted: str) -> str | None:
    fitting = [version for version in versions if release(version) >= release(floors()["torch"])]
    return next(iter([version for version in fitting if release(version) == release(wanted)] or fitting), None)


def has_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) or os.path.exists("/proc/driver/nvidia")


def cpu_index_helps() -> bool:
    """On Linux the usual PyTorch brings 3 GB of CUDA, and for Windows on ARM there is none."""
    system = sysconfig.get_platform()
    if system != "win-arm64" and (has_gpu() or not system.startswith("linux")):
        return False
    try:
        urllib.request.urlopen(urllib.request.Request(f"{CPU_INDEX}/torch/", method="HEAD"), timeout=5).close()
    except OSError:
        return False
    return True


def install_torch(env: Environment, wanted: str) -> None:
    """First and by itself, or the project's open range would fetch whichever PyTorch is newest."""
    offered = env.offered("torch")
    version, source = best_torch(offered, wanted), []
    if not (version or "").endswith("+cpu") and cpu_index_helps():
        index = f"--index-url={CPU_INDEX}"
        if light := best_torch(env.offered("torch", index), wanted):
            version, source = light, [index, "--no-deps"]  # what it needs comes with headcheck, from the usual index
    if version is None:
        cause = why_no_torch(offered, online=bool(offered or env.offered("pip")))
        if env.is_expendable():
            shutil.rmtree(env.folder, ignore_errors=True)
        sys.exit(cause)
    env.install(f"PyTorch {version} (a large download, needed only once)", *source, f"torch=={version}")


def why_no_torch(offered: list[str], online: bool) -> str:
    if not online:
        return "pip cannot reach its package index. Check your internet connection or proxy, and run this again."
    system, python, floor = sysconfig.get_platform(), platform.python_version(), floors()["torch"]
    conda = "Install Miniforge (conda-forge.org), run `conda install pytorch`, and run this again with its Python."
    if sys.maxsize < 2**32:
        cause = "This Python is 32-bit. Install a 64-bit one from python.org, and run this again with it."
    elif system == "win-arm64":
        cause = "This Python is for ARM. Install the x64 one from python.org, which Windows on ARM also runs."
    elif system.startswith("macosx") and platform.machine() == "x86_64":
        cause = f"PyTorch no longer builds for Intel Macs. {conda} On Apple silicon, use a Python for arm64 instead."
    elif offered:
        cause = f"This system is too old for them: the newest for it is {offered[0]}. {conda}"
    else:
        cause = f"Either this Python is newer than PyTorch, or the system is too old. Try Python 3.12, or else: {conda}"
    return f"No PyTorch {floor} or later is published for Python {python} on {system}. {cause}"


def fill(env: Environment, mode: str, borrowed: Path | None) -> None:
    if not env.works("-m", "pip", "--version") and env.run("-m", "ensurepip").returncode:
        sys.exit("This Python came without pip. On Debian or Ubuntu, install python3-venv, then run this again.")
    if borrowed:
        print(f"Using the PyTorch in {borrowed}.", flush=True)
        env.borrow(borrowed)
    elif not env.works("-c", HAS_TORCH):
        install_torch(env, floors()["torch"] if mode == "lowest" else PINNED_TORCH)
    pins = []
    if mode == "lowest":
        pins_file = env.folder / "floors.txt"
        pins_file.write_text("".join(f"{name}=={version}\n" for name, version in floors().items()))
        pins = ["--constraint", str(pins_file)]
    env.install("headcheck", "--quiet", *pins, "--editable", ".[dev]" if mode else ".")


def set_up(env: Environment, mode: str) -> None:
    """Install what is missing. An environment is thrown away only if it is empty or does not work."""
    # An editable install points at this folder, so moving the folder counts as a change.
    state = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    wanted = f"{state} dev" if mode else state
    # A borrowed PyTorch may have been removed since, so look for it, without the cost of importing it.
    if env.stamp.exists() and env.stamp.read_text().startswith(wanted) and env.works("-c", FINDS_TORCH):
        return
    env.stamp.unlink(missing_ok=True)
    borrowed = None
    if env.is_expendable():
        borrowed = own_torch(mode == "lowest")
        env.create()
    fill(env, mode, borrowed)
    if not env.works("-c", IMPORTS):  # pip believes that a half-written package is installed
        print("Those packages do not work together, or are damaged. Starting afresh.", flush=True)
        env.create()
        fill(env, mode, None)
        if env.run("-c", IMPORTS).returncode:
            sys.exit("Everything was installed, but it does not start on this computer. The error above says why.")
    env.stamp.write_text(wanted)


def test(env: Environment, linters: dict[str, list[str]], args: list[str]) -> int:
    """Run every step, so that one run shows all that is wrong."""
    failed = []
    for name, command in {**linters, "pytest": ["-m", "pytest", "tests", "-n", "2", "--dist=worksteal", *args]}.items():
        print(f"\n== {name}", flush=True)
        if env.run(*command).returncode:
            failed.append(name)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll steps passed.")
    return 1 if failed else 0


def check(env: Environment, args: list[str]) -> int:
    # pytest runs in the project folder, but a path means what it meant where it was typed.
    args = [f"--impl={os.path.abspath(arg.partition('=')[2])}" if arg.startswith("--impl=") else arg for arg in args]
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches pytest too: let it finish its summary
    return env.run("-m", "pytest", *args).returncode


def main(args: list[str]) -> int:
    if sys.version_info < (3, 10):  # noqa: UP036 (this file is run by whichever Python the user has)
        sys.exit(f"headcheck needs Python 3.10 or newer, and this is {sys.version.split()[0]}. See python.org.")
    mode = args[0] if args[:1] in (["test"], ["lowest"]) else ""
    if mode == "lowest" and sys.version_info >= (3, 11):
        sys.exit("The oldest packages have wheels only for the oldest Python. Run this with Python 3.10.")
    env = Environment(".venv-lowest" if mode == "lowest" else ".venv")
    try:
        set_up(env, mode)
        return test(env, LINTERS if mode == "test" else {}, args[1:]) if mode else check(env, args)
    except KeyboardInterrupt:
        print("\nStopped. Run the same command again to carry on.", file=sys.stderr)
        return 130
    except OSError as error:
        sys.exit(f"Could not use {env.folder}: {error}\nClose any program that uses it, delete it, and try again.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
