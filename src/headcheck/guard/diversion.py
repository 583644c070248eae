"""Sends what code writes, renames or deletes to a scratch folder, where the code can read it back.

    with diverted() as diversion:
        runpy.run_path("train.py")
    print(diversion.summary())

The functions in `detours.py` are swapped while it lasts. Python's audit hook refuses a change that comes another way.
"""

from __future__ import annotations

import atexit
import errno
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .detours import DETOURS, SWITCHES, WRITING, Real
from .frames import is_housekeeping, is_installed, is_library, stack
from .libraries import LIBRARIES
from .overlay import Overlay
from .swapping import swapped

MOST_NAMED = 6
_CHANGES = ("mkdir", "rmdir", "remove", "rename", "link", "symlink", "truncate", "chmod", "chown", "utime", "setxattr")
_PROGRAMS = ("os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.startfile")
_AUDITED = frozenset({"open", "sqlite3.connect", *(f"os.{name}" for name in _CHANGES), *_PROGRAMS})


@dataclass(frozen=True)
class Change:
    verb: str  # write, make, rename, delete, run, or change where it was refused
    name: str  # the path or the command
    spots: tuple[tuple[str, int], ...]  # the files and lines that led to it, innermost first, without libraries'


class Diversion:
    def __init__(self) -> None:
        self.overlay = Overlay()
        self.refusals = 0  # how often the code did not get what it asked for, and so may have crashed through no fault
        self._changes: dict[Change, None] = {}
        self._home = Path()  # paths are told from here
        self._bystanders: set[threading.Thread] = set()

    def changes(self, owns: Callable[[str], bool] = bool) -> list[Change]:
        """Those made by the code in these files."""
        return [change for change in self._changes if any(owns(file) for file, _ in change.spots)]

    def summary(self, owns: Callable[[str], bool] = bool) -> str:
        """For the learner to read. It is empty if nothing was diverted."""
        done = list(dict.fromkeys((change.verb, change.name) for change in self.changes(owns)))
        named = [f"{verb} {name}" for verb, name in done if (verb, os.path.dirname(name)) not in done]
        more = [f"and {len(named) - MOST_NAMED} more"] * (len(named) > MOST_NAMED)
        listed = ", ".join(named[:MOST_NAMED] + more)
        return listed and f"Your files are as they were: headcheck did not let this code really {listed}."

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """It holds for this thread and those started later. It may be entered again, inside itself or afterwards."""
        if _active:
            yield
            return
        _install_audit_hook()
        self._home = Path.cwd().resolve()
        self._bystanders = set(threading.enumerate()) - {threading.current_thread()}
        with swapped(DETOURS | LIBRARIES, _stand_in), swapped({"shutil": SWITCHES}, lambda real, value: value):
            try:
                _active.append(self)
                yield
            finally:
                _active.clear()

    @contextmanager
    def afresh(self) -> Iterator[None]:
        """For code that is written to run once, and that we run many times. It does not see its earlier changes."""
        lifted = self.overlay.lift()
        try:
            yield
        finally:
            with self.stepping(aside=True):
                self.overlay.lower(lifted)

    @contextmanager
    def stepping(self, aside: bool) -> Iterator[None]:
        """While it stands aside, this thread works on the real files."""
        before, _thread.aside = _thread.aside, aside
        try:
            yield
        finally:
            _thread.aside = before

    # For the detours

    def place(self, name: Any, flags: int = 0, follow: bool = True) -> Any:
        """What to open in place of `name`, for these flags of `os.open`."""
        if not isinstance(name, str | bytes | os.PathLike) or not (flags & WRITING or self.overlay.entries):
            return name
        if not os.fspath(name) or _is_device(os.fsdecode(name)):
            return name
        path = self.overlay.named(os.fsdecode(name), follow)
        place = self.overlay.find(path)
        if flags & WRITING and not self.overlay.is_temporary(path):
            place = self.overlay.writable(path, flags)
            self.record("write", path)
        return name if place == path and self.overlay.folder() == os.getcwd() else str(place)

    def record(self, verb: str, name: Any) -> None:
        if isinstance(name, Path) and verb != "run":
            if self.overlay.is_scratch(name):
                return
            name = name.relative_to(self._home) if name.is_relative_to(self._home) else name
        self.refusals += verb in ("run", "change")
        frames = (frame for frame in stack(sys._getframe()) if not is_library(frame))
        spots = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames if not _is_ours(frame.f_globals))
        self._changes[Change(verb, os.fsdecode(name), spots)] = None

    def applies(self) -> bool:
        return not (_thread.aside or threading.current_thread() in self._bystanders or is_housekeeping(sys._getframe()))


class _Thread(threading.local):
    aside = False


_thread = _Thread()
_active: list[Diversion] = []  # one at most
_stand_ins: dict[tuple[int, Real], Real] = {}
_standing = Diversion()  # for guarded code outside any `diverted`
atexit.register(_standing.overlay.discard)


def current_diversion() -> Diversion:
    return _active[0] if _active else _standing


@contextmanager
def diverted() -> Iterator[Diversion]:
    """A diversion that starts from the real files, and whose scratch folder goes at the end. Inside one, it is that."""
    if _active:
        yield _active[0]
        return
    diversion = Diversion()
    try:
        with diversion.in_force():
            yield diversion
    finally:
        diversion.overlay.discard()


def _stand_in(real: Real, detour: Real) -> Real:
    """Code may keep it, so outside a diversion it is the real function."""
    if known := _stand_ins.get((id(real), detour)):
        return known

    @functools.wraps(real)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        by_open_folder = any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items())
        diversion = current_diversion()
        if not _active or by_open_folder or not diversion.applies():
            return real(*args, **kwargs)
        with diversion.stepping(aside=True):
            return detour(diversion, real, *args, **kwargs)

    return _stand_ins.setdefault((id(real), detour), stand_in)


@functools.cache
def _install_audit_hook() -> None:
    sys.addaudithook(_audit)  # for good: Python cannot take one off


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _AUDITED or not _active or (event == "open" and not args[2] & WRITING):
        return
    diversion = _active[0]
    if not isinstance(args[0], str | bytes | os.PathLike) or not diversion.applies():
        return
    name = os.fsdecode(args[0])
    is_bytecode = "importlib._bootstrap" in sys._getframe(1).f_code.co_filename
    with diversion.stepping(aside=True):
        if name == ":memory:" or _is_device(name) or (is_bytecode and is_installed(name)):
            return
        if event in ("open", "sqlite3.connect") and diversion.overlay.is_scratch(Path(os.path.realpath(name))):
            return
        if not is_bytecode:
            diversion.record("run" if event in _PROGRAMS else "change", name)
    raise PermissionError(errno.EACCES, "headcheck does not let the code that it checks change files", name)


def _is_device(name: str) -> bool:
    """Such as the terminal, a pipe, or nowhere."""
    return name.lower() == os.devnull or (os.path.exists(name) and not (os.path.isfile(name) or os.path.isdir(name)))


def _is_ours(names: dict[str, Any]) -> bool:
    return str(names.get("__name__")).startswith("headcheck.")
