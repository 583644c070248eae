"""Clipping caps the length of a step, and leaves its direction alone."""

import torch
from torch import nn

from headcheck.suite import Case, assert_same, invariant
from headcheck.suite.training import Clip, joined


@invariant(of="clip", when=lambda clip: not clip.extras)
def test_matches_clip_grad_norm(clip: Clip, case: Case) -> None:
    """Gradients above the limit come out as from `clip_grad_norm_`.

    All are scaled by one factor, which comes from the norm of all of them together.
    """
    gradients = clip.gradients(case)
    limit = 0.3 * float(joined(gradients).norm())
    parameters = [nn.Parameter(torch.zeros_like(gradient)) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.clone()
    nn.utils.clip_grad_norm_(parameters, limit)
    assert_same(joined(clip.clip(gradients, limit)), joined([p.grad for p in parameters]), "PyTorch's")


@invariant(of="clip", fault="clip-scales-up")
def test_small_gradients_are_left_alone(clip: Clip, case: Case) -> None:
    """Gradients whose norm is under the limit do not change.

    The limit is a ceiling, not a target.
    """
    gradients = clip.gradients(case)
    limit = 10 * float(joined(gradients).square().sum())
    assert_same(joined(clip.clip(gradients, limit)), joined(gradients), "before clipping")


@invariant(of="clip", when=lambda clip: clip.is_given_a_generator, fault="clip-iterator-exhausted")
def test_a_generator_serves_as_a_list(clip: Clip, case: Case) -> None:
    """It clips `model.parameters()` as it clips a list.

    That is a generator, so a second loop over it does nothing. This is tried only if your own code passes one.
    """
    gradients = clip.gradients(case)
    limit = 0.3 * float(joined(gradients).norm())
    assert_same(joined(clip.clip(gradients, limit, lazily=True)), joined(clip.clip(gradients, limit)), "from a list")
