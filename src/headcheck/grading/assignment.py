"""An assignment: a small TOML file that fixes what is checked, what it is worth and what students are told.

Format 1, here, asks for kinds of component. Format 2, in `homework`, asks for the questions of a solution.
"""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headcheck.grading.errors import AssignmentError
from headcheck.grading.fields import choices, positive, typed
from headcheck.grading.files import FORMAT, read_text, require_known_format
from headcheck.grading.homework import Homework, bank, rubric
from headcheck.grading.marking import feedback, marks
from headcheck.grading.suite_file import SHIPPED, STANDARD, SuiteFile
from headcheck.grading.vocabulary import FEEDBACK, KINDS, PINS, spelled
from headcheck.results import Report

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

if TYPE_CHECKING:
    from headcheck.checking import Options
    from headcheck.running import Job

DEFAULT = "tiny-gpt"
# Every key of the file, with its default.
_DEFAULTS: dict[str, Any] = {
    "format": FORMAT,
    "title": "",
    "components": [],
    "points": 100,
    "feedback": "full",
    "hand_written": False,
    "errors": [],
    "waive": [],
    "cases": "",
    "design": {},
    "weights": {},
}


@dataclass(frozen=True)
class Assignment:
    title: str
    components: tuple[str, ...]  # kinds, small parts first
    design: dict[str, tuple[str | bool, ...]]  # the values accepted for each pinned choice
    points: float
    weights: dict[str, float]  # by check id, kind or "design"
    feedback: str
    hand_written: bool
    errors: tuple[str, ...]
    waive: tuple[str, ...]
    suite: SuiteFile

    @property
    def check_ids(self) -> list[str]:
        """What every student is marked on."""
        checks = [name for kind in self.components for name in self.suite.checks[kind]]
        return checks + [f"design.{key}" for key in self.design]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()

    def options(self, base: Options) -> Options:
        """`base`, with everything that could move a score set by the assignment."""
        causal = self.design.get("causal", ())
        return replace(
            base,
            cases=self.suite.replayable(),
            causal=bool(causal[0]) if len(causal) == 1 else None,
            as_errors=frozenset(self.errors),
            waived=frozenset(self.waive),
            strict=False,
            thorough=False,
            training=False,
            database=None,
            seed=0,
        )

    def mark(self, report: Report) -> Report:
        """The report as a student may see it: one result for each of `check_ids`, cut to the feedback level."""
        return self.cut(self.settle(report))

    def settle(self, report: Report) -> Report:
        """The same with every finding, as the instructor sees it."""
        return marks.mark(self, report)

    def equip(self, job: Job) -> Job:
        """The usual checks serve."""
        return job

    def cut(self, report: Report) -> Report:
        """Any report, or part of one, cut to the feedback level."""
        return feedback.cut(report, self.feedback)

    def weight(self, check_id: str) -> float:
        return self.weights.get(check_id, self.weights.get(check_id.partition(".")[0], 1))

    def worth(self, check_ids: Collection[str]) -> float:
        """The points that these checks carry."""
        return self.points * sum(map(self.weight, check_ids)) / sum(map(self.weight, self.check_ids))

    def score(self, marked: Report) -> float:
        return round(self.worth([check.id for check in marked.checks if check.outcome == "passed"]), 2)

    def score_line(self, marked: Report) -> str:
        count = f"{marked.passed} of {marked.total} checks"
        if marks.needs_review(marked):
            return f"No score yet on {self.title}: {count} passed, and some were not checked."
        return f"Score on {self.title}: {self.score(marked):g} of {self.points:g} points ({count})."

    def with_cases(self, path: Path) -> Assignment:
        """The same checks on other cases, such as a private set."""
        return replace(self, suite=replace(self.suite, cases=SuiteFile.read(path).cases))

    def files(self) -> dict[str, str]:
        """The assignment as two files, by name, that stand alone in any folder."""
        lists = {"components": self.components, "errors": self.errors, "waive": self.waive}
        top = {"format": FORMAT, "title": self.title, "points": self.points, "feedback": self.feedback, **lists}
        top |= {"hand_written": self.hand_written, "cases": "cases.json"}
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in top.items()]
        lines += ["", "[design]", *(f"{key} = {json.dumps(values)}" for key, values in self.design.items())]
        lines += ["", "[weights]", *(f'"{key}" = {value}' for key, value in self.weights.items())]
        return {"assignment.toml": "\n".join(lines) + "\n", "cases.json": self.suite.text()}


AnyAssignment = Assignment | Homework


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_assignment(name_or_file: str | Path) -> AnyAssignment:
    """A shipped assignment by name, or a TOML file. Raises AssignmentError."""
    path = SHIPPED / f"{name_or_file}.toml" if name_or_file in shipped_names() else Path(name_or_file)
    path = path / rubric.FILE if path.is_dir() else path
    if not path.is_file():
        raise AssignmentError(
            f'There is no assignment "{name_or_file}". Give a TOML file, or one of: {", ".join(shipped_names())}.'
        )
    try:
        data = tomllib.loads(read_text(path, AssignmentError))
    except tomllib.TOMLDecodeError as error:
        raise AssignmentError(f'{path} is not valid TOML: {error}. Text needs straight quotes: key = "text".') from None
    version = data.get("format", bank.FORMAT if "questions" in data else FORMAT)
    require_known_format(version, path, AssignmentError, bank.FORMAT)
    try:
        return _parse(data, path) if version == FORMAT else rubric.parse(data, path)
    except AssignmentError as error:
        raise AssignmentError(f"{path}: {error}") from None


def _parse(given: dict[str, Any], path: Path) -> Assignment:
    choices("the top level", list(given), list(_DEFAULTS))
    data = _DEFAULTS | given
    suite = SuiteFile.read(path.parent / typed("cases", data["cases"], str) if data["cases"] else STANDARD)
    kinds = choices("components", data["components"], list(suite.checks))
    if not kinds:
        raise AssignmentError(f"components must name at least one of: {spelled(*suite.checks)}.")
    assignment = Assignment(
        title=typed("title", data["title"], str) or path.stem,
        components=tuple(kind for kind in KINDS if kind in kinds),
        design=_design(typed("design", data["design"], dict), kinds),
        points=positive("points", data["points"]),
        weights=_weights(typed("weights", data["weights"], dict)),
        feedback=choices("feedback", [data["feedback"]], FEEDBACK)[0],
        hand_written=typed("hand_written", data["hand_written"], bool),
        errors=_faults("errors", data["errors"], ("warning",)),
        waive=_faults("waive", data["waive"], ("error", "warning", "note")),
        suite=SuiteFile({kind: suite.checks[kind] for kind in KINDS if kind in kinds}, suite.cases),
    )
    choices("[weights]", list(assignment.weights), [*assignment.components, "design", *assignment.check_ids])
    if both := set(assignment.errors) & set(assignment.waive):
        raise AssignmentError(f"{spelled(*sorted(both))} is in both errors and waive. Keep it in one.")
    return assignment


def _design(table: dict[str, Any], kinds: tuple[str, ...]) -> dict[str, tuple[str | bool, ...]]:
    if misplaced := [key for key in table if key in _DEFAULTS]:
        raise AssignmentError(f"{misplaced[0]} stands under [design]. Move it above the first [table].")
    choices("[design]", list(table), list(PINS))
    for key, value in table.items():
        if not set(PINS[key].read_from) & set(kinds):
            raise AssignmentError(f"design.{key} needs one of these in components: {spelled(*PINS[key].read_from)}.")
        if value == []:
            raise AssignmentError(f"design.{key} is empty. Choose from: {spelled(*PINS[key].values)}.")
    return {key: choices(f"design.{key}", table[key], PINS[key].values) for key in PINS if key in table}


def _weights(table: dict[str, Any], prefix: str = "") -> dict[str, float]:
    """TOML reads an unquoted `block.runs = 2` as a table inside a table."""
    weights: dict[str, float] = {}
    for key, value in table.items():
        name = prefix + key
        weights |= _weights(value, f"{name}.") if isinstance(value, dict) else {name: positive(name, value)}
    return weights


def _faults(key: str, value: Any, severities: tuple[str, ...]) -> tuple[str, ...]:
    if not value:
        return ()
    from headcheck.faults import FAULTS

    return choices(key, value, [name for name, fault in FAULTS.items() if fault.severity in severities])
