"""What a submission's process gives up before any of the student's code is read."""

from __future__ import annotations

import errno
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from headcheck import folders

MB = 2**20
LARGEST_FILE = 64 * MB
_SYSTEM_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/sys/devices/system/cpu")
_SYSTEM_FILES = ("/etc/ld.so.cache", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo")
_KEPT_VARIABLES = ("PATH", "LANG", "LC_", "SYSTEMROOT", "USER", "LOGNAME", "PYTHON", "HEADCHECK_", "TORCH", "OMP_")
# What Landlock leaves open, and seccomp closes.
_DENIED_CALLS = (
    *("socket", "io_uring_setup"),  # every protocol, not only TCP
    *("fork", "vfork", "execve", "execveat", "setsid", "setpgid"),
    *("chmod", "fchmodat", "fchmodat2", "chown", "lchown", "fchownat", "utime", "utimes", "utimensat", "setrlimit"),
    *("truncate", "truncate64"),  # Landlock sees these only from its third version
)
_CLONE_THREAD = 0x10000


@dataclass(frozen=True)
class Sandbox:
    folder: Path  # the student's own: readable and writable
    megabytes: int  # on top of what Python and torch have taken
    hidden: tuple[Path, ...] = ()  # must stay unreadable, also where they are on Python's path

    def enter(self) -> None:
        scratch = self.folder / "scratch"
        scratch.mkdir(exist_ok=True)
        os.chdir(scratch)
        for name in [name for name in os.environ if not name.startswith(_KEPT_VARIABLES)]:
            del os.environ[name]
        os.environ.update(dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP"), str(scratch)))
        tempfile.tempdir = str(scratch)
        sys.dont_write_bytecode = True
        seccomp = _seccomp()  # loading it may start a process, so do that first
        _limit_resources(self.megabytes)
        if _landlock_version():
            self._restrict_files()
        if seccomp:
            _restrict_calls(seccomp)

    def _restrict_files(self) -> None:
        from py_landlock import AccessFs, Landlock

        wanted: list[str | Path] = [
            *filter(None, sys.path),
            Path(sys.prefix, "lib"),
            Path(sys.base_prefix, "lib"),
            *_SYSTEM_FOLDERS,
        ]
        wanted += [Path(folders.__file__).parent, folders.PROPERTIES, folders.REFERENCE]
        roots = {Path(path).resolve() for path in wanted if os.path.isdir(path)}
        rules = Landlock(strict=False)
        rules.allow_read(*(root for root in roots if not any(path.is_relative_to(root) for path in self.hidden)))
        rules.add_path_rule(*filter(os.path.exists, _SYSTEM_FILES), access=AccessFs.READ_FILE)
        rules.add_path_rule(os.devnull, access=AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE)
        rules.allow_read(self.folder).allow_write(self.folder / "scratch").apply()


def protection() -> str:
    """What `Sandbox.enter` achieves on this machine, in one line."""
    version, seccomp = _landlock_version(), bool(_seccomp())
    measures = {
        "files": "Landlock" if version else "",
        "network": "seccomp" if seccomp else "Landlock, TCP only" if version >= 4 else "",
        "new processes": "seccomp" if seccomp else "",
        "memory": "limit" if sys.platform == "linux" else "",
    }
    held = ["own process", "time limit", *(f"{what} ({how})" for what, how in measures.items() if how)]
    lacking = [what for what, how in measures.items() if not how]
    lacking += ["emptying files"] if 0 < version < 3 and not seccomp else []
    return ", ".join(held) + (f". NOT restricted here: {', '.join(lacking)}" if lacking else "")


@cache
def _landlock_version() -> int:
    if sys.platform != "linux":
        return 0
    from py_landlock import LandlockError, get_abi_version

    try:
        return get_abi_version()
    except (LandlockError, OSError):
        return 0


@cache
def _seccomp() -> ModuleType | None:
    if sys.platform != "linux":
        return None
    try:
        import pyseccomp
    except (RuntimeError, OSError):  # the system has no libseccomp
        return None
    return pyseccomp


def _limit_resources(megabytes: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_FSIZE: LARGEST_FILE, resource.RLIMIT_CORE: 0}
    if sys.platform == "linux":
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        limits[resource.RLIMIT_AS] = in_use + megabytes * MB
    for which, wanted in limits.items():
        ceiling = resource.getrlimit(which)[1]
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(which, (limit, limit))


def _restrict_calls(seccomp: ModuleType) -> None:
    rules, deny = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    for name in _DENIED_CALLS:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:  # an older libseccomp lacks the newest
            rules.add_rule(deny, name)
    rules.add_rule(deny, "prlimit64", seccomp.Arg(2, seccomp.NE, 0))
    rules.add_rule(deny, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, 0))  # threads stay allowed
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")  # its flags cannot be seen; libc falls back on clone
    for mode in (os.O_RDONLY, os.O_ACCMODE):  # Linux honours O_TRUNC also where the file is not opened for writing
        for name, flags in (("open", 1), ("openat", 2)):
            truncating = seccomp.Arg(flags, seccomp.MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)
            rules.add_rule(deny, name, truncating)
    if seccomp.resolve_syscall(seccomp.Arch.NATIVE, "openat2") != -1:
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "openat2")  # nor can these flags be seen
    rules.load()
