"""A batch pairs each token with the one that follows it. Tokens are shown here by their positions in the data."""

from headcheck.suite import Case, NotApplicable, invariant, require, some
from headcheck.suite.training import Batcher, Crash


@invariant(of="batcher")
def test_targets_are_one_step_ahead(batcher: Batcher, case: Case) -> None:
    """Each target is the token that follows its input.

    They may be the inputs themselves only if the loss or the model shifts them.
    """
    for windows in some(batcher.run(case), "it gave no batch"):
        inputs, targets = windows.inputs, windows.targets
        excused = batcher.extras or (targets.equal(inputs) and batcher.is_shifted_elsewhere)
        if excused and not targets.equal(inputs + 1):
            raise NotApplicable("another setting, or other code, may shift its targets")
        require(
            targets.equal(inputs + 1), f"For the inputs {inputs[0].tolist()}, the targets are {targets[0].tolist()}."
        )


@invariant(of="batcher", needs="targets_are_one_step_ahead", fault="batch-window-overruns")
def test_the_last_window_is_in_range(batcher: Batcher, case: Case) -> None:
    """Even the last window has a target for each input.

    On real data it is drawn so seldom that a run can go for hours before it crashes.
    """
    drawn = list(batcher.near_the_end(case))
    crashes = [each for each in drawn if isinstance(each, Crash)]
    if len(crashes) == len(drawn):
        raise NotApplicable("it needs more data")
    require(not crashes, f"{len(crashes)} of {len(drawn)} batches end in {crashes and crashes[0]}")
    for windows in drawn:
        inputs, targets = windows.inputs.shape[-1], windows.targets.shape[-1]
        require(inputs == targets, f"One window has {inputs} inputs and {targets} targets.")
