"""Learning-rate schedules: a function of the step, a factory of one, or an object that steps an optimiser."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..harness import PROBE, Case, NotApplicable, Unbound
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods, nodes, word, words
from ..loading import Definition
from .calling import to_tensor
from .part import OtherThing, Part, Slip

_NAMES = (
    "(?!.*(noise|beta|diffusion|temperature|dropout|momentum|batch|find|config|mask|weightdecay|similarity))"
    "(.*(schedule|warmup|noam|anneal|learningrate|cosinedecay|lineardecay).*"
    "|(get|compute|calc|current|cosine|cos|linear|adjust|update|set|make)*(lr.*|rate))"
)
_RATE_METHODS = ("__call__", "get_lr", "lr_at", "lr", "rate", "get_rate", "get_learning_rate", "learning_rate")
_STEPS, _RATE = "(steps?|iters?|iterations?|epochs?|updates)", "(lr|learningrate|rate|alpha|eta)"
_MOST_STEPS = 20_000  # that a schedule is taken through one by one
_SHAPES: dict[str, Callable[[Tensor], Tensor]] = {
    "cosine": lambda progress: (1 + torch.cos(math.pi * progress)) / 2,
    "quarter cosine": lambda progress: torch.cos(math.pi / 2 * progress),
    "linear": lambda progress: 1 - progress,
}


@dataclass(frozen=True)
class Plan:
    peak: float
    floor: float
    warmup: int  # 0 where it has none
    end: int


class Schedule(Part):
    kind = "schedule"
    roles = {  # noqa: RUF012
        "step": "(cur|curr|current|global|train)?(step|it|iter|iteration|epoch|t)(num|idx|index|number|count)?|i|s",
        "warmup": f"(n|num)?warm(up)?{_STEPS}?|tw|twarm(up)?",
        "share": "warm(up)?(ratio|frac|fraction|pct|proportion|share)",
        "end": f"(n|num)?(max|total|train|training|lrdecay|decay|cosine|cycle|anneal|annealing)+{_STEPS}"
        f"|(n|num){_STEPS}|total|t(c|max|total)|steps|epochs",
        "floor": f"(min|minimum|final|end){_RATE}|({_RATE}|a)(min|final|end)",
        "start": f"(init|initial|start|warmupstart|warmupinit){_RATE}",
        "peak": f"(max|maximum|peak|base|target)?{_RATE}|({_RATE}|a)(max|peak)|peak",
        "width": "dmodel|model(size|dim)|nembd",
        "gain": "factor|lrmul",
        "optimizer": "opt|optim|optimi[sz]er",
        "resume": "lastepoch|laststep",
    }

    @classmethod
    def candidates(cls, outline: Outline, definition: Definition) -> list[Part]:
        entries = [name for name in (*_RATE_METHODS, "step") if name in methods(definition.node)]
        is_torchs = any(base.endswith("LRScheduler") for base in outline.ancestry(definition))
        if not (is_torchs or names.matches(_NAMES, definition.name)) or (definition.is_class and not entries):
            return []
        part = cls(outline, definition, ["__init__", *entries])
        return [part] if part.text.has(ast.BinOp) or part.text.is_stub else []

    def bind(self) -> None:
        self.settings = self.caller.settings(self.caller.target)
        if not any(map(self.takes, ("step", "warmup", "share", "end"))):
            raise OtherThing
        if isinstance(self.own("warmup"), float) and self.own("warmup") < 1:
            self.caller.roles["share"] += f"|{self.caller.roles.pop('warmup')}"
        held = Counter(filter(None, map(self.caller.role, self.settings)))
        if any(held[role] > 1 for role in ("peak", "floor", "warmup", "end", "step")):
            raise Unbound("two of its settings seem to mean the same")
        self._written = self._settings_written_inside()
        # A setting that we do not know may have been worked out from those that we do, so then all stay as they are.
        self._as_it_is = bool(self.extras or self._written or any(number >= 5 for number in self.text.numbers))
        self._curves: dict[Plan, list[float]] = {}
        self.run(PROBE)
        self.shape = self._shape_meant()
        warms = bool(self.plan(PROBE).warmup)
        self.summary = ", ".join(filter(None, ["warm-up" * warms, self.shape and f"{self.shape} decay"]))

    def _shape_meant(self) -> str:
        """Cosine or linear, if it is nothing but that, after any warm-up."""
        text, name = self.text, self.definition.name.lower()
        products = (node for node in text.nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult))
        factors = [{self.caller.role(word(side)) for side in (node.left, node.right)} for node in products]
        new = self.extras or text.numbers - {0.5, 2} or self.takes("gain")
        new = new or text.has(ast.Pow) or self._on_steps(ast.Mod, ast.FloorDiv)
        unclear = {"warmup", "end"} in factors or (self.takes("floor") and not self.takes("peak"))
        if new or unclear or self.restarts or text.calls("r?sqrt|pow|exp|log|sin|abs") or not self.takes("end"):
            return ""
        if "cos" in name or (text.says("cos") and self.plan(PROBE).warmup):
            return "cosine"
        decays = any(line.computes and line.says(self.roles["end"]) for line in text.lines)
        return "linear" if "linear" in name and decays and not text.says("cos") else ""

    def _on_steps(self, *operators: type) -> bool:
        """Whether `//` or `%` counts stairs or cycles. Applied to a rate, it is `/` mistyped."""

        def is_of_a_rate(node: ast.BinOp) -> bool:
            factors = [node.left, node.right]
            for factor in factors:
                factors += [factor.left, factor.right] if isinstance(factor, ast.BinOp) else []
            return any(self.caller.role(word(factor)) in ("peak", "floor") for factor in factors)

        uses = (node for node in self.text.nodes if isinstance(getattr(node, "op", None), operators))
        return any(not (isinstance(node, ast.BinOp) and is_of_a_rate(node)) for node in uses)

    def _settings_written_inside(self) -> dict[str, Any]:
        assigned = (node for node in self.text.nodes if isinstance(node, ast.Assign))
        plain = {
            self.caller.role(word(n.targets[0])): n.value.value for n in assigned if isinstance(n.value, ast.Constant)
        }
        return {role: plain[role] for role in ("warmup", "end") if plain.get(role) and not self.takes(role)}

    def plan(self, case: Case) -> Plan:
        def own(role: str) -> Any:
            value = self._written.get(role, self.own(role)) if self._as_it_is else None
            return value if isinstance(value, int | float) else None

        end, peak = (
            own("end"),
            own("peak")
            or (0.01 * case.magnitude if self.takes("peak") or self.takes("optimizer") or self.takes("start") else 1.0),
        )
        warmup = own("warmup") if own("warmup") is not None else end // 5 if end else 40 + 10 * case.length
        floor = own("floor") if own("floor") is not None else peak * (0.1, 0.2, 0.3)[case.keys % 3]
        end = end or max(warmup, 50) * (2 + case.batch)
        warmup = warmup if own("share") is None else round(own("share") * end)
        warms = self.takes("warmup") or self.takes("share") or "warmup" in self._written
        return Plan(peak, floor * self.takes("floor"), warmup * warms, end)

    @property
    def ends(self) -> bool:
        return self.takes("end") or "end" in self._written

    @property
    def restarts(self) -> bool:
        said = [self.definition.name, *self.text.words]
        cycles = ".*(restart|cyclic|cycles|period|tmult).*|divmod|fmod"
        return self._on_steps(ast.Mod) or self.text.has(ast.While) or any(names.matches(cycles, name) for name in said)

    @property
    def is_stepwise(self) -> bool:
        return self._on_steps(ast.FloorDiv) or self.text.says(".*milestone.*|floor|bisect.*")

    @property
    def may_outlast_its_end(self) -> bool:
        """False where the file's own training loop stops at the step at which the schedule ends."""
        outline = self.text.outline
        every = nodes(outline.program.trees[outline.file_of(self.definition)])
        ending = {name for name in self.settings if self.caller.role(name) == "end"}
        calls = [node for node in every if isinstance(node, ast.Call) and word(node) == self.definition.name]
        ending |= {name for call in calls for name in words(call) if self.caller.role(name) == "end"}
        loops = [node for node in every if isinstance(node, ast.For | ast.While) and "backward" in words(node)]
        counted = any(self.caller.role(name) == "end" for loop in loops for name in words(_head(loop)))
        return not (counted and (calls or ending) and not self._stops_elsewhere(loops, ending))

    def _stops_elsewhere(self, loops: Sequence[ast.For | ast.While], ending: set[str]) -> bool:
        """The schedule's end is a setting of the file, and the loops count up to others."""
        outline = self.text.outline
        sources = {word(n.targets[0]): words(n.value) for n in outline.everything if isinstance(n, ast.Assign)}
        related = ending | {name for each in ending for name in sources.get(each, ())}
        return not any(related & words(_head(loop)) for loop in loops)

    def run(self, case: Case) -> Tensor:
        plan = self.plan(case)
        rates = self.rates(plan, [1, int(plan.warmup) + 1, min(int(plan.end), _MOST_STEPS)])
        if not rates.isfinite().any():
            raise Unbound("it gives no rate")
        return rates

    def rates(self, plan: Plan, steps: Sequence[int]) -> Tensor:
        """In units of the peak."""
        start = plan.floor / 2 if self.takes("peak") else plan.peak
        values = asdict(plan) | {"start": (self._as_it_is and self.own("start")) or start}
        values |= {"width": self.own("width") or 512, "gain": self.own("gain") or 1.0}
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=plan.peak) if self.takes("optimizer") else None
        values |= {"optimizer": optimizer, "share": plan.warmup / plan.end}
        made = self.caller.target
        if self.definition.is_class or not self.takes("step"):
            made = self.caller.call(made, values)
        function = self._function_of_the_step(made)
        if function is None:
            curve = self._stepped(made, optimizer, plan, max(steps))
            return torch.tensor([curve[step] for step in steps], dtype=torch.float64) / plan.peak
        step_name = next((p.name for p in self.caller.parameters(function) if self.caller.role(p.name) == "step"), None)
        step_name = step_name or self.caller.parameters(function)[0].name
        found = (self.caller.call(function, values, {step_name: step}) for step in steps)
        return torch.tensor([_rate_in(result, optimizer) for result in found], dtype=torch.float64) / plan.peak

    def _function_of_the_step(self, made: Any) -> Any:
        if isinstance(made, torch.optim.lr_scheduler.LRScheduler):
            return None
        every = (
            [made] if hasattr(made, "__code__") else [getattr(made, name, None) for name in (*_RATE_METHODS, "step")]
        )
        return next((each for each in every if callable(each) and self.caller.parameters(each)), None)

    def _stepped(self, made: Any, optimizer: Any, plan: Plan, last: int) -> list[float]:
        if not hasattr(made, "step"):
            raise OtherThing
        if last > _MOST_STEPS:
            raise NotApplicable("it is too long to step through")
        self.most_cases = 6
        if len(self._curves.get(plan, ())) <= last:
            curve = self._curves[plan] = []
            with self.caller.running():
                while len(curve) <= min(max(last, 3 * plan.end), _MOST_STEPS):
                    curve.append(_rate_in(made.step(), optimizer))
        return self._curves[plan]

    def valid_decays(self, plan: Plan, steps: Tensor) -> Iterator[Tensor]:
        """In units of the peak. The end may be counted from step 0 or from the end of warm-up."""
        shapes = [shape for name, shape in _SHAPES.items() if name.endswith(self.shape)]
        floor = plan.floor / plan.peak
        for shape, length in product(shapes, (plan.end - plan.warmup, plan.end)):
            share = shape(((steps - plan.warmup) / length).clamp(0, 1).double())
            yield from (floor + (1 - floor) * share, share.clamp(min=floor))

    def in_words(self, case: Case) -> str:
        plan = self.plan(case)
        return ", ".join(
            filter(
                None, [f"{plan.warmup} steps of warm-up" * bool(plan.warmup), f"ending at step {plan.end}" * self.ends]
            )
        )

    def blame(self, check: str, case: Case, fault: str | None) -> Slip:
        where, roles, plan = self.text.where, self.roles, self.plan(case)

        def divides_by(role: str) -> Any:
            return lambda line: line.computes and line.has(ast.Div) and line.says(roles[role])

        cosine = where(lambda line: line.says("cos"))
        progress = where(
            divides_by("end"), lambda line: line.has(ast.Div) and line.has(ast.Sub) and not line.says("cos"), last=True
        )
        rising = where(
            lambda line: divides_by("warmup")(line) and not line.says(roles["end"]),
            lambda line: line.conditional and line.computes,
        )
        if fault == "schedule-rebounds":
            return Slip(fault, progress or cosine)
        if fault != "schedule-jumps":
            return Slip(fault, rising if "warm" in check else cosine or progress)
        before, after = self.rates(plan, [int(plan.warmup) - 2, int(plan.warmup) + 2]).tolist()
        if abs(before - 1) > abs(after - 1):
            return Slip(fault, rising)
        from_zero = (1 + math.cos(math.pi * plan.warmup / plan.end)) / 2 if cosine else 1 - plan.warmup / plan.end
        if progress and abs((after * plan.peak - plan.floor) / (plan.peak - plan.floor) - from_zero) < 0.08:
            return Slip(fault, progress)
        return Slip(fault, cosine or progress)


def _head(loop: ast.For | ast.While) -> ast.expr:
    return loop.iter if isinstance(loop, ast.For) else loop.test


def _rate_in(result: Any, optimizer: Any) -> float:
    """What it returned, or else what it gave the optimiser."""
    if result is None:
        return float(optimizer.param_groups[0]["lr"]) if optimizer else math.nan
    return float(result) if isinstance(result, int | float) else float(to_tensor(result).flatten()[0])
