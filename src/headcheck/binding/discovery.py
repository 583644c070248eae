"""Finds every component of a program, from the outermost model inwards."""

from __future__ import annotations

import inspect
from collections import Counter
from dataclasses import dataclass, field

import torch

from ..anatomy import dissect
from ..anatomy.ops import CONTRACTIONS, EXPONENTIALS, LIBRARY_NORMS, STATISTICS, constants, is_product
from ..guard import Timeout, guarded
from ..loading import Definition, Program
from ..results import Ignored
from ..tracing import Call, Op, Trace
from . import names
from .builders import builder_for
from .case import PROBE, Size
from .classifying import NoComponent
from .describing import describe
from .design import learn_design
from .errors import DEBUG, Blocked, Crash, Hollow, NotApplicable, Unbound, out_of_time
from .factories import PREFIX, factory_product
from .free_weights import is_weight_name
from .guessing import WRAPPERS, attends, guess_kind, has_waves, only_drives, takes_images
from .outline import Outline
from .outside import judge_from_outside
from .probing import find_calling, first_limits
from .recipe import Recipe, exact_kernels
from .signature import Signature, results_in
from .subject import ATTENTIONS, Subject
from .supply import parameters
from .syntax import word
from .unit import Unit
from .weights import walk, weights_of

# Small parts first: that is the order in which to check them, and to fix them.
KINDS = (
    "softmax", "norm", "feed_forward", "positions", "rope", "attention", "additive", "head", "multi_head", "block",
    "decoder_block", "table_block", "gpt", "encoder", "encoder_decoder",
)  # fmt: skip


@dataclass
class Discovery:
    outline: Outline
    subjects: list[Subject] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    builders: dict[Subject, str] = field(default_factory=dict)
    undone: list[str] = field(default_factory=list)  # the torch setters that the code called

    def parts_of(self, subject: Subject) -> list[Subject]:
        used = self.outline.closure(subject.definition)
        return [
            other
            for other in self.subjects[: self.subjects.index(subject)]
            if other.definition in used or other.definition in subject.calls
        ]


def discover(program: Program, seconds: float, device: str = "cpu", causal: bool | None = None) -> Discovery:
    return _Explorer(Outline(program), seconds, device, causal).explore()


class _Explorer:
    def __init__(self, outline: Outline, seconds: float, device: str, causal: bool | None) -> None:
        self.outline, self.seconds, self.device, self.causal = outline, seconds, device, causal
        self.found = Discovery(outline)
        self.settled: dict[Definition, Subject | str] = {}  # a subject, or why it is ignored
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
        subjects = [found for found in self.settled.values() if isinstance(found, Subject)]
        subjects.sort(key=lambda s: (KINDS.index(s.kind), len(outline.closure(s.definition))))
        shared = Counter(subject.name for subject in subjects)
        for subject in subjects:
            subject.name += f" ({subject.definition.place.file})" * (shared[subject.name] > 1)
        self.found.subjects = subjects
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
            return not any(isinstance(self.settled.get(heir), Subject) for heir in heirs)
        used = any(definition in self.outline.closure(d)[1:] for d in self.settled)
        return (
            not used
            or meant in ("softmax", "norm")
            or (meant not in ("rope", "positions") and definition not in self.executed)
        )

    def _explore_root(self, definition: Definition, meant: str, factory: Definition | None) -> None:
        dtype = torch.float32 if self.device.startswith("mps") else torch.float64
        makers = (
            [None]
            if factory is None
            else [factory, None]
            if _takes_parts(self.outline, definition, factory)
            else [None, factory]
        )
        first = None
        for maker in makers:
            subject = Subject(
                definition, Recipe(self.outline, definition, maker, {}, dtype, self.device), meant, definition.name
            )
            subject.limits = first_limits(subject)
            self._bind(subject, meant, None)
            first = first or (subject, self.settled[definition])
            if not isinstance(subject.problem, Unbound):
                break
        else:
            assert first is not None
            subject, self.settled[definition] = first
        if subject.problem is not None:
            self.suspects.update(self.outline.closure(subject.recipe.factory or definition))
        if subject.runs:
            self._explore_parts(subject)

    def _bind(self, subject: Subject, meant: str, call: Call | None) -> None:
        definition = subject.definition
        self.settled[definition] = subject
        subject.weightless = subject.kind in ("softmax", "rope", "positions") or (
            subject.kind == "attention" and call is not None
        )
        try:
            if definition.problem is not None:
                raise (
                    Unbound(definition.problem.message)
                    if definition.problem.kind in ("missing-import", "refused")
                    else Blocked(definition.problem.message)
                )
            with guarded(self.seconds) as undone, exact_kernels():
                if call is None:
                    _weigh(subject)
                find_calling(subject, call)
                subject.runs = True
                try:
                    learn_design(subject, meant, call, self.causal)
                    describe(subject)
                except Unbound as reason:
                    if subject.stumble or not subject.kind:
                        raise
                    judge_from_outside(subject, reason)
            self.found.undone += undone
        except NoComponent as reason:
            self.settled[definition], subject.kind = str(reason), ""
        except Timeout as timeout:
            subject.problem, subject.runs = out_of_time(timeout, self.seconds, self.outline.program), False
            self.seconds = min(self.seconds, 3.0)  # its parts will be held up in the same place
        except (Crash, Hollow, Unbound, Blocked, NotApplicable) as problem:
            subject.problem = Unbound(str(problem)) if isinstance(problem, NotApplicable) else problem
        except Exception as error:  # ours, not the learner's
            if DEBUG:
                raise
            subject.problem = Unbound(f"headcheck could not follow this code ({type(error).__name__}: {error}).")
        if isinstance(subject.problem, (Unbound, Hollow)) and subject.stumble is not None:
            subject.problem = subject.stumble
        if subject.problem is not None:
            self._settle_problem(subject, meant)

    def _settle_problem(self, subject: Subject, meant: str) -> None:
        if not subject.runs or not subject.kind:
            subject.kind = (
                "attention" if subject.weightless and meant in ATTENTIONS else meant or subject.kind or "block"
            )
        if reason := self._excuse(subject, meant):
            self.settled[subject.definition] = reason
        elif isinstance(subject.problem, Unbound) and not subject.runs and subject.definition.problem is None:
            self.found.builders[subject] = builder_for(subject)

    def _excuse(self, subject: Subject, meant: str) -> str:
        """Why a definition that could not be bound is no loss, if it is none."""
        definition, problem = subject.definition, subject.problem
        endless = isinstance(getattr(problem, "error", None), Timeout)
        if isinstance(problem, (Crash, Unbound)) and not (subject.runs or endless) and definition in self.executed:
            return "checked as a part of the model that uses it"
        if subject.root is not None:
            return ""
        if takes_images(self.outline, definition, meant):
            return "no part of a transformer over tokens"
        return "training code" if isinstance(problem, Unbound) and only_drives(self.outline, definition) else ""

    def _excuse_wrappers(self) -> None:
        """A class that cannot be built, and only holds a model that can, is a task or a loader round that model."""
        models = {
            d for d, found in self.settled.items() if isinstance(found, Subject) and found.runs and found.is_model
        }
        for definition, found in self.settled.items():
            held = [used.name for used in self.outline.closure(definition)[1:] if used in models]
            unbuilt = isinstance(found, Subject) and isinstance(found.problem, Unbound) and not found.runs
            if unbuilt and len(held) == 1 and not attends(definition):
                self.settled[definition] = f"it wraps {held[0]}, which is checked alone"

    def _explore_parts(self, root: Subject) -> None:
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
        rotated = _between_projection_and_scores(trace, root.signature)
        calls = [(call, definitions.get(call.code if call.owner is None else type(call.owner))) for call in trace.calls]
        for call, definition in calls:
            if definition is None or definition is root.definition:
                continue
            if call.results:
                self.executed.add(definition)
            for outer, user in calls:
                if (
                    user in self.settled
                    and outer in call.outwards()
                    and isinstance(found := self.settled[user], Subject)
                ):
                    found.calls.add(definition)
            is_entry = call.parent is not None and call.parent.owner is not call.owner
            is_lost = id(call.owner) not in paths and weights_of(call.owner)  # made anew, with weights, at each call
            if definition in self.settled or (call.owner is not None and (is_lost or not is_entry)):
                continue
            kind = self._kind_at_work(definition, call, [op for op in trace.ops if call.holds(op)], rotated)
            if kind is not None:
                part = Subject(
                    definition, root.recipe, kind, definition.name, root, paths.get(id(call.owner), ()), call.code
                )
                part.limits = root.limits
                self._bind(part, kind, call)

    def _kind_at_work(self, definition: Definition, call: Call, ops: list[Op], rotated: set[Op]) -> str | None:
        """What a call looks like from its steps. An empty kind is left for its anatomy to tell."""
        live = [value for value in call.values.values() if value.live]
        steps = {op.name for op in ops if op.live_inputs}
        learned = any(value.learned for op in ops for value in op.inputs)
        passes_code = any(callable(given) and "drop" not in name for name, given in call.arguments.items())
        if names.matches(WRAPPERS, definition.name) or passes_code or not call.results:
            return None
        tokens = [value for value in live if "int" in str(value.data.dtype)]
        if tokens and len(tokens) < len(live):
            self.settled[definition] = "checked as a part of the whole model"
            return None
        if (
            not learned
            and has_waves(self.outline, definition)
            and not steps & CONTRACTIONS
            and not rotated.intersection(ops)
        ):
            adds = call.results[0].data.ndim > 1 and not names.matches(".*(rope|rotary|freq|angle).*", definition.name)
            return "positions" if adds and definition.is_class and len(call.results) == 1 else None
        if not live:
            return None
        if guess_kind(self.outline, definition) == "additive":
            return None
        if not learned and ("sdpa" in steps or sum(map(is_product, ops)) > 1):
            return "attention" if len(live) == 3 else None
        if not learned and any(op in rotated and op.name == "mul" and constants(op) for op in ops):
            return "rope"
        same_size = len(set(live)) == 1 and call.results[0].size == live[0].size
        if not learned and same_size and steps & EXPONENTIALS and not steps & CONTRACTIONS:
            return "softmax" if "softmax" in definition.name.lower() or {"exp", "sum"} <= steps else None
        return (
            ""
            if (learned and steps & (CONTRACTIONS | {"sdpa"})) or (same_size and steps & (STATISTICS | LIBRARY_NORMS))
            else None
        )


def _identity(defined: object) -> object:
    return defined if isinstance(defined, type) else getattr(inspect.unwrap(defined), "__code__", None)  # type: ignore[arg-type]


def _between_projection_and_scores(trace: Trace, signature: Signature) -> set[Op]:
    array = next(iter(results_in(trace.result)[signature.result :]), None)
    output = None if array is None else trace.value_of(array)
    attentions = dissect(trace, output).attentions if output is not None and output.live else []
    return {op for part in attentions for role in part.sources if part.projections[role] for op in part.paths[role]}


def _takes_parts(outline: Outline, definition: Definition, factory: Definition) -> bool:
    """Whether the factory builds more than the class can build for itself, or was written for headcheck."""
    return factory.name.startswith(PREFIX) or len(outline.closure(factory)) > len(outline.closure(definition)) + 1


def _weigh(subject: Subject) -> None:
    """Tell attention on queries, keys and values from attention that has weights."""
    if subject.kind not in ("attention", "head", "multi_head", "positions", "rope"):
        return
    try:
        root = subject.recipe.build(Size(PROBE.heads, PROBE.head_size, PROBE.layers, PROBE.context)).root
    except (Crash, Unbound):
        return
    function = getattr(root, "forward", root)
    wanted = list(parameters(function)) if callable(function) else []
    takes_weights = any(
        names.role_in(names.ARGUMENTS, n) is None and is_weight_name(subject.recipe.outline, subject.definition, n)
        for n in wanted[1:]
    )
    has_weights = takes_weights or bool(weights_of(root))
    if subject.kind in ("positions", "rope"):
        if has_weights:
            raise NoComponent("a learned table, which is checked in the model that uses it")
        if subject.kind == "rope" and wanted and names.matches(names.TABLE_ARGUMENTS, wanted[0]):
            raise NoComponent("a table of angles, which is checked in the attention that uses it")
    elif not has_weights and len(wanted) > 2:
        subject.kind, subject.weightless = "attention", True
