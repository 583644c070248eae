"""The losses of a question whose result is wrong: one for each slip, with its share of the stages."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from headcheck.grading.homework.causes import Loss
from headcheck.grading.questions import likeness
from headcheck.grading.questions.answers import Sitting
from headcheck.grading.questions.bouts import Bout
from headcheck.grading.questions.stages import Script, Slip
from headcheck.results import Finding

MOST_STUDIED = 3  # of the calls that go wrong
FEWEST_STAGES = 4  # so that one slip does not cost most of a short function
CONFIRMED = 1 / 5  # of the stages: the most for a fault that is shown to explain the result
NEARLY_ALL = 3 / 4
_ATTEMPT = -1  # in place of a site
_EXPLAIN_NOTHING = (None, "crash", "not-written")  # of the faults


def one_stage(scripts: list[Script]) -> float:
    """Its share of all. One stage is for making the attempt."""
    return 1 / max(len({site for script in scripts for site in script.stages}) + 1, FEWEST_STAGES)


def in_stages(sitting: Sitting, scripts: list[Script]) -> list[Loss]:
    every, unit = {site for script in scripts for site in script.stages}, one_stage(scripts)
    right, slips, unexplained = _study(scripts)
    bouts = [script.bout for script in scripts]
    if not right - slips.keys() and not any(map(_is_close, bouts)):
        first = next(bout for bout in bouts if not bout.agrees)
        attempt = 1 / (max(len(every), 1) + 1) if any(map(_is_an_attempt, bouts)) else 0.0
        return [_unexplained(sitting, first, 1 - attempt)]
    left, found = every - (right - slips.keys()), []
    for slip, bout in slips.values():
        lost = left & {slip.theirs, *slip.stages}
        left -= lost
        found.append(_of_slip(sitting, slip, bout, max(len(lost), 1) * unit))
    found = _one_for_each_line(found)
    if unexplained:
        return [*found, _unexplained(sitting, unexplained[0], max(len(left), 1) * unit)]
    return [*found[:-1], replace(found[-1], stages=found[-1].stages + len(left) * unit)]


def _one_for_each_line(losses: list[Loss]) -> list[Loss]:
    merged: dict[object, Loss] = {}
    for loss in losses:
        first = merged.get(key := (loss.finding.cause, loss.finding.place))
        merged[key] = replace(first, stages=first.stages + loss.stages) if first else loss
    return list(merged.values())


def _study(scripts: list[Script]) -> tuple[set[int], dict[int, tuple[Slip, Bout]], list[Bout]]:
    """The stages that were seen to be right, the slips by their site, and the calls that no slip explains."""
    right = {site for script in scripts if script.bout.gap <= likeness.SAME for site in script.stages}
    slips: dict[int, tuple[Slip, Bout]] = {}
    seen, unexplained = set[int](), list[Bout]()
    waiting = [script for script in scripts if not script.bout.agrees]
    for turn in range(min(MOST_STUDIED, len(waiting))):
        script = max(waiting, key=lambda each: (not each.bout.is_refused, len(each.stages - seen)))
        if turn and script.stages <= seen | right:
            break
        waiting.remove(script)
        account = script.account()
        seen, right = seen | script.stages, right | account.right | ({_ATTEMPT} if account.on_its_way else set())
        slips |= {slip.theirs: (slip, script.bout) for slip in account.slips if slip.theirs not in slips}
        unexplained += [] if account.slips else [script.bout]
    return right, slips, unexplained + [script.bout for script in waiting if script.bout.is_refused]


def _of_slip(sitting: Sitting, slip: Slip, bout: Bout, stages: float) -> Loss:
    solution, work = sitting.key.loaded, sitting.work
    site = solution.taps.sites[slip.theirs]
    there = solution.program.place(site.file, site.line)
    place, crash = work.place([(slip.mine.file, slip.mine.line)]), bout.outcome.crash
    if crash and work.place(crash.spots) == place:
        loss = sitting.loss("crash", _told(bout), place, bout, stages)
    else:
        what = f"It first goes wrong at this line{', or just after it' * slip.is_gap}."
        loss = sitting.loss("result", f"{what} {_told(bout)}", place, bout, stages)
    cause = f"cell-{there.cell}-line-{there.line}" if there.cell else f"line-{there.line}"
    return replace(loss, finding=replace(loss.finding, cause=cause), step=site.operation)


def _unexplained(sitting: Sitting, bout: Bout, stages: float) -> Loss:
    crash = bout.outcome.crash
    place = sitting.work.place(crash.spots if crash else [])
    if crash and crash.stub:
        return sitting.loss("interface", "This part of it is not written yet.", place, bout, stages)
    if bout.is_refused:
        return sitting.loss("interface", f"It lacks an argument or a method: {crash}.", None, bout, stages)
    return sitting.loss("crash" if crash else "result", _told(bout), place, bout, stages)


def named(losses: list[Loss], findings: list[Finding], unit: float, is_traced: bool) -> list[Loss]:
    """Each fault that the laws confirm names the loss nearest to its line, and with it the same step elsewhere.

    `is_traced` says that the slips, once put right, gave the solution's result. Without that the laws know better.
    """
    found, waiting = list[Loss](), [loss for loss in losses if loss.kind == "result"]
    known = [each for each in findings if each.fault not in _EXPLAIN_NOTHING and each.place]
    errors = [each for each in findings if each.severity == "error"]
    is_vague = losses == waiting and (len(losses) == 1 or not is_traced)
    total = sum(loss.stages for loss in losses)
    if is_vague and errors and all(each in known and _accounts_for(each, total) for each in errors):
        share = max(min(total / len(errors), CONFIRMED), unit)
        return [replace(renamed(losses[0], finding), stages=share) for finding in errors]
    for finding in known:

        def distance(loss: Loss, finding: Finding = finding) -> int:
            return abs(loss.finding.place.line - finding.place.line) if loss.finding.place and finding.place else 0

        if waiting and (finding.severity == "error" or min(map(distance, waiting)) <= 1):
            waiting.remove(nearest := min(waiting, key=distance))
            found.append(renamed(nearest, finding))
    for at, loss in enumerate(found):
        echoes = [other for other in waiting if other.step == loss.step or other.finding.place == loss.finding.place]
        waiting = [other for other in waiting if other not in echoes]
        found[at] = replace(loss, stages=loss.stages + sum(echo.stages for echo in echoes))
    return found + [loss for loss in losses if loss in waiting or loss.kind != "result"]


def _accounts_for(finding: Finding, stages: float) -> bool:
    """Most faults are confirmed by a symptom, which code with next to nothing right may show as well."""
    return "reproduces" in finding.confirmed or (bool(finding.confirmed) and stages <= NEARLY_ALL)


def renamed(loss: Loss, finding: Finding) -> Loss:
    """The loss, told by a finding of the laws."""
    old = loss.finding
    new = replace(finding, severity="error", component=old.component, check=old.check, cause=finding.fault or loss.kind)
    return replace(loss, finding=replace(new, explains=[], snippet="", case=None))


def _told(bout: Bout) -> str:
    crash = bout.outcome.crash
    return f"It stops with {crash}." if crash else likeness.in_words(bout.outcome.result, bout.expected.result)


def _is_an_attempt(bout: Bout) -> bool:
    """Zeros, or the input handed back, are none."""

    def is_hollow(array: np.ndarray) -> bool:
        is_even = array.size > 1 and (array == array.flat[0]).all()
        return bool(is_even) or any(not likeness.gap(array, given) for given in bout.outcome.given)

    results = likeness.arrays(bout.outcome.result)
    return bout.has_its_shape and not (results and all(map(is_hollow, results)))


def _is_close(bout: Bout) -> bool:
    """Masks and tokens have no stages to go by, so there it counts that most of the result is right."""
    pairs = zip(likeness.arrays(bout.outcome.result), likeness.arrays(bout.expected.result), strict=False)
    same = [np.mean(own == other) for own, other in pairs if own.shape == other.shape and other.size > 1]
    return _is_an_attempt(bout) and (bout.agrees or (bool(same) and min(same) >= 0.7))
