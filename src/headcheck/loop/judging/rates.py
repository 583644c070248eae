"""Whether a schedule reaches the optimiser."""

from __future__ import annotations

import ast

from headcheck.loop.code import Code, Spot
from headcheck.loop.record import Optimiser, Record

from .calls import is_used, may_yet_step
from .verdict import NO_STEPS, Slip, Unseen, Verdict, innermost

FAULT = "schedule-not-applied"
FEWEST = 3  # steps, and values of a variable, that show a schedule


def schedule_reaches_the_optimiser(record: Record, code: Code) -> Verdict:
    """A rate that the script works out, or schedules, is the rate that its steps use."""
    steps = [step for step in record.steps if step.stack == record.steps[-1].stack and step.rates]
    if len(steps) < FEWEST:
        return NO_STEPS
    varies = _varies(record)
    stays = f"The rate stayed at {max(steps[-1].rates):g} for {len(steps)} steps"
    for key in () if varies else steps[-1].computed:
        values = [step.computed[key] for step in steps if key in step.computed]
        if len(set(values)) >= FEWEST and (key[1] not in ("rate", "eta") or max(values) <= 1):
            evidence = f"{stays}, while `{key[1]}` went from {values[0]:g} to {values[-1]:g}."
            return Slip(FAULT, _assignment(*key, code), evidence)
    scheduled = [each for each in record.optimisers if each.scheduler is not None]
    if scheduled and not varies and not any(each.steps for each in scheduled):
        return Slip(FAULT, innermost(scheduled[-1].scheduler), f"{stays}. The scheduler holds another optimiser.")
    for each in scheduled:
        if len(each.steps) >= FEWEST and len(set(each.rates)) == 1 and not each.scheduler_stepped:
            return _never_stepped(each, record, code)
    return None if varies or scheduled else Unseen("a schedule", matters=False)


def _never_stepped(optimiser: Optimiser, record: Record, code: Code) -> Verdict:
    if may_yet_step(record, code) or (optimiser.scheduler_name and is_used(optimiser.scheduler_name, code)):
        return Unseen("a step of the scheduler, which may come at the end of an epoch")
    built = f" built at {code.place(spot)}" if (spot := innermost(optimiser.scheduler)) else ""
    stays = f"The rate stayed at {max(optimiser.rates[0], default=0):g} for {len(optimiser.steps)} steps"
    return Slip(FAULT, innermost(optimiser.steps[-1]), f"{stays}. Nothing steps the scheduler{built}.")


def _varies(record: Record) -> bool:
    if any(len(set(each.rates)) > 1 for each in record.optimisers):
        return True
    usual = [step for step in record.steps if len(step.rates) == len(record.steps[-1].rates)]
    return len({tuple(step.rates) for step in usual if step.stack == record.steps[-1].stack}) > 1


def _assignment(spot: Spot, name: str, code: Code) -> Spot:
    """The last line that sets this name before the step, inside its loop."""
    loops = code.loops((spot,))
    stores = [
        node.lineno
        for node in (ast.walk(loops[0][1]) if loops else ())
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node).endswith(name)
    ]
    return spot._replace(line=max([line for line in stores if line <= spot.line] or stores or [spot.line]))
