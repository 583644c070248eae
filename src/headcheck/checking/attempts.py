"""Gives each check its cases, runs it once, and keeps the case that failed for the next run."""

from __future__ import annotations

import json
from functools import cached_property

from hypothesis.database import DirectoryBasedExampleDatabase, ExampleDatabase

from ..guard import Timeout, guarded
from ..harness import Case, Harness
from ..harness.building.recipe import exact_kernels
from ..suite import Invariant
from ..suite.design import Design, design_of
from ..suite.driving import Attempt, Trial
from ..suite.strategies import EXAMPLES
from .options import Options


class Attempts:
    def __init__(self, path: str, options: Options) -> None:
        self.path, self.options = path, options
        self.undone: list[str] = []  # the torch setters that the code called
        self._done: dict[tuple[Harness, Invariant], Attempt] = {}

    def of(self, subject: Harness, item: Invariant) -> Attempt:
        if (subject, item) not in self._done:
            self._done[subject, item] = self._attempt(subject, item)
        return self._done[subject, item]

    def done(self, subject: Harness | None, item: Invariant | None) -> Attempt:
        """Without running it, if it has not been run."""
        return self._done.get((subject, item), Attempt())  # type: ignore[arg-type]

    def design(self, subject: Harness) -> Design:
        try:
            with guarded(self.options.seconds), exact_kernels():
                return design_of(subject)
        except Timeout:
            return Design()

    def trial(self, subject: Harness, item: Invariant) -> Trial:
        return Trial(item, subject, self.options.seconds * (10 if self.options.thorough or item.marks else 1))

    def _attempt(self, subject: Harness, item: Invariant) -> Attempt:
        options, trial = self.options, self.trial(subject, item)
        key = f"{self.path}|{subject.name}|{item.short}".encode()
        kept = list(self._database.fetch(key)) if self._database else []
        first = [subject.probe, *(Case(**json.loads(case)) for case in kept)]
        if item.is_note or item.marks:
            attempt = trial.replay([subject.probe])
        elif options.cases is None and subject.recipe.heavy:  # by its size, so that every machine tries the same cases
            attempt = trial.replay([*first, *EXAMPLES[1:]])
        else:
            cases = [*first, *(case for case in options.pool if case != subject.probe)]
            attempt = trial.replay(cases) if options.cases else trial.search(cases, options.seed)
        self.undone += trial.undone
        if self._database and not item.is_note:
            for case in kept:
                self._database.delete(key, case)
            if attempt.failed and attempt.case is not None:
                self._database.save(key, json.dumps(attempt.case.as_json()).encode())
        return attempt

    @cached_property
    def _database(self) -> ExampleDatabase | None:
        if self.options.database is None or self.options.cases is not None:
            return None
        return DirectoryBasedExampleDatabase(self.options.database)
