"""The frozen half of an assignment: which checks count, and the cases on which they run.

Both are stored, so that neither a later headcheck nor another Hypothesis can move a total or an input.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headcheck.grading.errors import AssignmentError
from headcheck.grading.files import FORMAT, read_text, require_known_format
from headcheck.grading.vocabulary import KINDS

if TYPE_CHECKING:
    from headcheck.suite import Case

SHIPPED = Path(__file__).parent / "assignments"
STANDARD = SHIPPED / "standard.json"
_REDRAW = "Draw a new file with: headcheck cases --out FILE"


@dataclass(frozen=True)
class SuiteFile:
    checks: dict[str, list[str]]  # ids by kind
    cases: list[dict[str, Any]]

    @classmethod
    def draw(cls, count: int, seed: int) -> SuiteFile:
        """Today's checks, and new cases."""
        from headcheck.suite import check_ids, draw_cases

        checks = {kind: ids for kind in KINDS if (ids := check_ids(kind))}
        return cls(checks, [case.as_json() for case in draw_cases(count, seed)])

    @classmethod
    def read(cls, path: Path) -> SuiteFile:
        try:
            data = json.loads(read_text(path, AssignmentError))
            require_known_format(data["format"], path, AssignmentError)
            checks = {kind: [str(name) for name in ids] for kind, ids in data["checks"].items()}
            cases = [dict(case) for case in data["cases"]]
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise AssignmentError(f"{path} is not a file of cases. {_REDRAW}") from error
        if not cases:
            raise AssignmentError(f"{path} holds no cases. {_REDRAW}")
        return cls(checks, cases)

    def text(self) -> str:
        """JSON, with a line for each case."""
        head = json.dumps({"format": FORMAT, "checks": self.checks}, indent=2).removesuffix("\n}")
        cases = ",\n".join(f"    {json.dumps(case)}" for case in self.cases)
        return f'{head},\n  "cases": [\n{cases}\n  ]\n}}\n'

    def replayable(self) -> tuple[Case, ...]:
        from headcheck.suite import Case

        try:
            return tuple(Case(**case) for case in self.cases)
        except TypeError as error:
            raise AssignmentError(f"This headcheck cannot replay the stored cases ({error}). {_REDRAW}") from error
