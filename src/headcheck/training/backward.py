"""A hand-written backward pass, beside the slopes of its own forward pass."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from torch import Tensor

from ..harness import PROBE, Case, Crash, NotApplicable, Unbound
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods
from ..loading import Definition
from ..tracing import Spot
from . import chain
from .calling import normal
from .part import OtherThing, Part, Slip, count
from .passes import FunctionPass, LayerPass, NoOutput, PairPass, Pass, Way
from .watching import after_each_line

_BACKWARD = ("_backward", "_bwd", "_backprop")
# These give another gradient than the forward pass has, on purpose.
_SURROGATES = ".*(straight|revers|quant|surrogate|spik|binar|checkpoint|reduce|parallel|fake).*|ste.*|.*ste"
_STEPS = ((1e-6, 1e-4), (1e-2, 1e-2))  # a step and its tolerance: for float64, and for code that drops to float32


@dataclass(frozen=True)
class Slope:
    """Of one uneven sum of the output, along one drawn direction of one input or weight."""

    name: str
    yours: float  # from the backward pass
    measured: float  # from the forward pass alone
    tolerance: float

    @property
    def agrees(self) -> bool:
        return abs(self.yours - self.measured) <= self.tolerance


class Backward(Part):
    kind = "backward"
    roles = {"off": "lr|learningrate|reg|l2|weightdecay"}  # noqa: RUF012
    style: type[Pass]
    forward: Definition
    _misfit: Crash | None = None

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        own = methods(definition.node).keys()
        if names.matches(_SURROGATES, definition.name):
            return []
        if definition.is_class:
            if "backward" not in own or not own & {"forward", "__call__"}:
                return []
            entries = ["__init__", "forward", "__call__", "setup_context", "backward"]
            part = cls(outline, definition, entries, f"{definition.name}.backward")
            part.style = FunctionPass if "Function" in outline.ancestry(definition) else LayerPass
            return [part]
        stems = [definition.name.removesuffix(suffix) for suffix in _BACKWARD if definition.name.endswith(suffix)]
        found = (outline.named(stem + end, definition) for stem in stems for end in ("_forward", "_fwd", ""))
        if (forward := next((other for other in found if other and not other.is_class), None)) is None:
            return []
        part = cls(outline, definition, beside=forward)
        part.style, part.forward = PairPass, forward
        return [part]

    def bind(self) -> None:
        """Of the ways in which both passes run, one in which they agree, since shapes are a guess."""
        self.settings = {}
        if self.text.calls("round|floor|sign|heaviside") and self.style is FunctionPass:
            raise OtherThing
        if self.text.says("b?float16|half|autocast"):
            raise Unbound("it rounds too coarsely for a slope to be measured")
        clips = [
            any(line.calls("clip.*") for line in lines(self.text))
            for lines in (chain.forward_lines, chain.backward_lines)
        ]
        if clips == [False, True]:
            raise Unbound("its backward pass also clips")
        errors: list[Exception] = []
        running: list[tuple[int, Way]] = []
        arrays = (self.caller.numpy, not self.caller.numpy)
        for way in (Way(*way) for way in product((3, 2, 4, 1), arrays, (False, True), (False, True))):
            if running and not self._is_worth_trying(way, running[0][1]):
                continue
            try:
                self.way = way
                running.append((sum(not slope.agrees for slope in self.slopes(PROBE)), way))
            except (Crash, Unbound, NotApplicable) as error:
                errors.append(error)
            if running and not running[-1][0]:
                break
        if not running:
            self._misfit = self._misfit_among(errors)
            raise self._misfit or errors[0]
        self.way = min(running, key=lambda found: found[0])[1]
        self.most_cases = 10
        self.summary = f"gradients for {', '.join(slope.name for slope in self.slopes(PROBE)[:6])}"

    def _is_worth_trying(self, way: Way, working: Way) -> bool:
        """Not one row, on which a mean is a sum, and not token ids for a layer that takes vectors."""
        same_input = way.other == working.other or self.style is not LayerPass
        return way.axes > 1 and way.numpy == working.numpy and same_input

    def _misfit_among(self, errors: list[Exception]) -> Crash | None:
        """A layer of one input whose backward pass fails on shapes, for every input that its forward pass takes."""
        own = {spot for line in chain.backward_lines(self.text) for spot in line.spots}
        inside = [error for error in errors if isinstance(error, Crash) and own & set(error.spots)]
        of_shapes = [
            crash for crash in inside if names.matches("(?s).*(mismatch|aligned|broadcast|multiplied).*", str(crash))
        ]
        if self.style is not LayerPass or not of_shapes or names.matches(".*(conv|pool|rnn|lstm|gru).*", self.name):
            return None
        forward, backward = (methods(self.definition.node).get(name) for name in ("forward", "backward"))
        takes_one = all(f and len(f.args.args) - len(f.args.defaults) == 2 for f in (forward, backward))
        return of_shapes[0] if takes_one and all(isinstance(error, Crash | NoOutput) for error in errors) else None

    def owns(self, crash: Crash) -> bool:
        return crash is self._misfit or super().owns(crash)

    def start(self, case: Case) -> Pass:
        forward = self.caller.defined(self.forward) if self.style is PairPass else None
        return self.style(self.caller, self.way, case, forward)

    def run(self, case: Case) -> dict[str, Tensor]:
        return self.start(case).gradients()

    def slopes(self, case: Case) -> list[Slope]:
        run = self.start(case)
        gradients = run.gradients()
        if not gradients:
            raise Unbound("headcheck cannot tell where its gradients go")
        if self.style is FunctionPass and run.is_identity():
            raise OtherThing
        slopes = []
        for number, (name, gradient) in enumerate(gradients.items()):
            direction = normal(case.seed + number + 7, *gradient.shape)
            yours = float((gradient * direction).sum())
            slopes.append(Slope(name, yours, *_measure(partial(run.nudged, name, direction), yours)))
        if not any(slope.measured for slope in slopes):  # a staircase has no slope to be true to
            raise OtherThing
        return _without_averaging(slopes, run)

    def in_words(self, case: Case) -> str:
        return count(self.start(case).rows, "row")

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        slopes, run = self.slopes(PROBE), self.start(PROBE)
        if all(slope.agrees for slope in slopes):
            slopes, run = self.slopes(case), self.start(case)
        gradients = run.gradients()
        wrong, right = ([gradients[s.name] for s in slopes if s.agrees == agrees] for agrees in (False, True))
        return Slip(fault, chain.first_wrong_line(self.text, self._record(run), wrong, right, self._true_slopes(run)))

    def _record(self, run: Pass) -> list[tuple[Spot, dict[str, Tensor]]]:
        """The arrays that the backward pass holds after each of its own lines."""
        record: list[tuple[Spot, dict[str, Tensor]]] = []
        own = {spot for line in chain.backward_lines(self.text) for spot in line.spots}

        def look(spot: Spot, variables: dict[str, Any]) -> None:
            if spot in own:
                record.append((spot, chain.arrays_in(variables)))

        with after_each_line(self.caller.program.owns, look):
            run.gradients()
        return record

    def _true_slopes(self, run: Pass) -> list[chain.TrueSlope]:
        """For each value that the forward pass names, found by nudging it as soon as it is made."""
        found = []
        for line in chain.forward_lines(self.text):
            for name in line.bound:
                directions: list[Tensor] = []
                try:
                    slope = _measure(partial(self._nudged_inside, run, line.spots, name, directions))
                except (Crash, NotApplicable):
                    continue
                found += [chain.TrueSlope(name, direction, *slope) for direction in directions[:1]]
        return found

    def _nudged_inside(self, run: Pass, spots: list[Spot], name: str, directions: list[Tensor], step: float) -> float:
        done: list[Any] = []

        def look(spot: Spot, variables: dict[str, Any]) -> None:
            value: Any = variables.get(name)
            if spot in spots and chain.is_floats(value) and not any(value is each for each in done):
                directions.append(normal(1, *value.shape))
                done.append(value + step * (directions[0] if isinstance(value, Tensor) else directions[0].numpy()))
                variables[name] = done[-1]

        with after_each_line(self.caller.program.owns, look):
            return run.total()


def _measure(total: Callable[[float], float], claimed: float | None = None) -> tuple[float, float]:
    """A slope and its tolerance. Float32 can swallow a fine step, so a coarse one may overrule it."""
    found = []
    for step, tolerance in _STEPS:
        if measured := _slope_at(total, step, tolerance):
            found.append(measured)
            if claimed is None or abs(claimed - measured[0]) <= measured[1]:
                return measured
    if not found:
        raise NotApplicable("its forward pass is too rough or too random to have a slope")
    return found[0]


def _slope_at(total: Callable[[float], float], step: float, tolerance: float) -> tuple[float, float] | None:
    """None if two sizes of step disagree, or the slopes to the left and right do: that is noise, or a kink."""
    middle = total(0.0)
    sides = [((total(size) - middle) / size, (middle - total(-size)) / size) for size in (step, step / 3)]
    wide, narrow = ((right + left) / 2 for right, left in sides)
    wide_bend, narrow_bend = (right - left for right, left in sides)  # a smooth curve's shrinks with the step
    allowed = tolerance * max(abs(narrow), 1.0)
    is_smooth = abs(wide - narrow) <= allowed / 4 and abs(3 * narrow_bend - wide_bend) <= allowed
    return (narrow, allowed) if is_smooth else None


def _without_averaging(slopes: list[Slope], run: Pass) -> list[Slope]:
    """Some courses divide every weight's gradient by the size of the batch here, and not in the loss."""
    for rows in (run.rows, run.samples):
        scaled = [
            Slope(s.name, s.yours * rows, s.measured, s.tolerance) if s.name in run.weights else s for s in slopes
        ]
        if all(slope.agrees for slope in scaled) and len(run.weights) > 1:
            return scaled
    return slopes
