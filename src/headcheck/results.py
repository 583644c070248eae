"""The one result model. Every report, and every grade, is made from these plain values."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["passed", "failed", "blocked", "skipped", "unchecked"]
Severity = Literal["error", "warning", "note"]
Status = Literal["passed", "failed", "unchecked"]
NOT_CALLED = "not checked"  # in `Ignored.reason`, after the kind of a training part that could not be called


@dataclass(frozen=True)
class Place:
    """A line of the learner's code. In a notebook, `line` counts from the top of `cell`; both start at 1."""

    file: str
    line: int
    cell: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.cell is None else f"{self.file}, cell {self.cell}, line {self.line}"


@dataclass
class Component:
    """A class or function that was recognised as a part of a transformer."""

    name: str
    kind: str
    place: Place
    summary: str = ""  # the design in words: "pre-norm, GELU, tied, causal"
    design: dict[str, str | bool] = field(default_factory=dict)  # the same, for assignments to pin
    parts: list[str] = field(default_factory=list)  # the components that it uses, directly or not
    inline: list[str] = field(default_factory=list)  # kinds that it holds with no class or function of their own
    problem: str = ""  # why it could not be checked
    builder: str = ""  # code to paste that would let it be checked


@dataclass
class Ignored:
    """A definition or statement that affects no verdict."""

    name: str
    reason: str
    place: Place | None = None


@dataclass
class Gap:
    """Code that no check ran. A pass says nothing about it."""

    extent: Literal["definition", "lines", "branch"]
    name: str  # of the definition, or of the one that it is in: "GPT.generate"
    place: Place
    last_line: int
    reason: str

    def holds(self, other: Gap) -> bool:
        if self.extent == "branch" or source_key(self.place) != source_key(other.place):
            return self == other
        return self.place.line <= other.place.line and other.last_line <= self.last_line


@dataclass
class CheckResult:
    id: str  # "multi_head.matches_sdpa"
    component: str
    outcome: Outcome
    rule: str = ""  # the invariant, in plain words
    reason: str = ""  # why it did not pass
    examples: int = 0


@dataclass
class Heatmaps:
    """One head's attention weights, a row for each query. A weight that is not finite is None."""

    theirs: list[list[float | None]]
    expected: list[list[float | None]]


@dataclass
class Table:
    """A corner of a tensor's last two axes. A number that is not finite is "nan", "inf" or "-inf"."""

    name: str
    shape: list[int]  # of the whole tensor
    start: list[int]  # the index of the first number shown
    rows: list[list[int | float | str]]


@dataclass
class Comparison:
    what: str  # "attention weights"
    yours: Table
    expected: Table


@dataclass
class Operand:
    code: str
    shape: list[int]
    axes: list[str]  # what each runs over, or "" if that is not known

    def axis(self, at: int) -> str:
        name = self.axes[at] if len(self.axes) == len(self.shape) else ""
        return f"{name} {self.shape[at]}".strip()


@dataclass
class Shapes:
    """What met in an operation that raised."""

    operands: list[Operand]
    needed: str = ""  # what they had to be


@dataclass
class Finding:
    """One cause. `fault` is an id from the catalogue, and is set only when it was confirmed."""

    fault: str | None
    severity: Severity
    component: str
    place: Place | None
    message: str
    code: str = ""  # the learner's line
    check: str = ""  # the id of the check that shows it
    rule: str = ""  # that check's invariant, in plain words
    smallest: str = ""  # "2 tokens, width 6, 2 heads"
    evidence: str = ""  # "Yours 0.4127, PyTorch's 0.4503."
    confirmed: str = ""  # "the formula with this slip reproduces your output"
    explains: list[tuple[str, str]] = field(default_factory=list)  # (component, check id) of other checks it stops
    snippet: str = ""  # a few lines of Python that show it
    heatmaps: Heatmaps | None = None
    case: dict[str, Any] | None = None  # the fields of the smallest `Case`
    inputs: list[Table] = field(default_factory=list)  # what the code is given on that case
    comparison: Comparison | None = None  # at the first stage that goes wrong on it
    shapes: Shapes | None = None
    stage: str = ""  # in a comparison: "block 1, attention"
    trusted: str = ""  # and the place of the trusted model's line
    trusted_code: str = ""
    cause: str = ""  # on a question of an assignment: the same for all who made this mistake
    cost: float | None = None  # and the points that it lost


@dataclass
class Mark:
    question: str
    earned: float | None  # None until a person has looked
    points: float


@dataclass
class Layer:
    """Medians over the first steps. A figure is None where there was no gradient, or no change."""

    name: str
    gradient_norm: float | None = None  # of what the step applied, so after any clipping
    update_ratio: float | None = None  # the norm of a step's change, over that of the weights


@dataclass
class Training:
    """What `headcheck run` measured."""

    steps: int = 0
    passes: int = 0  # backward passes
    first_loss: float | None = None  # the mean cross-entropy of a target
    classes: int = 0  # the size of the vocabulary, or whatever else is predicted
    rates: list[float] = field(default_factory=list)  # at the first step and the last
    layers: list[Layer] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)  # what never came, and so was not judged


@dataclass
class StagePair:
    """One stage in both models. A gap is a share of the largest number, and None where one model lacks the stage."""

    name: str
    place: str
    code: str
    trusted: str
    trusted_code: str
    alone: float | None  # given the same input
    so_far: float | None  # when each model runs by itself
    differs: bool


@dataclass
class Parity:
    """What `headcheck compare` measured."""

    trusted: str
    size: str = ""  # of the small builds, in words
    inputs: str = ""  # what both were driven with
    stages: list[StagePair] = field(default_factory=list)
    logit_gap: float | None = None  # with the real weights
    logit_limit: float = 0.0
    logit_tokens: int = 0
    texts: dict[str, str] = field(default_factory=dict)  # by writer: the prompt and what follows it
    remarks: list[str] = field(default_factory=list)


@dataclass
class Report:
    """All that is known of one implementation. Findings stand in the order in which to fix them."""

    path: str
    components: list[Component] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)  # definitions that are no transformer part
    not_run: list[Ignored] = field(default_factory=list)  # top-level statements that were left out
    sources: dict[str, str] = field(default_factory=dict)  # text by `source_key`, for places in findings and gaps
    training: Training | None = None
    not_checked: list[Gap] | None = None  # None where it was not measured
    parity: Parity | None = None
    marks: list[Mark] = field(default_factory=list)  # on an assignment that has questions

    @property
    def passed(self) -> int:
        return sum(check.outcome == "passed" for check in self.checks)

    @property
    def total(self) -> int:
        """The checks that apply."""
        return sum(check.outcome != "skipped" for check in self.checks)

    @property
    def status(self) -> Status:
        outcomes = {check.outcome for check in self.checks}
        if "failed" in outcomes or any(finding.severity == "error" for finding in self.findings):
            return "failed"
        return "passed" if self.components and self.passed and outcomes <= {"passed", "skipped"} else "unchecked"


def source_key(place: Place) -> str:
    """The key in `Report.sources` of the file, or the notebook cell, that holds a place."""
    return place.file if place.cell is None else f"{place.file}#{place.cell}"
