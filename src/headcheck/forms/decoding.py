"""The loss and the greedy choice that follow from a model's logits."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def is_cross_entropy(losses: Sequence[Tensor], logits: Tensor, targets: Sequence[Tensor]) -> bool:
    """Whether the losses for several sets of targets differ as the cross-entropies of these logits do.

    So it may be a mean or a sum, with the targets shifted or not, with label smoothing, and with any further term
    that does not depend on the targets. The softmax's own normaliser is such a term too, and must not be lost.
    """
    yours = torch.stack(list(losses))
    for scores, cut in ((logits, slice(None)), (logits[:, :-1], slice(1, None))):
        theirs = torch.stack([F.cross_entropy(scores.flatten(0, 1), wanted[:, cut].flatten()) for wanted in targets])
        gaps, own = theirs - theirs.mean(), yours - yours.mean()
        share = float(own @ gaps / (gaps @ gaps)) if gaps.any() else 1.0
        counts = (1, scores.shape[:2].numel(), *scores.shape[:2])
        fits = (own - share * gaps).abs().max() <= 2e-3 * max(float(own.abs().max()), 1e-2)
        if fits and any(0.69 < share / count < 1.002 for count in counts):
            rest, normaliser = float(yours.mean() / share - theirs.mean()), float(scores.logsumexp(-1).mean())
            return not any(math.isclose(rest, -times * normaliser, rel_tol=1e-3) for times in (1, 2))
    return False


def greedy(logits_of: Callable[[Tensor], Tensor], prompt: Tensor, steps: int, position: int = -1) -> Tensor:
    tokens = prompt
    for _ in range(steps):
        tokens = torch.cat([tokens, logits_of(tokens)[:, position].argmax(-1, keepdim=True)], dim=1)
    return tokens[:, prompt.shape[1] :]
