"""What each function that touches a file does in its place while writes are diverted.

A detour takes the diversion, the real function, and that function's arguments. Inside it, nothing is diverted.
"""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .diversion import Diversion

Real = Callable[..., Any]
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
REPLACE, ADD = os.O_CREAT | os.O_TRUNC, os.O_CREAT | os.O_APPEND
_MODES = {"w": REPLACE, "a": ADD, "x": os.O_CREAT | os.O_EXCL, "+": os.O_RDWR}
_PATHS = ("path", "file", "filename", "f", "database")  # what functions call their argument


def opening(flags: int = 0, at: int = 0) -> Real:
    """For a function that opens the file which is its argument number `at`."""

    def detour(diversion: Diversion, real: Real, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) > at:
            args = (*args[:at], diversion.place(args[at], flags), *args[at + 1 :])
        else:
            kwargs |= {name: diversion.place(kwargs[name], flags) for name in _PATHS if name in kwargs}
        return real(*args, **kwargs)

    return detour


def _open(diversion: Diversion, real: Real, /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if opener := kwargs.pop("opener", None):  # it calls `os.open`, perhaps on another file

        def diverted(_: str, flags: int) -> int:
            with diversion.stepping(aside=False):
                return opener(file, flags)  # type: ignore[no-any-return]

        return real(file, mode, *args, opener=diverted, **kwargs)
    flags = next((flags for letter, flags in _MODES.items() if letter in mode), 0)
    return real(diversion.place(file, flags), mode, *args, **kwargs)


def _os_open(diversion: Diversion, real: Real, /, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    is_nameless = flags & getattr(os, "O_TMPFILE", -1) == getattr(os, "O_TMPFILE", -1)
    return real(diversion.overlay.root if is_nameless else diversion.place(path, flags), flags, *args, **kwargs)


def _changing(verb: str, change: str) -> Real:
    def detour(diversion: Diversion, real: Real, /, path: Any, *args: Any, **kwargs: Any) -> None:
        named = diversion.overlay.named(os.fsdecode(path), follow=False)
        if diversion.overlay.is_temporary(named):
            return real(named, *args, **kwargs)  # type: ignore[no-any-return]
        getattr(diversion.overlay, change)(named)
        return diversion.record(verb, named)

    return detour


def _rename(diversion: Diversion, real: Real, /, src: Any, dst: Any, **_: Any) -> None:
    old, new = (diversion.overlay.named(os.fsdecode(name), follow=False) for name in (src, dst))
    if diversion.overlay.is_temporary(old):
        if diversion.overlay.is_temporary(new):
            return real(old, new)  # type: ignore[no-any-return]
        real(old, old := diversion.overlay.unused(new))
    diversion.overlay.rename(old, new)
    diversion.record("rename", old)
    return diversion.record("write", new)


def _link(diversion: Diversion, real: Real, /, src: Any, dst: Any, *_: Any, **__: Any) -> None:
    new = diversion.overlay.named(os.fsdecode(dst), follow=False)
    target = os.path.join(new.parent if real.__name__ == "symlink" else "", os.fsdecode(src))
    diversion.overlay.link(diversion.overlay.named(target), new)
    diversion.record("write", new)


def _ignore(diversion: Diversion, real: Real, /, path: Any, *_: Any, **__: Any) -> None:
    """Permissions, owners and dates stay as they are."""
    os.stat(diversion.place(path))


def _listdir(diversion: Diversion, real: Real, /, path: Any = ".") -> Any:
    return list(_listing(diversion, path)) if _is_changed(diversion, path) else real(path)


def _scandir(diversion: Diversion, real: Real, /, path: Any = ".") -> Any:
    if not _is_changed(diversion, path):
        return real(path)
    return _Entries(_Entry(path, name, place) for name, place in _listing(diversion, path).items())


def _is_changed(diversion: Diversion, path: Any) -> bool:
    return bool(diversion.overlay.entries) and isinstance(path, str | os.PathLike)


def _listing(diversion: Diversion, path: Any) -> dict[str, Path]:
    return diversion.overlay.listing(diversion.overlay.named(os.fsdecode(path)))


class _Entry:
    """An `os.DirEntry`, of which Python lets nobody else make one."""

    def __init__(self, folder: Any, name: str, place: Path) -> None:
        self.name, self.path, self._stat = name, os.path.join(folder, name), place.lstat()
        self._is_link = place.is_symlink()
        self._is_dir, self._is_file = place.is_dir(), place.is_file()

    def __fspath__(self) -> str:
        return self.path  # type: ignore[no-any-return]

    def is_dir(self, follow_symlinks: bool = True) -> bool:
        return self._is_dir and (follow_symlinks or not self._is_link)

    def is_file(self, follow_symlinks: bool = True) -> bool:
        return self._is_file and (follow_symlinks or not self._is_link)

    def is_symlink(self) -> bool:
        return self._is_link

    def is_junction(self) -> bool:
        return False

    def stat(self, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path) if follow_symlinks and self._is_link else self._stat


class _Entries(AbstractContextManager["_Entries"], Iterator[_Entry]):
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = iter(list(entries))

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _lstat(diversion: Diversion, real: Real, /, path: Any, **kwargs: Any) -> Any:
    return real(diversion.place(path, follow=False), **kwargs)


def _temporary_folder(diversion: Diversion, real: Real, /) -> str:
    return str(diversion.overlay.root)


def _current_folder(diversion: Diversion, real: Real, /) -> str:
    return diversion.overlay.folder()


def _system(diversion: Diversion, real: Real, /, command: Any) -> int:
    diversion.record("run", command)
    return 0


def _popen(diversion: Diversion, real: Real, /, process: Any, args: Any, *_: Any, **kwargs: Any) -> None:
    """Another program's writes cannot be diverted, so one that does nothing is started in its place."""
    diversion.record("run", args if isinstance(args, str | bytes | os.PathLike) else " ".join(map(os.fsdecode, args)))
    real(process, "exit 0", **kwargs | {"shell": True, "executable": None, "cwd": None})


def _connect(diversion: Diversion, real: Real, /, database: Any, *args: Any, **kwargs: Any) -> Any:
    name = os.fsdecode(database)
    if name.startswith("file:") and "memory" not in name:
        from urllib.request import url2pathname

        name = url2pathname(name.removeprefix("file:").partition("?")[0])
    is_file = name not in ("", ":memory:") and not name.startswith("file:")
    return real(diversion.place(name, ADD) if is_file else name, *args, **kwargs)


def _copy_file(diversion: Diversion, real: Real, /, src: Any, dst: Any, *_: Any) -> None:
    shutil.copyfile(diversion.place(src), diversion.place(dst, REPLACE))


_read = opening()
_OS: dict[str, Real] = {
    "open": _os_open,
    "mkdir": _changing("make", "make_folder"),
    "rmdir": _changing("delete", "remove_folder"),
    **dict.fromkeys(("remove", "unlink"), _changing("delete", "remove_file")),
    **dict.fromkeys(("rename", "replace"), _rename),
    **dict.fromkeys(("link", "symlink"), _link),
    **dict.fromkeys(("chmod", "lchmod", "chown", "lchown", "chflags", "utime", "setxattr", "removexattr"), _ignore),
    **dict.fromkeys(("stat", "access", "chdir", "statvfs", "listxattr", "getxattr"), _read),
    **dict.fromkeys(("lstat", "readlink"), _lstat),
    "truncate": opening(os.O_RDWR),
    "listdir": _listdir,
    "scandir": _scandir,
    "getcwd": _current_folder,
    "system": _system,
}
_SAFETENSORS = {"serialize_file": opening(REPLACE, at=1), "safe_open": _read}

# By module, and by the dotted name of the function inside it. One that this Python does not have is passed over.
DETOURS: dict[str, dict[str, Real]] = {
    "builtins": {"open": _open},
    "io": {"open": _open},
    "os": _OS,
    "ntpath": {**dict.fromkeys(("exists", "isdir", "isfile"), _read), **dict.fromkeys(("lexists", "islink"), _lstat)},
    "_winapi": {"CopyFile2": _copy_file},
    "tempfile": {"gettempdir": _temporary_folder},
    "subprocess": {"Popen.__init__": _popen},
    # These keep copies of the functions above.
    "pathlib": {f"_normal_accessor.{name}": detour for name, detour in (_OS | {"open": _open}).items()},
    "glob": {"_StringGlobber.lstat": _lstat}
    | ({"_StringGlobber.scandir": _scandir} if sys.version_info < (3, 14) else {}),
    "bz2": {"_builtin_open": _open},
    "tarfile": {"bltn_open": _open},
    # These open files in compiled code, where Python's audit hook does not see it.
    "torch": {
        "_C.PyTorchFileWriter.__init__": opening(REPLACE, at=1),
        "_C.PyTorchFileReader.__init__": opening(at=1),
        "_C.ScriptModule.save": opening(REPLACE, at=1),
        "_C.ScriptFunction.save": opening(REPLACE, at=1),
        "_C.import_ir_module": opening(at=1),
        "UntypedStorage.from_file": _read,
    },
    "sqlite3": {"connect": _connect},
    **dict.fromkeys(("safetensors", "safetensors.torch", "safetensors.numpy"), _SAFETENSORS),
}
# Given the choice, `shutil.rmtree` names files by an open folder and not by their paths.
SWITCHES = {"_use_fd_functions": False, "_rmtree_impl": getattr(shutil, "_rmtree_unsafe", None)}
