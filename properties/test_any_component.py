"""What is true of every part of a transformer, from a softmax to a whole model."""

import torch
from torch import nn

from headcheck.suite import (
    EVERY_KIND,
    Case,
    Subject,
    assert_finite,
    assert_matters,
    assert_same,
    cases,
    has_gradients,
    invariant,
    reached_by_gradients,
    require,
    some,
)
from headcheck.suite.options import (
    only_once,
)
from headcheck.suite.starting import MOST_STEPS, stuck_weights
from headcheck.suite.uses import loose_tables, returns_its_table, unregistered, weights_meant_for_use

WITH_WEIGHTS = [kind for kind in EVERY_KIND if kind not in ("softmax", "positions", "rope")]
MODULES = [kind for kind in WITH_WEIGHTS if kind != "attention"]


def is_torch_module(subject: Subject) -> bool:
    return isinstance(subject.build(subject.probe).instance.owner, nn.Module)


def is_small(held: object) -> bool:
    """Large weights are not copied, to spare memory."""
    return isinstance(held, torch.Tensor) and not nn.parameter.is_lazy(held) and held.numel() <= 100_000


def reads_its_input(subject: Subject) -> bool:
    return subject.kind != "positions" or not returns_its_table(subject.build(subject.probe))


@invariant(of=EVERY_KIND)
def test_runs(subject: Subject, case: Case) -> None:
    """It runs on valid input, and computes finite numbers from it, one vector for each token.

    Code that returns zeros, noise or its own input would pass many of the other checks, so it stops here.
    """
    unit = subject.build(case)
    inputs = unit.input()
    output = unit(inputs)
    leading = 1 if subject.kind == "vision" else 2  # an image's tokens are its own to count
    require(
        output.shape[:leading] == inputs.x.shape[:leading] and output.ndim > 2,
        f"Yours has the shape {tuple(output.shape)}.",
    )
    assert_finite(output)
    if case == subject.fit(subject.probe):
        require(output.any(), "It returns zeros.")
        require(not torch.equal(output, inputs.x.double()), "It returns its input unchanged.")
        torch.manual_seed(0)
        before = unit.afresh(inputs)
        torch.manual_seed(0)
        after = unit(inputs.changed_samples(slice(None)))
        require(
            not torch.equal(before, after) or not reads_its_input(subject), "Its output does not depend on its input."
        )


@invariant(of=EVERY_KIND, when=lambda subject: not subject.signature.numpy and not subject.tapped)
def test_shape_and_dtype_are_kept(subject: Subject, case: Case) -> None:
    """Float32 in gives float32 out, in the same shape as in float64.

    A table built in another type silently changes the type of everything after it.
    """
    unit, precise = subject.untouched(case), subject.build(case)
    inputs = unit.input()
    dtype = unit.output_dtype(inputs)
    require(dtype == unit.instance.dtype, f"Yours is {dtype}, expected {unit.instance.dtype}.")
    require(unit(inputs).shape == precise(inputs).shape, "The shape depends on the type.")


@invariant(
    of=EVERY_KIND,
    when=lambda s: s.is_batched and reads_its_input(s),
    cases=cases(min_batch=2),
    fault="samples-mixed",
)
def test_samples_are_independent(subject: Subject, case: Case) -> None:
    """A sample's output does not depend on the other samples in its batch.

    If it does, the model learns from its neighbours in training, and has none at inference.
    """
    unit = subject.build(case)
    inputs = unit.input()
    # A causal mask along the wrong axis protects the first sample, and so the last is tried too.
    for kept, others in ((0, slice(1, None)), (-1, slice(-1))):
        changed = inputs.changed_samples(others)
        assert_same(unit(changed)[kept], unit(inputs)[kept], "before the other samples changed")
    assert_matters(unit, changed, "A sample's own input")


@invariant(of=EVERY_KIND, fault="input-mutated")
def test_input_is_left_unchanged(subject: Subject, case: Case) -> None:
    """The caller's tensors are the same after the call as before it.

    The caller may still need them: a shortcut does, and so does the backward pass.
    """
    unit = subject.build(case)
    for after, before in unit.streams_after_and_before(unit.input()):
        assert_same(after, before, "before the call")


@invariant(of=EVERY_KIND)
def test_eval_mode_is_repeatable(subject: Subject, case: Case) -> None:
    """In eval mode two calls give the same output, also when it is built with dropout.

    Dropout is for training. Left on, it makes every evaluation noisy and worse.
    """
    unit = subject.build(case) if subject.signature.numpy else subject.untouched(case)  # NumPy has no eval mode
    if any(weight.tensor.isnan().any() for weight in unit.instance.weights):  # that is another check's to tell
        unit = subject.build(case)
    inputs = unit.input()
    assert_same(unit.afresh(inputs), unit(inputs), "on the first call", slack=1e-3)


@invariant(of=MODULES, when=is_torch_module)
def test_weights_are_registered(subject: Subject, case: Case) -> None:
    """Every weight is listed by `parameters()`.

    The optimiser trains only those, and only those are saved and moved to a GPU.
    """
    loose = unregistered(subject.build(case))
    require(not loose, f"Not listed: {', '.join(weight.name for weight in loose[:3])}.")


@invariant(of=WITH_WEIGHTS, when=lambda subject: not subject.weightless, cases=cases(min_length=2, min_keys=2))
def test_every_weight_gets_a_gradient(subject: Subject, case: Case) -> None:
    """Every weight takes part in the output, and a gradient reaches it.

    A weight with no gradient keeps its random starting value for ever, and training gives no sign of it.
    """
    unit = subject.build(case)
    weights = weights_meant_for_use(unit)
    if has_gradients(subject):
        weights = some((weight for weight in weights if weight.array.requires_grad), "it has no weight to train")
        reached = reached_by_gradients(unit(unit.input(), gradients=True))
        idle = [weight for weight in weights if id(weight.array) not in reached]
    else:
        used = {id(value.data) for part in unit.anatomy.parts for value in part.weights}
        matrices = (weight for weight in weights if weight.array.ndim > 1 and not subject.is_model)
        idle = [weight for weight in some(matrices, "it has no gradients") if id(weight.array) not in used]
    require(not idle, f"None reaches {', '.join(weight.name for weight in idle[:3])}.")


@invariant(of=MODULES, when=is_torch_module, needs=["weights_are_registered", "eval_mode_is_repeatable"])
def test_state_dict_round_trip(subject: Subject, case: Case) -> None:
    """Loading a saved `state_dict` brings back the same outputs.

    Otherwise a checkpoint is not the model that was trained.
    """
    unit = subject.build(case)
    module, inputs = unit.instance.owner, unit.input()
    before = unit(inputs)
    saved = {name: held.clone() for name, held in module.state_dict().items() if is_small(held)}
    weights = some(filter(is_small, (weight.tensor for weight in unit.instance.weights)), "it has no weight to save")
    with unit.changed_weights(weights):
        for weight in weights:
            weight.detach().neg_()
        with unit.running():
            module.load_state_dict(saved, strict=False)
        assert_same(unit.afresh(inputs), before, "before saving")


@invariant(of=MODULES, when=is_torch_module, fault="weights-not-initialised")
def test_weights_are_initialised(subject: Subject, case: Case) -> None:
    """Every weight is given a starting value.

    `torch.empty` only sets memory aside. Until it is filled, it holds whatever was there before.
    """
    unset = [weight.name for weight in subject.untouched(case).instance.unfilled]
    require(not unset, f"Never filled: {', '.join(unset[:3])}.")


@invariant(
    of=MODULES,
    when=lambda s: s.root is None and not s.recipe.is_live and is_torch_module(s) and has_gradients(s),
    fault="init-units-alike",
)
def test_units_come_apart(subject: Subject, case: Case) -> None:
    """From its own initial weights, a few steps of training make the units of each layer differ.

    Units that start alike and get the same gradient stay alike. One step frees an output projection of zeros.
    """
    only_once(subject, case)
    stuck = [weight.name for weight in stuck_weights(subject)]
    require(not stuck, f"After {MOST_STEPS} steps, the units are still alike in {', '.join(stuck[:3])}.")


@invariant(of=[*MODULES, "positions", "rope"], when=is_torch_module, fault="buffer-not-registered")
def test_tables_are_buffers(subject: Subject, case: Case) -> None:
    """A stored mask or table is registered as a buffer.

    `.to(device)` moves parameters and buffers, and leaves any other tensor behind.
    """
    loose = loose_tables(subject.build(case))
    require(not loose, f"`.to()` would leave {', '.join(dict.fromkeys(name for _, name in loose))} behind.")
