"""Finds every component of a program, from the outermost model inwards."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import nn

from ..guard import Timeout, guarded
from ..kinds import ATTENTIONS, KINDS
from ..loading import Definition, LiveProgram, Program
from ..results import Ignored
from ..tracing import Call
from .building.factories import PREFIX, factory_product
from .building.free_weights import weights_taken
from .building.live import LiveRecipe
from .building.recipe import Recipe, exact_kernels
from .building.supply import parameters
from .case import PROBE, Size
from .errors import DEBUG, Blocked, Crash, Hollow, NotApplicable, Unbound, out_of_time
from .harness import Harness
from .intent.at_work import OF_THE_WHOLE, between_projection_and_scores, kind_at_work, takes_a_side_stream
from .intent.classifying import NoComponent
from .intent.guessing import attends, guess_kind, only_drives, takes_images
from .probing.blaming import fails_on_its_default
from .probing.builders import builder_for
from .probing.calls import find_calling, first_limits
from .probing.learning import learn
from .text import names
from .text.outline import Outline
from .text.syntax import word
from .unit import Unit
from .weights import walk, weights_of


@dataclass
class Discovery:
    outline: Outline
    subjects: list[Harness] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    builders: dict[Definition, str] = field(default_factory=dict)
    calls: dict[Definition, set[Definition]] = field(default_factory=dict)  # what each was seen to call
    undone: list[str] = field(default_factory=list)  # the torch setters that the code called

    def parts_of(self, subject: Harness) -> list[Harness]:
        used = self.outline.closure(subject.definition)
        return [
            other
            for other in self.subjects[: self.subjects.index(subject)]
            if other.definition in used or other.definition in self.calls.get(subject.definition, ())
        ]


def discover(
    program: Program, seconds: float, device: str = "cpu", causal: bool | None = None, parts: bool = True
) -> Discovery:
    """Without `parts`, only the outermost components are found."""
    return _Explorer(Outline(program), seconds, device, causal, parts).explore()


def discover_live(program: LiveProgram, model: nn.Module, seconds: float, device: str = "cpu") -> Discovery:
    """A live model is one component. Its parts are judged as its stages."""
    outline, definition = Outline(program), program.root
    explorer = _Explorer(outline, seconds, device, None)
    layers = {type(module) for module in model.modules()}
    meant = guess_kind(outline, definition) or ""
    if meant != "vision":
        meant = (
            "vision"
            if nn.Conv2d in layers
            else "gpt"
            if any(issubclass(kind, nn.Embedding) for kind in layers)
            else meant
        )
    recipe = LiveRecipe(outline, definition, dtype=_precision(device), device=device, model=model)
    explorer.bind(Harness(definition, program.path, meant, recipe), meant, None)
    found = explorer.settled[definition]
    if isinstance(found, str):
        return Discovery(outline, ignored=[Ignored(program.path, found, definition.place)])
    return Discovery(outline, [found], undone=explorer.found.undone)


def _precision(device: str) -> torch.dtype:
    return torch.float32 if device.startswith("mps") else torch.float64


class _Explorer:
    def __init__(self, outline: Outline, seconds: float, device: str, causal: bool | None, parts: bool = True) -> None:
        self.outline, self.seconds, self.device, self.causal, self.parts = outline, seconds, device, causal, parts
        self.found = Discovery(outline)
        self.settled: dict[Definition, Harness | str] = {}  # a subject, or why it is ignored
        self.executed: set[Definition] = set()  # called by a model that works
        self.suspects: set[Definition] = set()  # used by a model that does not

    def explore(self) -> Discovery:
        outline = self.outline
        factories = {product: d for d in reversed(outline.definitions) if (product := factory_product(outline, d))}
        for definition in sorted(outline.definitions, key=lambda d: -len(outline.closure(factories.get(d) or d))):
            meant = guess_kind(outline, definition, factories.get(definition))
            if definition not in self.settled and meant and self._stands_alone(definition, meant):
                self._explore_root(definition, meant, factories.get(definition))
        self._excuse_wrappers()
        subjects = [found for found in self.settled.values() if isinstance(found, Harness)]
        subjects.sort(key=lambda s: (KINDS.index(s.kind), len(outline.closure(s.definition))))
        shared = Counter(subject.name for subject in subjects)
        self.found.subjects = [
            s.but(name=f"{s.name} ({s.definition.place.file})") if shared[s.name] > 1 else s for s in subjects
        ]
        for definition in outline.definitions:
            reason = self.settled.get(
                definition, "no part of a transformer" * (definition.is_class and definition.primary)
            )
            if isinstance(reason, str) and reason:
                self.found.ignored.append(Ignored(definition.name, reason, definition.place))
        return self.found

    def _stands_alone(self, definition: Definition, meant: str) -> bool:
        if not definition.primary and definition not in self.suspects:
            return False
        if definition.is_class:
            heirs = [d for d in self.outline.definitions if definition.name in map(word, getattr(d.node, "bases", []))]
            return not any(isinstance(self.settled.get(heir), Harness) for heir in heirs)
        used = any(definition in self.outline.closure(d)[1:] for d in self.settled)
        return (
            not used
            or meant in ("softmax", "norm")
            or (meant not in ("rope", "positions") and definition not in self.executed)
        )

    def _explore_root(self, definition: Definition, meant: str, factory: Definition | None) -> None:
        dtype = _precision(self.device)
        makers = (
            [None]
            if factory is None
            else [factory, None]
            if _takes_parts(self.outline, definition, factory)
            else [None, factory]
        )
        tried = []
        for maker in makers:
            subject = Harness(
                definition, definition.name, meant, Recipe(self.outline, definition, maker, {}, dtype, self.device)
            )
            tried.append((self.bind(subject.but(limits=first_limits(subject)), meant, None), self.settled[definition]))
            if not isinstance(tried[-1][0].problem, Unbound):
                break
        subject, self.settled[definition] = tried[0] if isinstance(tried[-1][0].problem, Unbound) else tried[-1]
        if subject.problem is not None:
            self.suspects.update(self.outline.closure(subject.recipe.factory or definition))
        if subject.runs and self.parts:
            self._explore_parts(subject)
        elif subject.runs:
            self.settled = dict.fromkeys(self.outline.closure(subject.recipe.factory or definition), "") | self.settled

    def bind(self, subject: Harness, meant: str, call: Call | None) -> Harness:
        """Learn all that can be learnt of it, and note it as settled."""
        definition, failure = subject.definition, None
        bare = subject.kind in ("softmax", "rope", "positions") or (subject.kind == "attention" and call is not None)
        subject = subject.but(weightless=bare)
        try:
            if definition.problem is not None:
                absent = definition.problem.kind in ("missing-import", "refused")
                raise (Unbound if absent else Blocked)(definition.problem.message)
            with guarded(self.seconds) as undone, exact_kernels():
                subject = find_calling(subject if call else _weighed(subject), call)
                for learnt in learn(subject, meant, call, self.causal) if subject.runs else ():
                    subject = learnt
            self.found.undone += undone
        except NoComponent as reason:
            self.settled[definition] = str(reason)
            return subject.but(kind="")
        except Timeout as timeout:
            subject, failure = subject.but(runs=False), out_of_time(timeout, self.seconds, self.outline.program)
            self.seconds = min(self.seconds, 3.0)  # its parts will be held up in the same place
        except (Crash, Hollow, Unbound, Blocked, NotApplicable) as problem:
            failure = Unbound(str(problem)) if isinstance(problem, NotApplicable) else problem  # type: ignore[assignment]
        except Exception as error:  # ours, not the learner's
            if DEBUG:
                raise
            failure = Unbound(f"headcheck could not follow this code ({type(error).__name__}: {error}).")
        if failure or subject.failure:
            return self._settle_failure(subject, failure or subject.failure, meant)
        self.settled[definition] = subject
        return subject

    def _settle_failure(self, subject: Harness, failure: Exception | None, meant: str) -> Harness:
        kind = subject.kind
        if not subject.runs or not kind:
            kind = "attention" if subject.weightless and meant in ATTENTIONS else meant or kind or "block"
        stumbled = isinstance(failure, (Unbound, Hollow)) and subject.stumble is not None
        subject = subject.but(kind=kind, failure=subject.stumble if stumbled else failure)
        self.settled[subject.definition] = self._excuse(subject, meant) or subject
        if type(subject.problem) is Unbound and not subject.runs and subject.definition.problem is None:
            self.found.builders[subject.definition] = builder_for(subject)
        return subject

    def _excuse(self, subject: Harness, meant: str) -> str:
        """Why a definition that could not be bound is no loss, if it is none."""
        definition, problem = subject.definition, subject.problem
        certain = isinstance(getattr(problem, "error", None), Timeout) or fails_on_its_default(subject)
        if isinstance(problem, (Crash, Unbound)) and not (subject.runs or certain) and definition in self.executed:
            return "checked as a part of the model that uses it"
        if subject.root is not None:
            return ""
        if meant != "vision" and takes_images(self.outline, definition):
            return "no part of a transformer over tokens"
        return "training code" if isinstance(problem, Unbound) and only_drives(self.outline, definition) else ""

    def _excuse_wrappers(self) -> None:
        """A class that cannot be built, and only holds a model that can, is a task or a loader round that model."""
        models = {
            d for d, found in self.settled.items() if isinstance(found, Harness) and found.runs and found.is_model
        }
        for definition, found in self.settled.items():
            held = [used.name for used in self.outline.closure(definition)[1:] if used in models]
            unbuilt = isinstance(found, Harness) and isinstance(found.problem, Unbound) and not found.runs
            if unbuilt and len(held) == 1 and not attends(definition):
                self.settled[definition] = f"it wraps {held[0]}, which is checked alone"

    def _explore_parts(self, root: Harness) -> None:
        try:
            with guarded(self.seconds), exact_kernels():
                unit = Unit(root, root.fit(root.probe))
                trace = unit.trace(unit.input())
        except (Crash, Timeout):
            return
        build = unit.instance.build
        definitions = {
            _identity(build.namespace.get(d.key)): d for d in self.outline.definitions if build.namespace.get(d.key)
        }
        paths = {id(member): path for path, member, _ in walk(build.root)}
        rotated = between_projection_and_scores(trace, root.signature)
        calls = [(call, definitions.get(call.code if call.owner is None else type(call.owner))) for call in trace.calls]
        for call, definition in calls:
            if definition is None or definition is root.definition:
                continue
            if call.results:
                self.executed.add(definition)
            for outer, user in calls:
                if user is not None and outer in call.outwards():
                    self.found.calls.setdefault(user, set()).add(definition)
            is_entry = call.parent is not None and call.parent.owner is not call.owner
            is_hook = call.code is not None and re.fullmatch("_[a-z].*", call.code.co_name)  # a library calls it
            is_lost = id(call.owner) not in paths and weights_of(call.owner)  # made anew, with weights, at each call
            if definition in self.settled or (call.owner is not None and (is_lost or is_hook or not is_entry)):
                continue
            kind = kind_at_work(self.outline, definition, call, [op for op in trace.ops if call.holds(op)], rotated)
            alike = (other for other in trace.calls if other.code is call.code)
            if kind == OF_THE_WHOLE or (kind == "" and root.kind == "gpt" and any(map(takes_a_side_stream, alike))):
                self.settled[definition] = OF_THE_WHOLE
            elif kind is not None:
                path = paths.get(id(call.owner), ())
                self.bind(
                    Harness(definition, definition.name, kind, root.recipe, root.limits, root, path, call.code),
                    kind,
                    call,
                )


def _identity(defined: object) -> object:
    return defined if isinstance(defined, type) else getattr(inspect.unwrap(defined), "__code__", None)  # type: ignore[arg-type]


def _takes_parts(outline: Outline, definition: Definition, factory: Definition) -> bool:
    """Whether the factory builds more than the class can build for itself, or was written for headcheck."""
    return factory.name.startswith(PREFIX) or len(outline.closure(factory)) > len(outline.closure(definition)) + 1


def _weighed(subject: Harness) -> Harness:
    """Tell attention on queries, keys and values from attention that has weights."""
    if subject.kind not in ("attention", "head", "multi_head", "positions", "rope"):
        return subject
    try:
        root = subject.recipe.build(Size.of(PROBE)).root
    except (Crash, Unbound):
        return subject
    function = getattr(root, "forward", root)
    wanted = list(parameters(function)) if callable(function) else []
    has_weights = weights_of(root) or (wanted and weights_taken(subject.recipe.outline, subject.definition, function))
    if subject.kind in ("positions", "rope"):
        if has_weights:
            raise NoComponent("a learned table, which is checked in the model that uses it")
        if subject.kind == "rope" and wanted and names.matches(names.TABLE_ARGUMENTS, wanted[0]):
            raise NoComponent("a table of angles, which is checked in the attention that uses it")
    elif not has_weights and len(wanted) > 2:
        return subject.but(kind="attention", weightless=True)
    return subject
