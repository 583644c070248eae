"""`headcheck check --watch`: check again at every save, with torch kept loaded, and say what changed."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from headcheck.cli import UsageError, console
from headcheck.cli.check import Checker, exit_status
from headcheck.reports import changes, words
from headcheck.results import CheckResult, Report
from headcheck.running import SetupError

PAUSE = 0.04  # seconds between two looks at the files
_NOT_SOURCE = ("__pycache__", "site-packages", "node_modules")

Stamps = dict[Path, tuple[int, int, int]]


def watch(checker: Checker) -> int:
    """Runs until Ctrl-C, and gives the exit status of the latest results."""
    here = Path.cwd()
    targets = {path: Path(path).resolve() for path in checker.paths}
    homes = {path: _home(target) for path, target in targets.items()}
    folders = {home: home in targets.values() for home in homes.values()}
    saves = _saves(folders, _stamps(folders))  # from now, so that a save during the first check is not missed
    checker.supervisor.stand_by()  # many children will follow, so the first shares its imports with them
    latest = dict(zip(checker.paths, checker.examine(checker.paths), strict=True))
    try:
        _rest(checker, latest, [])
        for saved in saves:
            try:
                _return_to(here, checker)
                for path in (gone := [path for path, target in targets.items() if not target.exists()]):
                    print(words.clean(f"{path} is not there. Waiting for it to come back."), flush=True)
                if stale := [path for path in _stale(homes, saved) if path not in gone]:
                    _rest(checker, latest, _again(checker, stale, latest))
            except (OSError, SetupError, UsageError):
                if _is_current(here):
                    raise
                print(words.clean(f"{here} was removed. Waiting for it to come back."), flush=True)
    except KeyboardInterrupt:
        print()
    return exit_status(list(latest.values()))


def _home(path: Path) -> Path:
    """The folder to watch, since a file may import its siblings."""
    return path if path.is_dir() else path.parent


def _is_current(folder: Path) -> bool:
    try:
        return folder.samefile(os.getcwd())
    except OSError:
        return False


def _return_to(folder: Path, checker: Checker) -> None:
    """When the working folder is deleted and made again, we and the waiting child are left in the old one."""
    if not _is_current(folder):
        checker.supervisor.close()
        os.chdir(folder)


def _saves(folders: dict[Path, bool], told: Stamps) -> Iterator[set[Path]]:
    """Batches of changed files, each once they have stopped changing.

    It looks at paths, because the system's notifications end when their folder is deleted, as by `git checkout`.
    """
    before = told
    while True:
        start = time.monotonic()
        now = _stamps(folders)
        cost = time.monotonic() - start
        if now == before != told:
            yield {path for path, _ in now.items() ^ told.items()}
            told = now
        before = now
        time.sleep(max(PAUSE, 10 * cost))  # a huge folder is looked at less often


def _stamps(folders: dict[Path, bool]) -> Stamps:
    """What tells one version of each file of code from the next. True beside a folder includes those below it."""
    stamps = {}
    for folder, deep in folders.items():
        for parent, below, names in os.walk(folder):
            below[:] = [name for name in below if deep and not name.startswith(".") and name not in _NOT_SOURCE]
            for name in names:
                if name.lower().endswith((".py", ".ipynb")) and not name.startswith("."):
                    with suppress(OSError):  # an editor is replacing it
                        status = os.stat(path := Path(parent, name))
                        stamps[path] = (status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    return stamps


def _stale(homes: dict[str, Path], saved: Iterable[Path]) -> list[str]:
    """The implementations that the saved files may belong to, those saved themselves first."""
    near = [path for path, home in homes.items() if any(file.is_relative_to(home) for file in saved)]
    return sorted(near, key=lambda path: Path(path).resolve() not in saved)


def _again(checker: Checker, stale: list[str], latest: dict[str, Report]) -> list[str]:
    """Check again, failures first. Updates `latest`, and gives the news."""
    print(f"\n--- {time.strftime('%H:%M:%S')} ".ljust(console.style().width, "-"), flush=True)
    failed = {path: changes.failed(latest[path]) for path in stale}
    untold = set(stale)
    waiting = {path: Counter(check.component for check in latest[path].checks) for path in stale}

    def tell_early(path: str, result: CheckResult) -> None:
        """One line at once: on a check that failed last time or, if none did, on the first part to finish or fail."""
        name, verdict = result.component or path, ""
        waiting[path][result.component] -= result.outcome in ("passed", "skipped")
        if (result.component, result.id) in failed[path] and result.outcome in _EARLY:
            verdict = f"{_EARLY[result.outcome]}: {name} {result.id}"
        elif not failed[path] and result.outcome == "failed":
            verdict = f"Fails now: {name} {result.id}"
        elif not failed[path] and result.component and not waiting[path][result.component]:
            verdict = f"Still passes: {name}. Checking the rest ..."
        if verdict and path in untold:
            untold.remove(path)
            console.status()
            print(words.clean(f"{verdict}\n"), flush=True)

    news = []
    for report in checker.examine(stale, failed, None if checker.assignment else tell_early):
        prefix = f"{report.path}: " if len(latest) > 1 else ""
        news += [prefix + line for line in changes.between(latest[report.path], report)]
        latest[report.path] = report
    return news or ["Nothing was fixed, and nothing broke."]


_EARLY = {"passed": "Passes now", "failed": "Still fails"}


def _rest(checker: Checker, latest: dict[str, Report], news: list[str]) -> None:
    for line in news:
        print(words.clean(line))
    checker.publish(list(latest.values()))
    checker.supervisor.stand_by()
    print("Watching for changes. Ctrl-C stops.", flush=True)
