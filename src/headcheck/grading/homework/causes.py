"""What can lose points on a question, and what that costs unless the rubric names a price."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from headcheck.grading.vocabulary import PINS
from headcheck.results import Finding

FINISH = 0.2  # of a question, for being right as a whole. Its stages share the rest
OTHER_DESIGN = 0.5  # the most that a valid design loses for not being the one that was set


class Kind(NamedTuple):
    title: str
    finish: float = 0.0  # the share that it costs, if it leaves every stage right
    whole: bool = False  # it costs the whole question


KINDS = {
    "missing": Kind("It is missing, or still a stub", whole=True),
    "forbidden": Kind("It makes a forbidden call", whole=True),
    "typo": Kind("A typo or a syntax error"),
    "crash": Kind("It stops with an error"),
    "constructor": Kind("Its constructor fails"),
    "interface": Kind("An argument or a method is missing"),
    "result": Kind("Its result differs"),
    "design": Kind("A valid design, but not the one that was set"),
    "tests": Kind("One of your tests fails"),
    "law": Kind("It breaks a law", FINISH),
    "gradient": Kind("Gradients do not flow as they should", FINISH),
    "unregistered": Kind("Some weights are not registered", FINISH),
    "overflow": Kind("Large inputs overflow", FINISH),
    "sizes": Kind("Its layers have other sizes", FINISH),
    "start": Kind("Its weights start at other values", FINISH),
    "bias": Kind("A bias is missing or extra", FINISH / 2),
    "tied": Kind("Its weights are shared in another way", FINISH / 2),
    "dropout": Kind("Its dropout is missing, extra or elsewhere", FINISH / 2),
    "input-changed": Kind("It changes its input", FINISH / 2),
    "accepts": Kind("It accepts input that it should refuse", FINISH / 2),
    "nearly": Kind("Its numbers are slightly off", FINISH / 2),
}
CHOICES = (*PINS, "sizes", "start", "dropout")  # what an instructor can leave open
STAGE = re.compile(r"(cell-\d+-)?line-\d+")  # a step that has no name goes by its place in the solution


@dataclass(frozen=True)
class Loss:
    kind: str  # of KINDS
    finding: Finding  # its `cause` is a fault's id, a place in the solution, or else the kind
    stages: float = 0.0  # the share of the question's stages that it gets wrong
    step: str = ""  # the solution's operation at that stage


def priced(losses: list[Loss], points: float, deductions: dict[str, float]) -> list[Finding]:
    """The findings with their costs. A cause with a deduction costs just that, and the rest are priced without it."""
    costs: dict[int, float] = {}
    paid: set[str] = set()
    for at, loss in enumerate(losses):
        if name := next((name for name in (loss.finding.cause, loss.kind) if name in deductions), None):
            costs[at] = 0.0 if name in paid else deductions[name]
            paid.add(name)
    rest = {at: loss for at, loss in enumerate(losses) if at not in costs}
    costs |= {at: points * share for at, share in zip(rest, _shares(list(rest.values())), strict=True)}
    scale = min(points / max(sum(costs.values()), 1e-9), 1.0)
    return [replace(loss.finding, cost=costs[at] * scale) for at, loss in enumerate(losses)]


def _shares(losses: list[Loss]) -> list[float]:
    """A wrong stage forfeits the finish, so no slip of finish can cost more than one."""
    if wholes := [loss for loss in losses if KINDS[loss.kind].whole]:
        return [float(loss is wholes[0]) for loss in losses]
    if wrong := sum(loss.stages for loss in losses):
        finish = 0.0 if losses[0].kind == "tests" else FINISH
        total = finish + (1 - finish) * min(wrong, 1.0)
        return [total * loss.stages / wrong for loss in losses]
    slips = sum(KINDS[loss.kind].finish for loss in losses)
    return [KINDS[loss.kind].finish * FINISH / max(slips, FINISH) for loss in losses]


def title(cause: str) -> str:
    from headcheck.faults import FAULTS

    if STAGE.fullmatch(cause):
        return f"It goes wrong at the step on {cause.replace('-line', ', line').replace('-', ' ')} of your solution"
    return KINDS[cause].title if cause in KINDS else FAULTS[cause].headline if cause in FAULTS else cause
