import numpy as np
import torch


def log_softmax(z):
    """z: (N, V)"""
    ### BEGIN SOLUTION
    shifted = z - z.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    ### END SOLUTION


def chances(z):
    """z: (N, V)"""
    ### BEGIN SOLUTION
    return np.exp(log_softmax(z))
    ### END SOLUTION


def whiten(x):
    """x: (N, D)"""
    ### BEGIN SOLUTION
    centre = x.mean(axis=1, keepdims=True)
    spread = x.var(axis=1, keepdims=True)
    return np.tanh((x - centre) * (1 / np.sqrt(spread + 0.01)))
    ### END SOLUTION


def apply_rope(x):
    """x: (batch, heads, T, head_dim)"""
    ### BEGIN SOLUTION
    length, size = x.shape[-2:]
    angles = torch.outer(torch.arange(length), 10000 ** (-torch.arange(0, size, 2) / size))
    a, b = x[..., 0::2], x[..., 1::2]
    return torch.stack((a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()), dim=-1).flatten(-2)
    ### END SOLUTION


class Adam:
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.99), eps=1e-8):
        self.params, self.lr, self.betas, self.eps, self.t = list(params), lr, betas, eps, 0
        self.m, self.v = ([torch.zeros_like(p) for p in self.params] for _ in range(2))

    @torch.no_grad()
    def step(self):
        ### BEGIN SOLUTION
        self.t = self.t + 1
        b1, b2 = self.betas
        for i, p in enumerate(self.params):
            self.m[i] = b1 * self.m[i] + (1 - b1) * p.grad
            self.v[i] = b2 * self.v[i] + (1 - b2) * p.grad**2
            m, v = self.m[i] / (1 - b1**self.t), self.v[i] / (1 - b2**self.t)
            p.sub_(self.lr * m / (v.sqrt() + self.eps))
        ### END SOLUTION


def smoothed(logits, targets, smoothing=0.1):
    """logits: (N, V), targets: (N,)"""
    ### BEGIN SOLUTION
    logp = logits.log_softmax(-1)
    picked = logp.gather(1, targets[:, None])
    return -((1 - smoothing) * picked.mean() + smoothing * logp.mean())
    ### END SOLUTION
