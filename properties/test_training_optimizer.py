"""An optimiser turns gradients into steps. One with no formula here, such as Muon or Lion, is held to the laws."""

from dataclasses import replace

from headcheck.suite import Case, assert_same, finite, invariant, require
from headcheck.suite.training import Optimizer, close


@invariant(of="optimizer", when=lambda optimizer: optimizer.remembers, fault="optimizer-state-lost")
def test_state_carries_over(optimizer: Optimizer, case: Case) -> None:
    """The same gradient gives another step after another past.

    Momentum is a memory of earlier gradients. One past here is so contrary that it turns even a sign round.
    """
    course = optimizer.course(case)
    present = course.gradients[0]
    one, other = (
        optimizer.steps(replace(course, gradients=[[size * gradient for gradient in present], present]))[-1]
        for size in (1, -300)
    )
    require(not close(finite(one), finite(other)), "Its second step is the same, whatever the first gradient was.")


@invariant(of="optimizer", when=lambda optimizer: optimizer.has_formula, needs="state_carries_over")
def test_matches_torch_optim(optimizer: Optimizer, case: Case) -> None:
    """Without weight decay, its steps equal those of `torch.optim`, over several steps.

    One step would show neither the state nor how the bias correction fades. Steps are in units of the rate.
    """
    course = optimizer.course(case)
    yours = optimizer.steps(course)
    assert_same(yours, optimizer.expected(course, nearest=yours), "PyTorch's")


@invariant(of="optimizer", when=lambda optimizer: optimizer.has_formula and optimizer.takes("decay"))
def test_weight_decay_shrinks_the_weights(optimizer: Optimizer, case: Case) -> None:
    """Weight decay takes `lr * weight_decay` of each weight, before or after the update.

    An optimiser other than AdamW may add it to the gradient instead.
    """
    course = optimizer.course(case).but(decay=0.5)
    forms = ["before", "after"] + ["to the gradient"] * (optimizer.family != "AdamW")
    yours, valid = optimizer.steps(course), [optimizer.steps_with_decay_added(course, form) for form in forms]
    assert_same(yours, next((steps for steps in valid if close(yours, steps)), valid[0]))


@invariant(of="optimizer", needs="matches_torch_optim")
def test_descends_a_quadratic(optimizer: Optimizer, case: Case) -> None:
    """On a bowl, a few small steps bring every weight tensor nearer to the bottom.

    For half the sum of the squared weights, the gradient is the weights themselves.
    """
    course = optimizer.course(case).but(rate=0.01)
    run = optimizer.start([weight + weight.sign() for weight in course.weights], course.settings)
    start = run.weights
    for _ in range(10):
        run.step(run.weights)
    for before, after in zip(start, run.weights, strict=True):
        require(after.norm() < before.norm(), f"A tensor's norm went from {before.norm():.4f} to {after.norm():.4f}.")
