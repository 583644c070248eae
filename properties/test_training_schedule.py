"""A learning rate rises gently, falls gently, and stays down. Rates are given here as shares of the peak."""

import torch

from headcheck.suite import Case, NotApplicable, assert_same, invariant, require
from headcheck.suite.training import Schedule


def spread(first: float, last: float) -> list[int]:
    return torch.linspace(first, last, 25, dtype=torch.float64).round().long().tolist()


def has_a_tail(schedule: Schedule) -> bool:
    return schedule.ends and not schedule.restarts and schedule.may_outlast_its_end


@invariant(of="schedule", when=lambda schedule: not schedule.extras)
def test_warm_up_starts_low(schedule: Schedule, case: Case) -> None:
    """The rate is lower at the start of warm-up than at its end.

    Adam's first steps rest on a few noisy gradients.
    """
    plan = schedule.plan(case)
    if plan.warmup < 8:
        raise NotApplicable("it has no warm-up, or one too short to have a slope")
    first, *later = schedule.rates(plan, [2, int(plan.warmup) - 2, int(plan.warmup) + 2]) * plan.peak
    require(first < max(later), f"It is {first:.4g} at step 2, and {max(later):.4g} where warm-up ends.")


@invariant(of="schedule", when=lambda schedule: not schedule.is_stepwise, fault="schedule-jumps")
def test_warm_up_joins_the_decay(schedule: Schedule, case: Case) -> None:
    """Where warm-up ends, the rate changes no faster than just before or just after.

    A step or so either way is a matter of convention.
    """
    plan = schedule.plan(case)
    if plan.warmup < 8 or plan.end < plan.warmup + 8:
        raise NotApplicable("it has no warm-up, or one too short to have a slope")
    rates = schedule.rates(plan, range(int(plan.warmup) - 4, int(plan.warmup) + 5))
    changes = rates.diff()
    if changes[0] <= 0:
        raise NotApplicable("its warm-up is no ramp")
    worst = int(changes.abs().argmax())
    allowed = 2.5 * max(changes[0], changes[-1].abs()) + 1e-3 * rates[0]
    before, after = rates[worst : worst + 2] * plan.peak
    require(changes[worst].abs() <= allowed, f"In one step it goes from {before:.4g} to {after:.4g}.")


@invariant(of="schedule", when=has_a_tail, fault="schedule-rebounds")
def test_stays_down_after_the_end(schedule: Schedule, case: Case) -> None:
    """After the last step, the rate never rises again.

    This is not asked of a schedule with restarts, nor where your own loop stops at that step.
    """
    plan = schedule.plan(case)
    during = schedule.rates(plan, spread(1, plan.end))
    if plan.warmup >= plan.end or during[-1] >= during.max():
        raise NotApplicable("it has not begun to fall by that step")
    steps = spread(plan.end + 1, 3 * plan.end)
    rates = schedule.rates(plan, steps) * plan.peak
    worst = int(rates.diff().argmax())
    before, after = (f"{rates[n]:.4g} at step {steps[n]}" for n in (worst, worst + 1))
    require(rates.diff()[worst] <= 1e-6 * plan.peak, f"It is {before}, and {after}.")


@invariant(
    of="schedule", when=lambda schedule: has_a_tail(schedule) and schedule.shape, needs="decay_matches_its_formula"
)
def test_never_falls_below_the_floor(schedule: Schedule, case: Case) -> None:
    """After the last step, the rate is not below its floor, or below 0 where it has none.

    A negative rate climbs the loss.
    """
    plan = schedule.plan(case)
    lowest = schedule.rates(plan, spread(plan.end + 1, 3 * plan.end)).min() * plan.peak
    require(lowest >= plan.floor - 1e-3 * plan.peak, f"It falls to {lowest:.4g}, and its floor is {plan.floor:.4g}.")


@invariant(of="schedule", when=lambda schedule: schedule.shape, needs=["warm_up_starts_low", "warm_up_joins_the_decay"])
def test_warm_up_rises_to_the_peak(schedule: Schedule, case: Case) -> None:
    """During warm-up the rate never falls, and never passes the peak by more than a step."""
    plan = schedule.plan(case)
    if not plan.warmup:
        raise NotApplicable("it has no warm-up")
    rates = schedule.rates(plan, spread(1, plan.warmup - 2))
    rises = (rates.diff() >= 0).all() and rates[0] >= 0 and rates[-1] <= 1.001
    require(
        rises,
        f"It goes from {rates[0] * plan.peak:.4g} to {rates[-1] * plan.peak:.4g}, and its peak is {plan.peak:.4g}.",
    )


@invariant(of="schedule", when=lambda schedule: schedule.shape, needs="warm_up_joins_the_decay")
def test_decay_matches_its_formula(schedule: Schedule, case: Case) -> None:
    """From the peak to the floor, the rate follows a cosine or a straight line, to within two steps.

    This is asked only of a schedule that has no other setting or constant.
    """
    plan = schedule.plan(case)
    steps = spread(plan.warmup + 1, plan.end - 2)
    yours, at = schedule.rates(plan, steps), torch.tensor(steps)
    bands = zip(schedule.valid_decays(plan, at + 2), schedule.valid_decays(plan, at - 2), strict=True)
    nearest = min((yours.clamp(low, high) for low, high in bands), key=lambda valid: float((valid - yours).abs().max()))
    assert_same(yours, nearest)
