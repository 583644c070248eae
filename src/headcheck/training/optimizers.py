"""Optimisers: subclasses of PyTorch's, plain classes with a `step`, and functions that take one step."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from ..harness import PROBE, Case, Crash, Unbound
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods
from ..loading import Definition
from . import updates
from .calling import normal, to_array, to_tensor
from .part import OtherThing, Part, Slip, close, count, first_that_works
from .updates import Course, Settings

_AROUND = (
    "(my|custom|manual|simple|naive|plain|basic|numpy|np|scratch|from|own|optimi[sz]er|optim|opt|step|update|impl)*"
)
_FAMILIES = {
    "AdamW": "adamw",
    "Adam": "adam",
    "SGD": "(sgd|momentum|with)+",
    "RMSprop": "rmsprop",
    "Adagrad": "adagrad",
}
_NAMES = "(?!.*(sched|config|warmup|noam)).*(adam|sgd|rmsprop|ada(grad|delta|factor)|lion|muon|momentum|optimi).*"
_STATE_MAKERS = "(init|make|create|new).*(adam|opt|state).*|(adam|opt).*init.*"
_ENTRIES = ("step", "update", "apply_gradients")
# Operations that none of the formulas has.
_OTHER_OPERATIONS = "sign|cl(amp|ip).*|.*norm|max(imum)?|min(imum)?|a?(rc)?tan2?h?|where|mean|rand.*|cos|exp|abs|sum"
_OTHER_WORDS = "b?float16|half|warmup.*|.*schedule.*"
_CARRIED = ("first", "second", "state")


@dataclass(frozen=True)
class _Way:
    numpy: bool
    container: Any  # list, dict, or None for one array alone


class Optimizer(Part):
    kind = "optimizer"
    roles = {  # noqa: RUF012
        "parameters": "(model)?(params?|parameters?|weights?)(list|dict)?|ps?|w|theta|x",
        "gradients": "(grads?|gradients?)(list|dict)?|gs?|(d|grad|gradwrt)(w|x|theta)",
        "model": "model|net|module",
        "rate": "lr|learningrate|eta|stepsize|rate",
        "betas": "betas",
        "beta1": "b(eta)?1|beta|momentum|mu",
        "beta2": "b(eta)?2|rho|decayrate",
        "eps": "eps|epsilon",
        "decay": "weightdecay(rate)?|wd|lam|lambd|lambda|lamb|lmbda|l2",
        "step": "t|step(num|count)?|timestep|it|iter(ation)?",
        "first": "ms?|expavgs?|m1|firstmoments?",
        "second": "vs?|expavgsqs?|m2|secondmoments?|velocity|velocities|bufs?",
        "state": "(opt)?state",
        "closure": "closure",
    }

    family = ""  # a key of `_FAMILIES`, if its name says so

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        named = names.matches(_NAMES, definition.name)
        if not definition.is_class:
            takes = {names.role_in(cls.roles, argument.arg) for argument in definition.node.args.args}  # type: ignore[union-attr]
            steps = names.matches(".*(step|update).*", definition.name) and "parameters" in takes
            makers = (d for d in outline.definitions if not d.is_class and names.matches(_STATE_MAKERS, d.name))
            part = cls(outline, definition, beside=next(makers, None) if "state" in takes else None)
            return [part] if named and (steps or {"parameters", "gradients"} <= takes) else []
        entry = next((name for name in _ENTRIES if name in methods(definition.node)), None)
        if entry is None or any(definition.name in outline.ancestry(other) for other in outline.definitions):
            return []
        part = cls(outline, definition, ["__init__", entry])
        is_one = named or "Optimizer" in outline.ancestry(definition) or (entry == "step" and part.text.says("grads?"))
        return [part] if is_one and not part.text.says("backward") else []

    def bind(self) -> None:
        target, is_class = self.caller.target, self.definition.is_class
        self._entry = next(name for name in _ENTRIES if hasattr(target, name)) if is_class else ""
        self.settings = self.caller.settings(*([target, getattr(target, self._entry)] if is_class else [target]))
        if not (self.takes("parameters") or self.takes("model")):
            raise OtherThing
        if "alpha" in self.settings:  # the rate in Adam's paper, and a beta in PyTorch's RMSprop
            role = "rate" if not self.takes("rate") else "beta2" if "rms" in self.definition.name.lower() else ""
            self.caller.roles |= {role: f"{self.roles[role]}|alpha"} if role else {}
        if not self.takes("rate"):
            raise Unbound("it takes no learning rate")
        if self.takes("first") + self.takes("second") and self.takes("beta1") + self.takes("betas") == 0:
            raise Unbound("it takes moments, and no betas")
        around = {name: f"{_AROUND}({pattern}){_AROUND}" for name, pattern in _FAMILIES.items()}
        self.family = names.role_in(around, self.definition.name) or ""
        self._is_torchs = is_class and issubclass(target, torch.optim.Optimizer)
        arrays = (self.caller.numpy, not self.caller.numpy) if self.takes("gradients") else (False,)
        containers = (list,) if self._is_torchs else (list, dict, None)
        first_that_works([_Way(*way) for way in product(arrays, containers)], self._try)
        self.has_formula = self._has_formula()
        self.summary = self.family if self.has_formula else "no formula for it, so only the laws are checked"

    def _try(self, way: _Way) -> None:
        self.way = way
        course = self.course(PROBE)
        if not self.steps(course).any() and not self._is_torchs:
            raise Unbound("headcheck cannot tell where its new weights go")

    def _has_formula(self) -> bool:
        """Its name says which, and it has no other ingredient, or none that shows."""
        needed = {"Adam": ("beta1", "beta2"), "RMSp": ("beta2",)}.get(self.family[:4], ())
        if not self.family or not (self.takes("betas") or all(map(self.takes, needed))):
            return False
        text, course = self.text, self.course(PROBE)
        switched = any(names.matches(".*(bias|correct).*", name) for name in self.settings)
        scheduled = self.family == "SGD" and (text.says("r?sqrt|pow") or text.has(ast.Pow, ast.Div))
        new = text.calls(_OTHER_OPERATIONS) or text.says(_OTHER_WORDS) or text.numbers - {0.5, 2}
        if not (new or self.extras or switched or scheduled):
            return True
        yours = self.steps(course)
        slipped = self.family.startswith("Adam") and not switched and updates.is_plain_slip(course, yours)
        return slipped or close(yours, self.expected(course, yours))

    def owns(self, crash: Crash) -> bool:
        """PyTorch fixes how its optimisers are called."""
        if super().owns(crash):
            return True
        if not self.family:
            return False
        at_odds = crash.refusal or "cuda" in str(crash).lower() or getattr(crash.error, "name", "") in self.settings
        stepping = any(line.function != "__init__" and line.spot in crash.spots for line in self.text.lines)
        return stepping and not at_odds and (self._is_torchs or isinstance(crash.error, ZeroDivisionError))

    @property
    def remembers(self) -> bool:
        says_so = any(names.matches("betas|b(eta)?[12]|momentum", name) for name in self.settings)
        return says_so or self.family not in ("", "SGD")

    def course(self, case: Case) -> Course:
        """Matrices only, since many optimisers treat vectors apart. No gradient is near 0, where epsilon shows."""
        shapes = [(case.length + 1, case.keys + 1), (3, case.batch + 1)][: 1 + bool(self.way.container)]
        steps = range(3 + case.layers)
        drawn = [[normal(case.seed + 10 * t + n, *shape).float() for n, shape in enumerate(shapes)] for t in steps]
        beta1 = (0.8, 0.7)[case.seed % 2] if self.takes("beta1") or self.takes("betas") else 0.0
        settings = Settings(0.1 * case.magnitude, beta1, (0.95, 0.99)[case.keys % 2])
        return Course(drawn[0], [[g + g.sign() / 2 for g in gradients] for gradients in drawn[1:]], settings)

    def run(self, case: Case) -> Tensor:
        return self.steps(self.course(case))

    def start(self, weights: Sequence[Tensor], settings: Settings) -> Run:
        return Run(self, weights, settings)

    def steps(self, course: Course) -> Tensor:
        """The change of every weight at every step, in units of the rate: (steps, weights)."""
        return course.follow(self.start(course.weights, course.settings).step)

    def expected(self, course: Course, nearest: Tensor) -> Tensor:
        """The steps of `torch.optim`, in the nearest valid form."""
        every = list(updates.valid_steps(self.family, course))
        return next((each for each in every if close(nearest, each)), every[0])

    def steps_with_decay_added(self, course: Course, form: str) -> Tensor:
        """Its own steps without decay, with the decay added by us: "before", "after" or "to the gradient"."""
        run, decay = self.start(course.weights, replace(course.settings, decay=0.0)), course.settings.decay
        kept = 1 - course.settings.rate * decay

        def step(gradients: Sequence[Tensor]) -> list[Tensor]:
            run.shrink(kept if form == "before" else 1.0)
            coupled = [g + decay * w.float() for g, w in zip(gradients, run.weights, strict=True)]
            run.step(coupled if form == "to the gradient" else gradients)
            run.shrink(kept if form == "after" else 1.0)
            return run.weights

        return course.follow(step)

    def in_words(self, case: Case) -> str:
        course = self.course(case)
        return f"{count(len(course.weights), 'weight tensor')}, {count(len(course.gradients), 'step')}"

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        course = self.course(case)
        if "settings" in check:
            return Slip(None, None)
        if "decay" in check:
            course = course.but(decay=0.5)
            coupled = close(self.steps(course), self.steps_with_decay_added(course, "to the gradient"))
            line = self.text.where(lambda line: line.says(self.roles["decay"]) and line.computes)
            return Slip("weight-decay-coupled" if coupled else None, line)
        slip = "both moments" if fault else ""
        if self.family.startswith("Adam") and self.has_formula:
            slip = updates.adam_slip(course, self.steps(course)) or slip
        if slip == "step count" and not self.text.where(updates.corrects):
            slip = "correction"
        return Slip(updates.FAULTS.get(slip), updates.line_of(slip, self.text))

    def crashed(self, crash: Crash) -> Slip:
        """At a step count of 0, the correction is 0."""
        spot = updates.line_of("correction", self.text)
        is_near = spot and crash.spots and self.text.where(lambda line: line.spot in crash.spots and line.has(ast.Div))
        if isinstance(crash.error, ZeroDivisionError) and self.family.startswith("Adam") and is_near:
            return Slip(updates.FAULTS["correction"], spot)
        return super().crashed(crash)


class Run:
    """One optimiser, with its weights, from its first step on."""

    def __init__(self, part: Optimizer, weights: Sequence[Tensor], settings: Settings) -> None:
        self._part, self._numpy = part, part.way.numpy
        model = nn.ParameterList(weight.clone() for weight in weights)
        self._arrays: list[Any] = [to_array(w, self._numpy) for w in weights] if part.takes("gradients") else [*model]
        self._gradients, first, second = ([to_array(0 * w, self._numpy) for w in weights] for _ in range(3))
        counts_itself = any(line.says(part.roles["step"]) and line.adds_one for line in part.text.lines)
        held = {"parameters": self._arrays, "gradients": self._gradients, "first": first, "second": second}
        self._values: dict[str, Any] = {role: self._contained(arrays) for role, arrays in held.items()} | {
            "model": model, "state": {}, "step": 0 if counts_itself else 1, "rate": settings.rate, "eps": 1e-8,
            "beta1": settings.beta1, "beta2": settings.beta2, "betas": (settings.beta1, settings.beta2),
            "decay": settings.decay or 1e-12,  # some refuse 0
        }  # fmt: skip
        if part.text.beside:
            self._values["state"] = part.caller.call(part.caller.defined(part.text.beside), self._values)
        self._step = part.caller.target
        if part.definition.is_class:
            self._step = getattr(part.caller.call(self._step, self._values), part._entry)

    def _contained(self, arrays: list[Any]) -> Any:
        container = self._part.way.container
        return {f"w{n}": a for n, a in enumerate(arrays)} if container is dict else arrays if container else arrays[0]

    def _held(self, role: str) -> list[Any]:
        held = self._values[role]
        return list(held.values()) if isinstance(held, Mapping) else list(held) if self._part.way.container else [held]

    @property
    def weights(self) -> list[Tensor]:
        return [to_tensor(array) for array in self._held("parameters")]

    def shrink(self, factor: float) -> None:
        with torch.no_grad():
            for array in self._held("parameters"):
                array *= factor

    def step(self, gradients: Sequence[Tensor]) -> list[Tensor]:
        """Returns the new weights."""
        part = self._part
        for array, held, gradient in zip(self._arrays, self._gradients, gradients, strict=True):
            held[...] = to_array(gradient.float(), self._numpy)
            if isinstance(array, nn.Parameter):
                array.grad = gradient.float().clone()
        result = part.caller.call(self._step, self._values)
        self._values["step"] += 1
        if result is not None and part.takes("gradients"):
            self._take_back(result if isinstance(result, tuple) else (result,))
        if [weight.shape for weight in self.weights] != [gradient.shape for gradient in gradients]:
            raise Unbound("headcheck cannot tell where its new weights go")
        return self.weights

    def _take_back(self, results: tuple[Any, ...]) -> None:
        """A step in the functional style returns the new weights and state."""
        part = self._part
        said = part.text.returned(part._entry)
        for name, value in zip(said + [""] * len(results), results, strict=False):
            plain = names.plain(name).removeprefix("new").removeprefix("next").removeprefix("updated")
            role = part.caller.role(plain.removesuffix("new").removesuffix("next"))
            if role in _CARRIED or role == "parameters" or (value is results[0] and plain in ("", "out")):
                self._values[role or "parameters"] = value
            elif role != "step":
                raise Unbound("headcheck cannot tell what it returns")
