"""Attention in plain NumPy: the whole idea, with no layers and no gradients."""

import numpy as np


def numpy_softmax(scores: np.ndarray) -> np.ndarray:  # (..., keys) -> (..., keys)
    """Turn each row of scores into weights that are positive and sum to 1."""
    # Shifting a row does not change its weights, and with its largest score at 0, exp cannot overflow.
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def numpy_attention(
    q: np.ndarray,  # (..., queries, head size)
    k: np.ndarray,  # (..., keys, head size)
    v: np.ndarray,  # (..., keys, value size)
    mask: np.ndarray | None = None,  # broadcasts to (..., queries, keys); True = may attend
    causal: bool = False,
) -> tuple[np.ndarray, np.ndarray]:  # output (..., queries, value size), weights (..., queries, keys)
    """Give each query an average of the values, weighted by how well their keys match it."""
    scores = q @ k.swapaxes(-2, -1) / q.shape[-1] ** 0.5  # (..., queries, keys)
    if causal:
        scores = np.where(np.tril(np.ones_like(scores, dtype=bool)), scores, -np.inf)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    weights = numpy_softmax(scores)
    return weights @ v, weights
