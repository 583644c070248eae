"""Whether training can set the units of a layer apart, starting from the code's own initial weights."""

from __future__ import annotations

import ast

from torch import Tensor

from ..harness import Harness, NotApplicable, Unit
from ..harness.text import names
from ..harness.text.syntax import nodes, word
from ..harness.weights import Weight
from ..loading.coverage import mark
from ..training.layers import Linear
from .design import design_of
from .gradients import gradients_of

SETTERS = "apply|loadstatedict|frompretrained|.*(normal|uniform|orthogonal)|copy|(init|reset)(.*weights?|.*parameters)"
MOST_STEPS = 8  # each one carries the gradient past one more layer that starts at zero


def stuck_weights(subject: Harness) -> list[Weight]:
    """The matrices that start at one number, and whose units are still alike after a few steps of training."""
    if "stuck" not in subject.memo.facts:
        unit = subject.untouched(subject.probe)
        even = [w for w in unit.instance.weights if _starts_even(w.tensor) and not _is_told_alone(subject, w)]
        if even and (subject.kind == "moe" or "experts" in design_of(subject).features):
            raise NotApplicable("an expert that gets no token cannot move")
        if even and _is_set_elsewhere(subject):
            raise NotApplicable("other code sets its weights")
        subject.memo.facts["stuck"] = _after_steps(unit, _able_to_part(subject, even)) if even else []
    return subject.memo.facts["stuck"]  # type: ignore[no-any-return]


def _starts_even(weight: Tensor) -> bool:
    return weight.requires_grad and weight.squeeze().ndim == 2 and bool(weight.amin() == weight.amax())


def _is_told_alone(subject: Harness, weight: Weight) -> bool:
    """A hand-written `Linear` has this check for itself."""
    outline = subject.recipe.outline
    definition = outline.named(type(weight.holder).__name__, subject.definition)
    layers = Linear.candidates(outline, definition) if definition else []
    return any(isinstance(layer, Linear) and layer.starts_hidden_layers for layer in layers)


def _is_set_elsewhere(subject: Harness) -> bool:
    """By a line that no build has run: the script may load a checkpoint, or apply an initialiser."""
    program = subject.recipe.outline.program
    for file, tree in program.trees.items():
        for node in (node for node in nodes(tree) if isinstance(node, ast.Expr | ast.Assign | ast.Return)):
            sets = any(isinstance(call, ast.Call) and names.matches(SETTERS, word(call)) for call in nodes(node))
            if sets and not any(mark(file, node) in marks for marks in (program.coverage.built, program.coverage.ran)):
                return True
    return False


def _alike(matrix: Tensor) -> bool:
    """All its rows, or all its columns."""
    matrix = matrix.detach().squeeze()
    return any((side - side[:1]).abs().max() <= 1e-4 * matrix.abs().max() for side in (matrix, matrix.T))


def _able_to_part(subject: Harness, weights: list[Weight]) -> list[Weight]:
    """Those whose units get different gradients when all weights are random. An unused layer is another fault."""
    unit, paths = subject.build(subject.probe), {weight.path for weight in weights}
    twins = [weight for weight in unit.instance.weights if weight.path in paths]
    gradients = gradients_of(unit, unit(unit.input(), gradients=True), [twin.tensor for twin in twins])
    able = {twin.path for twin, found in zip(twins, gradients, strict=True) if found is not None and not _alike(found)}
    return [weight for weight in weights if weight.path in able]


def _after_steps(unit: Unit, stuck: list[Weight]) -> list[Weight]:
    """Like Adam's, each step is as large for a small gradient as for a large one."""
    weights = [weight.tensor for weight in unit.instance.weights if weight.tensor.requires_grad]
    with unit.changed_weights(weights):
        for seed in range(MOST_STEPS):
            if not stuck:
                break
            gradients = gradients_of(unit, unit(unit.at(seed=seed).input(), gradients=True), weights)
            for weight, gradient in zip(weights, gradients, strict=True):
                if gradient is not None and gradient.any():
                    weight.detach().sub_(0.02 * gradient / gradient.abs().max())
            stuck = [weight for weight in stuck if _alike(weight.tensor)]
    return stuck
