"""`headcheck check --watch`: check again at every save, with torch kept loaded, and say what changed."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import watchfiles

from headcheck.cli import console
from headcheck.cli.check import Checker, exit_status
from headcheck.reports import changes, words
from headcheck.results import CheckResult, Report

_CODE = watchfiles.PythonFilter(extra_extensions=[".ipynb"], ignore_paths=())


def watch(checker: Checker) -> int:
    """Runs until Ctrl-C, and gives the exit status of the latest results."""
    homes = {path: _home(Path(path).resolve()) for path in checker.paths}
    saves = _saves(checker.paths, set(homes.values()))
    unseen = next(saves)  # watching starts here, so a save during the first check is not missed
    latest = dict(zip(checker.paths, checker.examine(checker.paths), strict=True))
    try:
        _rest(checker, latest, [])
        for saved in saves:
            stale = _stale(homes, saved | unseen)
            unseen = set()
            if stale:
                _rest(checker, latest, _again(checker, stale, latest))
    except KeyboardInterrupt:
        print()
    return exit_status(list(latest.values()))


def _home(path: Path) -> Path:
    """The folder to watch. Editors save by replacing a file, and a file may import its siblings."""
    return path if path.is_dir() else path.parent


def _saves(paths: list[str], folders: set[Path]) -> Iterator[set[Path]]:
    """Batches of changed files. Empty batches come while nothing changes."""
    batches = watchfiles.watch(
        *folders,
        watch_filter=_CODE,
        step=30,
        rust_timeout=100,
        yield_on_timeout=True,
        recursive=any(Path(path).is_dir() for path in paths),
        ignore_permission_denied=True,
    )
    for batch in batches:
        yield {Path(name) for _, name in batch if ".ipynb_checkpoints" not in name}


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
