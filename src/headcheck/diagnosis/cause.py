"""What an explainer is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..harness import Case, Harness, Unit
from ..harness.text.outline import Outline
from ..loading import Definition
from ..results import Heatmaps
from ..stages import Anatomy, Attention, Part
from ..suite.driving import Attempt
from ..tracing import Call, Op, Spot, Value
from .parting import Parting


@dataclass
class Cause:
    fault: str | None  # set only when it is confirmed
    spot: Spot | None
    message: str = ""  # in place of the catalogue's headline
    checks: tuple[str, ...] = ()  # those that show it best
    case: Case | None = None  # one on which it shows
    shows: Callable[[Case], object] = lambda case: True  # whether it shows on a case, or its evidence there
    heatmaps: Heatmaps | None = None
    confirmed: str = ""  # in place of the catalogue's
    tensors: Callable[[Case], Parting | None] = lambda case: None  # the wrong one and the right one, on a case


@dataclass(eq=False)
class Scene:
    subject: Harness
    failures: dict[str, Attempt]  # by the check's name
    parts: dict[Harness, list[Cause]] = field(default_factory=dict)  # the errors of the components inside it

    @property
    def outline(self) -> Outline:
        return self.subject.recipe.outline

    @cached_property
    def unit(self) -> Unit:
        return self.subject.build(self.subject.probe)

    @cached_property
    def anatomy(self) -> Anatomy:
        return self.unit.anatomy

    @property
    def own_spot(self) -> Spot:
        definition = self.subject.definition
        return self.outline.file_of(definition), definition.node.lineno

    def failed(self, *names: str) -> bool:
        return any(name in self.failures for name in names)

    def part_failed(self, *kinds: str, unnamed: bool = False) -> bool:
        causes = [cause for part, causes in self.parts.items() if part.kind in kinds for cause in causes]
        return any(cause.fault is None or not unnamed for cause in causes)

    def outside_parts(self, op: Op, kinds: tuple[str, ...] | None = None) -> Spot | None:
        """An operation's line or, if that is in a component that was judged alone, the line that calls that."""
        spot = op.spot
        for call in op.call.outwards():
            if any(self._is_call_of(call, part) for part in self.parts if kinds is None or part.kind in kinds):
                spot = call.spot or spot
        return spot

    def where_discarded(self, arrays: Collection[object]) -> Spot | None:
        """Where what is made from some weights first meets the input's numbers, if that result is then thrown away."""
        made: set[Value] = set()
        for op in self.anatomy.trace.ops:
            if any(value in made or any(value.data is array for array in arrays) for value in op.inputs):
                if op.live_inputs:
                    return op.spot
                made.update(op.outputs)
        return None

    def where_joined(self, part: Part, anatomy: Anatomy) -> Spot | None:
        """The line at which a part is called by the code that also holds the other sublayers."""
        return _beside(part.ops[-1], [other.ops[-1] for other in anatomy.sublayers if other is not part])

    def beside_projections(self, op: Op, part: Attention) -> Spot | None:
        """An operation's line or, if that is in a helper, the line of the attention layer that calls the helper."""
        return _beside(op, [*part.projections["query"], part.sites[0].scores])

    def search(self, test: Callable[[Any], object], within: Definition | None = None) -> Iterator[Spot]:
        """The lines whose syntax passes a test: in one definition, or in all that the subject uses."""
        maker = self.subject.recipe.factory if self.subject.root is None else None
        definitions = [within] if within else [*self.outline.closure(self.subject.definition), *filter(None, [maker])]
        return (spot for _, spot in self.outline.find(definitions, test))

    def _is_call_of(self, call: Call, part: Harness) -> bool:
        code = call.code
        return code is not None and self.outline.holding((code.co_filename, code.co_firstlineno)) is part.definition


def _beside(op: Op, others: list[Op]) -> Spot | None:
    """The line that leads to an operation, in the innermost call that also holds one of the others."""
    spot = op.spot
    for call in op.call.outwards():
        if any(map(call.holds, others)) or call.spot is None:
            break
        spot = call.spot
    return spot
