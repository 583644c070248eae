import math

import numpy as np


def softmax(x, axis=-1):
    ### BEGIN SOLUTION
    x = x - x.max(axis=axis, keepdims=True)
    e = np.exp(x)
    return e / e.sum(axis=axis, keepdims=True)
    ### END SOLUTION


def affine_forward(x, w, b):
    """x: (N, D), w: (D, F), b: (F,). Gives the output, and whatever the backward pass needs."""
    ### BEGIN SOLUTION
    out = x @ w + b
    cache = (x, w)
    return out, cache
    ### END SOLUTION


def affine_backward(dout, cache):
    """Gives dx, dw and db."""
    ### BEGIN SOLUTION
    x, w = cache
    return dout @ w.T, x.T @ dout, dout.sum(0)
    ### END SOLUTION


def sinusoids(max_len, d_model):
    ### BEGIN SOLUTION
    angles = np.arange(max_len)[:, None] / 10000 ** (np.arange(0, d_model, 2) / d_model)
    table = np.zeros((max_len, d_model))
    table[:, 0::2] = np.sin(angles)
    table[:, 1::2] = np.cos(angles)
    return table
    ### END SOLUTION


def learning_rate(step, max_lr, min_lr, warmup_steps, total_steps):
    ### BEGIN SOLUTION
    if step < warmup_steps:
        return max_lr * step / warmup_steps
    if step > total_steps:
        return min_lr
    progress = (step - warmup_steps) / (total_steps - warmup_steps)
    return min_lr + (max_lr - min_lr) * (1 + math.cos(math.pi * progress)) / 2
    ### END SOLUTION


def sample(logits, rng, temperature=1.0):
    """logits: (V,). Gives one token."""
    ### BEGIN SOLUTION
    probabilities = softmax(logits / temperature)
    return int(rng.choice(len(logits), p=probabilities))
    ### END SOLUTION


class Gate:
    """A kind of layer that headcheck has no laws for."""

    def __init__(self, dim):
        ### BEGIN SOLUTION
        self.w_open = np.random.randn(dim, dim) * 0.1
        self.w_pass = np.random.randn(dim, dim) * 0.1
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        share = 1 / (1 + np.exp(-(x @ self.w_open)))
        return share * np.tanh(x @ self.w_pass) + (1 - share) * x
        ### END SOLUTION
