"""From gradients to a step: clip them, choose a rate, and move each weight."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor


def clip_gradients(parameters: Iterable[Tensor], max_norm: float) -> None:
    """Cap the norm of all gradients together. One factor serves them all, so the direction stays."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = math.sqrt(sum(float(gradient.square().sum()) for gradient in gradients))
    for gradient in gradients:
        gradient *= min(1.0, max_norm / (norm + 1e-6))


def learning_rate(step: int, peak_lr: float, min_lr: float, warmup_steps: int, total_steps: int) -> float:
    """A straight line up to the peak, half a cosine down to the floor, and then the floor."""
    if step < warmup_steps:
        return peak_lr * (step + 1) / warmup_steps
    progress = min(1.0, (step - warmup_steps) / (total_steps - warmup_steps))
    return min_lr + (peak_lr - min_lr) * (1 + math.cos(math.pi * progress)) / 2


class AdamW:
    """Each weight moves by its mean gradient over the root of its mean squared gradient: by about `lr` at most."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        self.moments = [(weight, torch.zeros_like(weight), torch.zeros_like(weight)) for weight in parameters]
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay
        self.steps = 0

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        beta1, beta2 = self.betas
        for weight, mean, square in self.moments:
            if (gradient := weight.grad) is None:
                continue
            weight *= 1 - self.lr * self.weight_decay  # the W: decay stays out of the moments
            mean += (1 - beta1) * (gradient - mean)
            square += (1 - beta2) * (gradient * gradient - square)
            # Both began at zero, so they are too small by exactly these factors.
            full_mean, full_square = mean / (1 - beta1**self.steps), square / (1 - beta2**self.steps)
            weight -= self.lr * full_mean / (full_square.sqrt() + self.eps)
