"""The parts without weights can be called in many layouts. This tells how right one looks in a given layout."""

from __future__ import annotations

from itertools import product

from ...forms import Sight, Verdict, agree
from ..calling.masks import ENCODINGS, MaskForm
from ..errors import RUN_FAILURES
from ..harness import Harness
from ..unit import Unit
from ..using.closed_forms import additive_output, positions_of, turn_verdicts

MASK_SHAPES = ("bk", "b1k", "bqk")


def misfit(unit: Unit) -> int:
    """0 if the unit is right in some valid design; more, the further off it is."""
    subject, inputs = unit.subject, unit.input()
    output = unit(inputs)
    if subject.kind == "attention":
        both = [unit.judged().under(Sight(causal)).of_attention for causal in (False, True)]
        return min(8, *(sum({v.faults or v: _distance(v) for v in found}.values()) for found in both))
    if output.shape[:2] != inputs.x.shape[:2]:
        return 9
    if subject.kind == "rope":
        return max([0, *({"lawful": 2, "slip": 7, "broken": 8}[v.outcome] for v in turn_verdicts(unit))])
    right = positions_of(unit) is not None if subject.kind == "positions" else agree(output, inputs.x.softmax(-1), 2e-4)
    return 0 if right else 8


def _distance(verdict: Verdict) -> int:
    """Attention across the samples is what a wrong guess at the layout looks like."""
    return 4 if "samples-mixed" in verdict.faults else {"slip": 1, "lawful": 2, "broken": 4}[verdict.outcome]


def is_right_additive(unit: Unit) -> bool:
    return agree(unit(unit.input()), additive_output(unit, unit.input()), 2e-4)


def find_additive_mask(subject: Harness) -> Harness:
    for name in subject.signature.having("mask")[:1]:
        running = []
        for shape, encoding in [*product(MASK_SHAPES, ENCODINGS), ("bk", "lengths")]:
            candidate = subject.but(masks=(MaskForm(name, shape, encoding),))
            try:
                if is_right_additive(candidate.build(candidate.probe.but(masked=True))):
                    return candidate
                running.append(candidate)
            except RUN_FAILURES:
                continue
        problem = f"headcheck found no shape or type in which it accepts `{name}`."
        return running[0] if running else subject.but(masks=(), mask_problem=problem)
    return subject
