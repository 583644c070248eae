"""Who runs against whom, and at which shapes.

Attention on queries, keys and values has no weights, so all of it runs in one race. A module has a design and weights
of its own, so each has a race to itself, against PyTorch's layer with the same design and weights. A causal
module has a second race, for one step of decoding, in which it runs without a cache and with its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from headcheck import folders
from headcheck.bench import bound, decoding, rivals
from headcheck.bench.devices import Cpu
from headcheck.bench.settings import Settings
from headcheck.bench.shapes import Shape, sweep
from headcheck.bench.work import Job, Work
from headcheck.checking import Examination, Options
from headcheck.guard import current_diversion, guarded
from headcheck.harness import Harness, discover
from headcheck.harness.building.recipe import exact_kernels
from headcheck.harness.errors import RUN_FAILURES
from headcheck.loading import Program, load
from headcheck.reports import words
from headcheck.running import mishaps
from headcheck.suite import design_of

LEVELS = {"attention": "layer", "head": "layer", "multi_head": "layer", "block": "block"}  # by kind, given weights
REFERENCES = {  # for each file, its label and the kinds that are taken from it
    "block.py": ("reference", tuple(LEVELS)),
    "modern/tiled.py": ("tiled reference", ("attention",)),
    "modern/llama.py": ("reference", ("multi_head",)),
}
SCREENING = Options(examples=8, seed=0)


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    job: Callable[[Work, Cpu], Job]
    role: str  # "yours", "reference", "fused" or "unfused"
    subject: Harness | None = None
    path: str = ""
    compiled: bool = False
    cached: bool = False


@dataclass(frozen=True, eq=False)
class Race:
    title: str
    level: str
    contenders: list[Contender]
    subject: Harness | None = None  # the module that sets its design and weights


@dataclass(frozen=True, eq=False)
class Trial:
    race: Race
    shape: Shape
    contender: Contender

    @property
    def name(self) -> str:
        cache = ", cached" if self.contender.cached else ", no cache"
        return self.contender.name + cache * self.shape.decoding

    @property
    def id(self) -> str:
        owner = f" for {self.race.contenders[0].name}" * bool(self.race.subject and not self.contender.subject)
        return f"{self.shape.id}-{self.name}{owner}"


@dataclass(frozen=True)
class Absence:
    """A file or a component that runs in no race."""

    name: str
    path: str
    outcome: str  # "wrong" or "unchecked"
    reason: str


class Lineup:
    def __init__(self, settings: Settings, device: Cpu) -> None:
        self.settings, self.device = settings, device
        self.absences: list[Absence] = []
        self._programs: list[Program] = []
        entrants = [contender for path in settings.paths for contender in self._entrants(path)]
        entrants += [contender for file, row in REFERENCES.items() for contender in _references(file, *row)]
        self.trials = [trial for race in self._races(entrants) for trial in self._trials(race)]

    def diverted(self) -> list[str]:
        """What each implementation would have done to files."""
        said = ((program.path, current_diversion().summary(program.owns)) for program in self._programs)
        return [f"{path}: {summary}" for path, summary in said if summary]

    def _entrants(self, path: str) -> list[Contender]:
        """The components of one implementation that can be timed and pass their checks."""
        names = [Path(other).resolve().name for other in self.settings.paths]
        label = Path(path).resolve().name
        label = words.clean(label if names.count(label) == 1 else Path(path).as_posix())
        try:
            self._programs.append(program := load(path, probes=False))
            found = list(_screened(program, label))
        except Exception as error:  # ours, not the learner's
            found = [Absence(label, path, "unchecked", mishaps.describe(error))]
        self.absences += [entry for entry in found if isinstance(entry, Absence)]
        return [entry for entry in found if isinstance(entry, Contender)]

    def _races(self, entrants: list[Contender]) -> Iterator[Race]:
        kernels = [
            Contender(name, partial(rivals.sdpa, backend), role)
            for role, backends in (("unfused", self.device.unfused), ("fused", self.device.fused))
            for name, backend in backends.items()
        ]
        functions = [form for c in entrants if c.subject and c.subject.weightless for form in self._forms(c)]
        yield Race("Attention on queries, keys and values", "attention", [*functions, *kernels])
        for contender in entrants:
            subject = contender.subject
            if subject is None or subject.weightless:
                continue
            try:
                with guarded(SCREENING.seconds), exact_kernels():
                    name = rivals.rival_of(subject.build(subject.probe.but(masked=False)))
            except RUN_FAILURES as error:
                self.absences.append(Absence(contender.name, contender.path, "unchecked", str(error)))
                continue
            rival = Contender(name, partial(rivals.module, name), "fused")
            title = f"{contender.name} ({words.KINDS[subject.kind]})"
            yield Race(title, LEVELS[subject.kind], [*self._forms(contender), rival], subject)
            yield from _decoding(contender, subject)

    def _forms(self, contender: Contender) -> list[Contender]:
        """As written and, on request, compiled."""
        wanted = contender.name == "reference" or contender.role == "yours"
        if not (self.settings.compile and wanted and contender.subject and not contender.subject.signature.numpy):
            return [contender]
        job = partial(_compiled, contender)
        return [contender, replace(contender, name=f"{contender.name}, compiled", job=job, compiled=True)]

    def _trials(self, race: Race) -> Iterator[Trial]:
        """A learner's code runs at the shapes that it can do, and the others run at all of those."""
        usual = sweep(self.settings, race.level)
        with guarded(SCREENING.seconds):
            own = {
                contender: [bound.fitted(contender.subject, shape) for shape in usual]
                for contender in race.contenders
                if contender.subject and (contender.role == "yours" or race.subject)
            }
        shapes = [shape for fitted in own.values() for shape in fitted] or usual
        for shape in dict.fromkeys(shapes):
            yield from (Trial(race, shape, c) for c in race.contenders if shape in own.get(c, shapes))


def _decoding(contender: Contender, subject: Harness) -> Iterator[Race]:
    """A learner's code with no cache runs too, to show what one would save."""
    with guarded(SCREENING.seconds), exact_kernels():
        driven = decoding.with_cache(subject)
    own = [replace(contender, job=partial(decoding.job, driven), cached=True)] if driven else []
    if subject.causal != "never" and (own or contender.role == "yours"):
        rival = Contender(rivals.COMPOSED, rivals.cached, "fused", cached=True)
        yield Race(f"{contender.name} (decoding)", "decoding", [contender, *own, rival], subject)


def _screened(program: Program, label: str) -> Iterator[Contender | Absence]:
    path, examination = program.path, Examination(program, SCREENING)
    subjects = [subject for subject in examination.subjects if subject.kind in LEVELS]
    if not subjects:
        examination.run(examination.checks[0])
        errors = [finding for finding in examination.report().findings if finding.severity == "error"]
        reason = errors[0].message if errors else "No attention or block was found in it."
        yield Absence(label, path, "wrong" if errors else "unchecked", reason)
    for subject in subjects:
        name = words.clean(f"{subject.name} in {label}")
        results = [examination.run(check) for check in examination.checks if check.subject is subject]
        if any(result.outcome in ("failed", "blocked") for result in results):
            yield Absence(name, path, "wrong", _first_fault(examination, subject))
        elif obstacle := subject.problem or _without_rival(subject):
            yield Absence(name, path, "unchecked", str(obstacle))
        elif not any(result.outcome == "passed" for result in results):
            yield Absence(name, path, "unchecked", results[0].reason)
        else:
            yield Contender(name, partial(bound.job, subject), "yours", subject, path)


def _without_rival(subject: Harness) -> str:
    design = design_of(subject)
    return "" if design.is_plain else f"PyTorch has no layer that does the same work ({design.summary})."


def _first_fault(examination: Examination, subject: Harness) -> str:
    involved = {part.name for part in (subject, *examination.discovery.parts_of(subject))}
    errors = [finding for finding in examination.report().findings if finding.severity == "error"]
    finding = next((finding for finding in errors if finding.component in involved), next(iter(errors), None))
    if finding is None:
        return "It fails its checks."
    return f"{finding.place}: {finding.message}" if finding.place else finding.message


def _references(file: str, label: str, kinds: tuple[str, ...]) -> Iterator[Contender]:
    """They are bound and called in the same way as a learner's code."""
    for subject in discover(load(folders.REFERENCE / file, probes=False), SCREENING.seconds).subjects:
        if subject.kind in kinds:
            name = label if subject.weightless else f"{label} {subject.name}"
            yield Contender(name, partial(bound.job, subject), "reference", subject)


def _compiled(contender: Contender, work: Work, device: Cpu) -> Job:
    torch.compiler.reset()  # past a few shapes of one function, it would stop compiling without a word
    job = contender.job(work, device)
    return replace(job, function=torch.compile(job.function, dynamic=False))
