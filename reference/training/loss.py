"""The loss: how surprised the model is by the right token."""

from torch import Tensor


def cross_entropy(
    logits: Tensor,  # (..., vocab size)
    targets: Tensor,  # (...)
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:  # one number
    """The mean of -log softmax(logits)[target], over the targets that count."""
    shifted = logits - logits.amax(dim=-1, keepdim=True)  # the same softmax, and no exp above 1
    surprise = shifted.exp().sum(dim=-1, keepdim=True).log() - shifted  # (..., vocab size)
    counts = targets != ignore_index
    at_target = surprise.gather(-1, (targets * counts).unsqueeze(-1)).squeeze(-1)  # (...)
    each = (1 - label_smoothing) * at_target + label_smoothing * surprise.mean(dim=-1)
    return (each * counts).sum() / counts.sum()
