"""Which files belong to an implementation, and which file an import means."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from .lazy import is_installed
from .problems import Refused

MAX_FILES = 500  # source files in one implementation
MAX_ENTRIES = 200_000  # files of any kind that are listed in search of them
MAX_BYTES = {".py": 2_000_000, ".ipynb": 100_000_000}  # one file; most of a notebook is pictures
MAX_CODE = 5_000_000  # characters of code in one implementation

NEVER_LOCAL = frozenset({*sys.stdlib_module_names, "torch", "numpy", "headcheck"})
_NOT_SOURCE = (".*", "__pycache__", "__MACOSX", "site-packages", "node_modules", "*.egg-info", "wandb")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_PROJECT_MARKS = (".git", "pyproject.toml", "requirements.txt", "setup.py")
_SCAFFOLDING = ("conftest.py", "setup.py", "test_*.py", "*_test.py", "tests")


def implementations_in(folder: Path) -> list[Path]:
    """The files, notebooks and folders directly inside `folder` that hold code."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [entry for entry in entries if entry.name not in ("__init__.py", "conftest.py") and _holds_code(entry)]


def _holds_code(entry: Path) -> bool:
    if not entry.is_dir():
        return _is_source(entry.name)
    try:
        return _is_searched(entry) and any(_walk(entry))
    except Refused:
        return True  # loading it will say why it is refused


def entry_files(path: Path) -> list[Path]:
    """The files that the learner handed in by naming `path`."""
    if not path.exists():
        raise Refused(f"There is no file or folder called {path}. Check the spelling and the folder you are in.")
    if not path.is_dir():
        if path.suffix.lower() not in MAX_BYTES:
            raise Refused(f"{path.name} is not a .py file or an .ipynb notebook. Name one of those, or a folder.")
        return [path]
    found = list(_walk(path))
    if not found:
        raise Refused(f"The folder {path} holds no .py file or .ipynb notebook. Put your code in it.")
    return [
        file for file in found if not any(_matches(part, _SCAFFOLDING) for part in file.relative_to(path).parts)
    ] or found


def _walk(folder: Path) -> Iterator[Path]:
    entries = sources = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _is_searched(Path(parent, name)))
        code = sorted(filter(_is_source, names))
        entries, sources = entries + len(folders) + len(names), sources + len(code)
        if sources > MAX_FILES or entries > MAX_ENTRIES:
            limit = f"{MAX_FILES} source files" if sources > MAX_FILES else f"{MAX_ENTRIES:,} files"
            raise Refused(f"{folder} holds more than {limit}, which is the limit. Name the model's own file instead.")
        yield from (Path(parent, name) for name in code)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def _is_source(name: str) -> bool:
    return name.lower().endswith(tuple(MAX_BYTES)) and not name.startswith(".")


def _is_searched(folder: Path) -> bool:
    return not _matches(folder.name, _NOT_SOURCE) and not any(os.path.exists(folder / m) for m in _ENVIRONMENT_MARKS)


def read_bytes(file: Path) -> bytes:
    limit = MAX_BYTES[file.suffix.lower()]
    try:
        if file.stat().st_size > limit:
            advice = "Clear its outputs" if file.suffix.lower() == ".ipynb" else "Move the data into another file"
            raise Refused(f"{file.name} is larger than the limit of {limit // 10**6} MB. {advice} and try again.")
        return file.read_bytes()
    except OSError as error:
        raise Refused(f"{file.name} could not be read ({error.strerror}). Check that you can open it.") from None


def module_at(stem: Path) -> Path | None:
    """The file of the module or package called `stem`, or its folder if it is a package with no __init__.py."""
    for file in (stem / "__init__.py", stem.parent / f"{stem.name}.py"):
        if os.path.isfile(file):
            return file
    return stem if os.path.isdir(stem) else None


def find_module(importer: Path, name: str, level: int, roots: list[Path]) -> Path | None:
    """The learner's own module that `importer` means by `name`, after `level` leading dots, if there is one."""
    parts = name.split(".") if name else []
    if level:
        return module_at(importer.parents[min(level, len(importer.parents)) - 1].joinpath(*parts))
    if parts[0] in NEVER_LOCAL:
        return None
    enclosing = [folder.parent for folder in importer.parents if folder.name == parts[0]]
    for root in (importer.parent, *roots, *enclosing):
        found = module_at(root.joinpath(*parts))
        if found is None or found == importer:
            continue
        top = module_at(root / parts[0])
        if (top and top.is_file()) or not is_installed(parts[0]):  # as in Python, a bare folder loses to a package
            return found
    return None


def import_roots(file: Path, handed_in: Path, text: str) -> list[Path]:
    """The folders, beside its own, from which `file` may import. None leads into another learner's folder."""
    if handed_in.is_dir():
        return [*(folder for folder in file.parents if folder.is_relative_to(handed_in)), handed_in / "src"]
    roots = [handed_in.parent]
    while (roots[-1] / "__init__.py").is_file() and roots[-1] != roots[-1].parent:
        roots.append(roots[-1].parent)
    roots += _project_of(handed_in)
    return [*roots, file.parent.parent] if "sys.path." in text else roots


def _project_of(file: Path) -> list[Path]:
    """The top of the learner's repository, from which they run their code, if it is near."""
    for folder in file.parents[:3]:
        if folder.name == "implementations":
            break
        if any(os.path.exists(folder / mark) for mark in _PROJECT_MARKS):
            return [folder, folder / "src"]
    return []
