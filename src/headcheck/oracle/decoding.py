"""The loss and the greedy choice that follow from a model's logits."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def valid_losses(output: Tensor, targets: Tensor, squashed: str = "") -> list[Tensor]:
    """The usual one first; then with the targets shifted inside the model, summed, or smoothed."""
    logits = output.log() if squashed == "softmax" else output
    return [
        F.cross_entropy(scores.flatten(0, 1), wanted.flatten(), reduction=reduction, label_smoothing=smoothing)
        for reduction, smoothing in (("mean", 0.0), ("sum", 0.0), ("mean", 0.1), ("mean", 0.05))
        for scores, wanted in ((logits, targets), (logits[:, :-1], targets[:, 1:]))
    ]


def greedy(logits_of: Callable[[Tensor], Tensor], prompt: Tensor, steps: int, position: int = -1) -> Tensor:
    tokens = prompt
    for _ in range(steps):
        tokens = torch.cat([tokens, logits_of(tokens)[:, position].argmax(-1, keepdim=True)], dim=1)
    return tokens[:, prompt.shape[1] :]
