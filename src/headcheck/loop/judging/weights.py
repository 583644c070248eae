"""Whether the steps reach the weights."""

from __future__ import annotations

from headcheck.loop.code import Code
from headcheck.loop.record import Record, Weight
from headcheck.reports.words import count, listed

from .calls import may_yet_step, never_steps, where_built
from .verdict import NO_STEPS, Slip, Unseen, Verdict, innermost, learns

NEVER = "weights-never-updated"
OTHER_WEIGHTS = "The optimiser holds other weights than those that the loss is worked out from."
FEWEST_WASTED = 3  # backward passes, since a script may try one or two before it trains
FELT = 1e-3  # a rate below which a step might be lost in rounding
MOST_NAMED = 3


def weights_are_updated(record: Record, code: Code) -> Verdict:
    """Each step applies a gradient to the model's weights."""
    if not record.steps:
        return _without_a_step(record, code)
    if not learns(record):
        return _without_a_gradient(record)
    trained = [weight for weight in record.weights if weight.has_gradient]
    if any(weight.moved for weight in trained) or not any(weight.passes > 1 for weight in trained):
        return None
    stepping = [each for each in record.optimisers if each.steps]
    rates = {rate for step in record.steps for rate in step.rates}
    is_warming_up = len(rates) > 1 and max(rates) < FELT
    if is_warming_up or (any(each.scheduler is not None for each in stepping) and may_yet_step(record, code)):
        return Unseen("a step that changes the weights: the rate is still too near zero", vital=True)
    at_rate = f", at a rate of {max(rates):g}," if rates else ""
    spot = innermost(*(each.scheduler or each.built for each in stepping), record.steps[-1].stack)
    return Slip(NEVER, spot, f"After {count(len(record.steps), 'step')}{at_rate} every weight is exactly as it was.")


def every_weight_is_updated(record: Record, code: Code) -> Verdict:
    """Every weight that gets a gradient is updated."""
    if not learns(record) or len(record.steps) < 2 or not any(weight.moved for weight in record.weights):
        return NO_STEPS
    missed = [w for w in record.weights if w.has_gradient and w.passes > 1 and not (w.updated or w.moved)]
    trained = {weight.model for weight in record.weights if weight.updated}
    missed = [weight for weight in missed if weight.model in trained or weight.model not in record.resting]
    idle = [each for each in record.optimisers if not each.steps and _holds_any(each.weights, missed)]
    if idle and may_yet_step(record, code, unless="sched"):
        return Unseen("a step of one of the optimisers")
    if not missed:
        return None
    names = [f"`{weight.name}`" for weight in missed if weight.name][:MOST_NAMED]
    among = f", among them {listed(names)}" if len(missed) > len(names) > 0 else f": {listed(names)}" if names else ""
    evidence = (
        f"Unchanged after {len(record.steps)} steps are {len(missed)} of the {len(record.weights)} tensors{among}."
    )
    if idle:
        message = "The optimiser that holds some of the weights never takes a step."
        return Slip("optimizer-misses-parameters", innermost(record.steps[-1].stack), evidence, message)
    built = (each.built for each in record.optimisers if each.steps)
    is_sure = any(weight.model in trained for weight in missed)  # another model may be a teacher, or a fixed encoder
    spot = innermost(*built) or where_built(record.steps[-1].stack, code)
    return Slip("optimizer-misses-parameters", spot, evidence, severity=None if is_sure else "warning")


def optimiser_keeps_its_state(record: Record, code: Code) -> Verdict:
    """An optimiser that keeps moments lasts from one step to the next."""
    stepping = [each for each in record.optimisers if each.steps and each.has_state]
    if not stepping or len(record.steps) < FEWEST_WASTED:
        return NO_STEPS
    last = stepping[-1]
    fleeting = [each for each in stepping if each.built == last.built and _holds_any(each.weights, last.weights)]
    if len(fleeting) < FEWEST_WASTED or any(len(each.steps) > 1 for each in fleeting):
        return None
    message = "The optimiser is built anew for every step, so it never has more than one gradient to go by."
    return Slip("optimizer-state-lost", innermost(last.built), f"This line built {len(fleeting)} of them.", message)


def _holds_any(held: list[Weight], wanted: list[Weight]) -> bool:
    return not set(map(id, held)).isdisjoint(map(id, wanted))


def _without_a_step(record: Record, code: Code) -> Verdict:
    passes = record.backwards
    looped = [each for each in passes if each.stack == passes[-1].stack]
    wasted = [each for each in looped if each.is_wasted]
    is_final = record.ending.kind == "finished" or never_steps(record, code)
    if len(looped if is_final else wasted) < FEWEST_WASTED:
        after = f", though `backward` ran {count(len(passes), 'time')}" if passes else ""
        return Unseen(f"a step that updates the weights{after}", vital=True)
    if not any(weight.passes > 1 for weight in record.weights):
        return Unseen("a step: each backward pass reaches new tensors, which cannot be followed", vital=True)
    evidence = f"After {len(looped)} backward passes every weight is as it was."
    if elsewhere := wasted and wasted[-1].elsewhere:
        return Slip(NEVER, where_built(elsewhere, code), evidence, OTHER_WEIGHTS)
    # The step belongs after the last thing that is done to the gradients.
    done = [mark.stack for mark in record.marks if mark.kind != "clear"]
    last = max(stack for stack in done if len(stack) <= len(looped[-1].stack))
    message = "The gradients are worked out, and no step ever applies them to the weights."
    return Slip(NEVER, innermost(last), evidence, message)


def _without_a_gradient(record: Record) -> Verdict:
    step, evidence = record.steps[-1], f"None of {count(len(record.steps), 'step')} had a gradient to apply."
    if len(record.steps) < 2 and record.ending.kind != "finished":
        return Unseen("a step with a gradient to apply", vital=True)
    if not record.backwards:
        return Slip(NEVER, innermost(step.stack), evidence, "Steps are taken, but `backward` is never called.")
    backward, stepping = record.backwards[-1], [each for each in record.optimisers if each.steps]
    if not any(weight.has_gradient for weight in record.weights):
        message = "No gradient reaches the weights: the loss is cut off from them, or does not depend on them."
        return Slip(NEVER, innermost(backward.stack), evidence, message)
    if stepping and not any(each.weights for each in stepping):
        return Slip(NEVER, innermost(stepping[0].built, step.stack), evidence, OTHER_WEIGHTS)
    cleared = innermost(*(each.cleared for each in record.backwards), step.stack)
    return Slip(NEVER, cleared, evidence, "The gradients are cleared after `backward` and before the step.")
