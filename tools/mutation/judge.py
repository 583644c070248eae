"""Judges a mutant by properties/ alone, as `headcheck check --strict` would, but stops at the first failure."""

from __future__ import annotations

import multiprocessing
import resource
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch

from headcheck.harness import Blocked, Case, Crash, Harness, Unbound, discover
from headcheck.loading import load
from headcheck.suite.driving import Trial
from headcheck.suite.invariant import invariants_of

from .mutants import Mutant

SECONDS = 60  # for one check, by the clock
CPU_SECONDS = 60  # for one mutant: `10000 ** 10000 ** n` cannot be interrupted
MEMORY = 512 << 20  # for one mutant: `4 << width` asks for gigabytes
KILLED = ("raised", "failed")
OUTCOMES = (*KILLED, "unchecked", "survived")
Verdict = tuple[str, str]  # an outcome, and the check that says so


class Judge:
    def __init__(self, folder: Path, cases: list[Case]) -> None:
        self.folder, self.cases = folder, cases
        self.users: dict[str, dict[str, set[str]]] = {}  # definition -> file -> the components there that use it
        self.broken: dict[str, Verdict] = {}  # the files that do not pass even unchanged
        for path in sorted(folder.rglob("*.py")):
            self._learn(path.relative_to(folder).as_posix())

    def _learn(self, file: str) -> None:
        discovery = discover(load(self.folder / file), SECONDS)
        own = [subject for subject in discovery.subjects if subject.definition.primary]
        for subject in own:
            for used in discovery.outline.closure(subject.definition):
                self.users.setdefault(used.name, {}).setdefault(file, set()).add(subject.definition.name)
        if objection := next(self._objections(own), None):
            self.broken[file] = objection

    def judge(self, mutant: Mutant) -> Verdict:
        """In a fork, which has torch loaded already and can do no harm to the next mutant."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(shutil.copytree(self.folder, Path(scratch, "reference")))
            (copy / mutant.file).write_text(mutant.text, encoding="utf-8")
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _limit) as fork:
                try:
                    return fork.submit(self._judge, mutant, copy).result()
                except BrokenProcessPool:
                    return "unchecked", "out of time or memory"

    def _judge(self, mutant: Mutant, folder: Path) -> Verdict:
        """The mutant's own file comes first, and then each file that builds on the changed definition."""
        users = self.users.get(mutant.definition, {})
        verdict = "survived", ""
        for file in sorted(users.keys() - self.broken.keys(), key=lambda file: file != mutant.file):
            subjects = discover(load(folder / file), SECONDS).subjects
            for verdict in self._objections([s for s in subjects if s.definition.name in users[file]]):
                if verdict[0] in KILLED:
                    return verdict
            if not subjects:
                verdict = "unchecked", "file.loads"
        return verdict

    def _objections(self, subjects: list[Harness]) -> Iterator[Verdict]:
        for subject in subjects:
            for item in (item for item in invariants_of(subject.kind) if not item.is_note):
                attempt = Trial(item, subject, SECONDS).replay([subject.probe, *self.cases[1:]])
                if attempt.failed or isinstance(attempt.error, Unbound | Blocked):
                    killed = "raised" if isinstance(attempt.error, Crash) else "failed"
                    yield killed if attempt.failed else "unchecked", f"{subject.kind}.{item.short}"
                    break


def _limit() -> None:
    torch.set_num_threads(1)  # a fork does not inherit the threads that it would wait for
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
