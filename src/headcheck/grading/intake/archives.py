"""List the files of a folder or a zip in one form, refusing what would escape or is too large."""

from __future__ import annotations

import io
import os
import stat
import unicodedata
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

MB = 2**20
MOST_ENTRIES = 200_000  # in one archive
_UTF8_FLAG = 0x800
_CLUTTER = {"__MACOSX", "__pycache__", "site-packages", "node_modules", "venv", "Thumbs.db", "desktop.ini"}


class Refused(Exception):
    """Why some content was not taken."""


@dataclass(frozen=True)
class Entry:
    parts: tuple[str, ...]
    size: int
    open: Callable[[], IO[bytes]]
    refusal: str = ""  # why it must not be read

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    def read(self, most: int) -> bytes:
        if self.refusal:
            raise Refused(f"{self.name} {self.refusal}")
        if self.size > most:
            raise Refused(f"{self.name} passes the limit on size")
        try:
            with self.open() as file:
                return file.read(self.size)  # never more than it declared
        except Exception as error:  # each decompressor has errors of its own
            raise Refused(f"{self.name} cannot be read ({getattr(error, 'strerror', None) or error})") from error


def in_folder(folder: Path, leave_out: Path) -> Iterator[Entry]:
    for directory, folders, files in os.walk(folder):
        here = Path(directory)
        folders[:] = [name for name in folders if not _is_clutter(name) and (here / name).resolve() != leave_out]
        for name in files + [name for name in folders if (here / name).is_symlink()]:
            if not _is_clutter(name):
                path = here / name
                status = path.lstat()
                refusal = "" if stat.S_ISREG(status.st_mode) else "is a link, not a file"
                yield Entry(_parts(path.relative_to(folder).as_posix()), status.st_size, _opener(path), refusal)


def in_zip(archive: zipfile.ZipFile) -> Iterator[Entry]:
    if len(archive.infolist()) > MOST_ENTRIES:
        raise Refused(f"the archive has more than {MOST_ENTRIES:,} entries")
    for info in archive.infolist():
        parts = _parts(_name_of(info))
        refusal = "is a link, not a file" if stat.S_ISLNK(info.external_attr >> 16) else ""
        if PureWindowsPath(info.filename).anchor:  # an absolute name leaves the folder at once
            parts = ("..", *parts)
        if ".." in parts:
            refusal = "points outside its folder"
        if parts and not info.filename.endswith(("/", "\\")) and not any(map(_is_clutter, parts)):
            yield Entry(parts, info.file_size, partial(archive.open, info), refusal)


def in_inner_zip(entry: Entry, content: bytes) -> list[Entry]:
    try:
        return list(in_zip(zipfile.ZipFile(io.BytesIO(content))))
    except Refused:
        raise
    except Exception as error:  # a damaged zip raises many kinds
        raise Refused(f"{entry.name} is not a readable zip") from error


def _name_of(info: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without the flag that says so, and zipfile then reads them as code page 437."""
    try:
        return info.filename if info.flag_bits & _UTF8_FLAG else info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _opener(path: Path) -> Callable[[], IO[bytes]]:
    return lambda: path.open("rb")


def _parts(name: str) -> tuple[str, ...]:
    text = unicodedata.normalize("NFC", name.encode("utf-8", "replace").decode()).replace("\n", " ")
    return tuple(part for part in text.replace("\\", "/").split("/") if part not in ("", "."))


def _is_clutter(name: str) -> bool:
    return name in _CLUTTER or (name.startswith(".") and name != "..")
