"""Finds the design, and the fewest slips, with which the formula reproduces what an attention layer returned."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from . import formula
from .attention import AttentionLayer, Sight, Style
from .formula import Slip, Stages
from .tolerance import agree

# With every score at zero these stages make no difference, so the others can be searched first, and alone.
SCORE_STAGES = ("turn", "keys", "scale")
MOST_SLIPS = 3  # in each of the two rounds


@dataclass(frozen=True)
class Fit:
    style: Style
    slips: tuple[Slip, ...] = ()

    @property
    def faults(self) -> list[str]:
        return [slip.fault for slip in self.slips]


@dataclass(eq=False)
class Observation:
    """What went into one attention layer, and what came out."""

    layer: AttentionLayer
    inputs: tuple[Tensor, Tensor, Tensor]
    sight: Sight
    output: Tensor
    flat_output: Callable[[], Tensor | None]  # what comes out when every score is zero
    tolerance: float
    rows: Tensor | None = None  # (batch, queries): False at padding, where any output will do
    _operands: dict[bool, tuple[Tensor, Tensor, Tensor]] = field(default_factory=dict)

    @cached_property
    def _out(self) -> tuple[Tensor, Tensor] | None:
        return None if self.layer.out is None else self.layer.out.read()

    def stages(self, fit: Fit, flat: bool = False) -> Stages:
        if fit.style.swapped not in self._operands:
            self._operands[fit.style.swapped] = replace(self.layer, style=fit.style).project(*self.inputs)
        q, k, v = self._operands[fit.style.swapped]
        width = self.inputs[0].shape[-1]
        return formula.attend((0 * q if flat else q, k, v), self.layer.heads, width, self.sight, fit.style, fit.slips)

    def explained_by(self, fit: Fit, flat_output: Tensor | None = None) -> bool:
        """Rows that the slips leave with no key are passed over: code fills them in many ways."""
        try:
            expected = self.stages(fit, flat=flat_output is not None).output
            expected = expected if self._out is None else F.linear(expected, *self._out)
        except RuntimeError:  # this slip does not fit these shapes
            return False
        actual = self.output if flat_output is None else flat_output
        if actual.shape != expected.shape:
            return False
        compared = expected.isfinite() if self.rows is None else expected.isfinite() & self.rows[..., None]
        return bool(compared.any()) and agree(actual[compared], expected[compared], self.tolerance)


def clean_fit(seen: Observation, styles: Sequence[Style]) -> Fit | None:
    return next((Fit(style) for style in styles if seen.explained_by(Fit(style))), None)


@torch.no_grad()
def best_fit(seen: Observation, styles: Sequence[Style], more: Sequence[Slip] = ()) -> Fit | None:
    """Two short searches in place of one long one: first all that acts after the scores, then the scores."""
    if fit := clean_fit(seen, styles):
        return fit
    slips = [*possible_slips(seen, styles), *more]
    early = [slip for slip in slips if slip.stage in SCORE_STAGES and slip.fault != "scale-after-softmax"]
    late = [slip for slip in slips if slip not in early]
    survivors = _survivors(seen, styles, late)
    for count in range(1, 2 * MOST_SLIPS):
        for known in survivors:
            for extra in _sets(early, count - len(known)):
                if len({slip.stage for slip in known + extra}) == count:
                    fits = (Fit(style, known + extra) for style in styles)
                    if fit := next(filter(seen.explained_by, fits), None):
                        return fit
    return None


def possible_slips(seen: Observation, styles: Sequence[Style]) -> list[Slip]:
    causal, masked = seen.sight.causal, seen.sight.mask is not None
    hides = causal or masked or styles[0].window is not None
    groups = [
        (True, [slip for slip in formula.SLIPS if hides or slip.stage != "fill"]),
        (styles[0].window is not None, [formula.WINDOW_SLIP]),
        (causal, formula.CAUSAL_SLIPS),
        (masked, formula.MASK_SLIPS),
        (causal and masked, [formula.BOTH_MASKS_SLIP]),
        (styles[0].rope is not None, formula.ROPE_SLIPS),
    ]
    return [slip for applies, slips in groups if applies for slip in slips]


def _survivors(seen: Observation, styles: Sequence[Style], late: list[Slip]) -> list[tuple[Slip, ...]]:
    """The sets of slips that explain the output at zero scores: the smallest, and those one larger."""
    flat = seen.flat_output()
    if flat is None:
        return [slips for count in range(3) for slips in _sets(late, count)]
    unswapped = list(dict.fromkeys(replace(style, swapped=False) for style in styles))
    unturned = list(dict.fromkeys(replace(style, rope=None) for style in styles if not style.swapped))
    found: list[tuple[Slip, ...]] = []
    for count in range(MOST_SLIPS + 1):
        if found and count > len(found[0]) + 1:
            break
        for slips in _sets(late, count):
            tried = unswapped if any(slip.stage == "turn values" for slip in slips) else unturned
            if (count < MOST_SLIPS or tried is unturned) and any(seen.explained_by(Fit(s, slips), flat) for s in tried):
                found.append(slips)
    return found


def _sets(slips: list[Slip], count: int) -> Iterator[tuple[Slip, ...]]:
    """Every choice of slips that are each in another stage."""
    if count >= 0:
        yield from (some for some in combinations(slips, count) if len({slip.stage for slip in some}) == count)
