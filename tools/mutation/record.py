"""What is known of each mutant so far, kept in a file so that a run can be stopped and go on."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from .judge import CAUGHT
from .mutants import Mutant

RECORD = Path(__file__).parents[2] / "dist" / "mutation.jsonl"


@dataclass(frozen=True)
class Result:
    differs: str  # from the original: one of `behaviour.DIFFERENCES`, "endless", or "" if nothing does
    outcome: str
    check: str

    @property
    def caught(self) -> bool:
        return self.outcome in CAUGHT


class Record:
    """A mutant is known by the text of its file, so an edit to that file makes it a new one."""

    def __init__(self, path: Path = RECORD) -> None:
        self.path = path
        rows = map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.exists() else [])
        self._results = {row["key"]: Result(**row["result"]) for row in rows}  # the latest stands

    def get(self, mutant: Mutant) -> Result | None:
        return self._results.get(_key(mutant))

    def add(self, mutant: Mutant, result: Result) -> None:
        self._results[_key(mutant)] = result
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps({"key": _key(mutant), "name": mutant.name, "result": asdict(result)}), file=file)


def _key(mutant: Mutant) -> str:
    return hashlib.sha256(mutant.text.encode()).hexdigest()[:16]
