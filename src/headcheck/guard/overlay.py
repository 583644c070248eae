"""The files as diverted code sees them: the real ones, under the changes that it has made.

Each changed path has an entry that says where its content is: in the scratch folder, nowhere, or, after a rename,
still at the old path. So nothing is copied but a file that is opened to be added to.
"""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

Entries = dict[Path, Path | None]


class Overlay:
    def __init__(self) -> None:
        self.entries: Entries = {}
        self._root: Path | None = None
        self._owner = 0  # the process that made it
        self._repeated: set[Path] = set()  # the entries that `lift` takes off

    @property
    def root(self) -> Path:
        """The scratch folder, which is made when it is first needed."""
        if self._root is None:
            self._root, self._owner = Path(tempfile.mkdtemp(prefix="headcheck-")).resolve(), os.getpid()
        return self._root

    def discard(self) -> None:
        if self._root is not None and self._owner == os.getpid():
            shutil.rmtree(self._root, ignore_errors=True)
        self._root, self.entries = None, {}

    def is_scratch(self, path: Path) -> bool:
        return self._root is not None and path.is_relative_to(self._root)

    def is_temporary(self, path: Path) -> bool:
        """Whether the code made it in the scratch folder itself, as `tempfile` does. Such a file needs no diverting."""
        return self.is_scratch(path) and self.find(path) == path

    def folder(self) -> str:
        """The current folder, by the name that the code knows."""
        here = Path(os.getcwd())
        return str(next((path for path, place in self.entries.items() if place == here), here))

    def named(self, name: str, follow: bool = True) -> Path:
        """The one spelling of a path. With `follow`, a link stands for its target."""
        whole = Path(name) if os.path.isabs(name) else Path(self.folder(), name)
        path = Path(os.path.realpath(whole.parent), whole.name)
        return Path(os.path.realpath(path)) if whole.name == ".." or (follow and path not in self.entries) else path

    def find(self, path: Path) -> Path:
        """Where to read it. What was deleted is at a place that does not exist."""
        for known in (path, *path.parents):
            if known in self.entries:
                return (self.entries[known] or self.root / "deleted") / path.relative_to(known)
        return path

    def listing(self, path: Path) -> dict[str, Path]:
        place = self.find(path)
        found = {path / name: place / name for name in os.listdir(place)}
        changed = found | {child: place for child, place in self.entries.items() if child.parent == path}
        return {child.name: place for child, place in changed.items() if place is not None}

    def writable(self, path: Path, flags: int) -> Path:
        """Where to open it with these flags of `os.open`."""
        place = self.find(path)
        if place.is_dir():
            raise _error(errno.EISDIR, path)
        if self.is_scratch(place) and place.exists():
            return place
        if place.exists() and flags & os.O_EXCL:
            raise _error(errno.EEXIST, path)
        if not place.exists() and not flags & os.O_CREAT:
            raise _error(errno.ENOENT, path)
        new = self.unused(path)
        if place.exists() and not flags & os.O_TRUNC:
            shutil.copyfile(place, new)
        elif place.exists():
            new.touch()
        self.entries[path] = new
        return new

    def make_folder(self, path: Path) -> None:
        self._require_none(path)
        new = self.unused(path)
        new.mkdir()
        self.entries[path] = new

    def link(self, target: Path, path: Path) -> None:
        self._require_none(path)
        self.entries[path] = self.find(target)

    def remove_file(self, path: Path) -> None:
        if self._existing(path).is_dir() and not self.find(path).is_symlink():
            raise _error(errno.EISDIR, path)
        self._replace(path, None)

    def remove_folder(self, path: Path) -> None:
        if self.listing(path):
            raise _error(errno.ENOTEMPTY, path)
        self._replace(path, None)

    def rename(self, old: Path, new: Path) -> None:
        place = self._existing(old)
        self._existing(new.parent)
        if old == new:
            return
        if self.find(new).is_dir() and (not place.is_dir() or self.listing(new)):
            raise _error(errno.ENOTEMPTY if place.is_dir() else errno.EISDIR, new)
        inside = {new / path.relative_to(old): at for path, at in self.entries.items() if old in path.parents}
        self._replace(new, place)
        self.entries |= inside
        self._replace(old, None)

    def lift(self) -> tuple[Entries, Entries]:
        """Take off the changes that were made between any earlier `lift` and its `lower`."""
        earlier = {path: self.entries.pop(path) for path in self._repeated if path in self.entries}
        return earlier, dict(self.entries)

    def lower(self, lifted: tuple[Entries, Entries]) -> None:
        """Put back the files that `lift` took off, where no newer ones have taken their place."""
        earlier, before = lifted
        self._repeated |= {path for path, place in self.entries.items() if before.get(path, path) != place}
        for path, place in earlier.items():
            if place is not None and self.entries.setdefault(path, place) != place:
                self._release(place)

    def unused(self, path: Path) -> Path:
        """A place in the scratch folder for this path's content."""
        if not self._existing(path.parent).is_dir():
            raise _error(errno.ENOTDIR, path)
        return Path(tempfile.mkdtemp(dir=self.root), path.name)

    def _replace(self, path: Path, place: Path | None) -> None:
        old = self.entries.get(path)
        self.entries = {other: at for other, at in self.entries.items() if path not in other.parents} | {path: place}
        self._release(old)

    def _release(self, place: Path | None) -> None:
        if place is not None and self.is_scratch(place) and place not in self.entries.values():
            with suppress(OSError):  # a folder, or on Windows a file that is still open
                place.unlink()

    def _existing(self, path: Path) -> Path:
        if not os.path.lexists(place := self.find(path)):
            raise _error(errno.ENOENT, path)
        return place

    def _require_none(self, path: Path) -> None:
        if os.path.lexists(self.find(path)):
            raise _error(errno.EEXIST, path)


def _error(number: int, path: Path) -> OSError:
    return OSError(number, os.strerror(number), str(path))
