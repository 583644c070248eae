import math

import numpy as np
import torch


class AdamW(torch.optim.Optimizer):
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
        assert weight_decay > 0
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def step(self, closure=None):
        for group in self.param_groups:
            lr, (b1, b2) = group["lr"], group["betas"]
            for p in group["params"]:
                state, g = self.state[p], p.grad.data
                t = state.get("t", 1)
                m = b1 * state.get("m", torch.zeros_like(g)) + (1 - b1) * g
                v = b2 * state.get("v", torch.zeros_like(g)) + (1 - b2) * g**2
                lr_t = lr * math.sqrt(1 - b2**t) / (1 - b1**t)
                p.data -= lr_t * m / (v.sqrt() + group["eps"])
                p.data -= lr * group["weight_decay"] * p.data
                state["m"], state["v"] = m, v
                state["t"] = t + 1


class SGD(torch.optim.Optimizer):
    """Its rate decays, so it is not PyTorch's SGD."""

    def __init__(self, params, lr=1e-3):
        super().__init__(params, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for w in group["params"]:
                count = self.state[w].get("count", 0)
                w.data -= group["lr"] / math.sqrt(count + 1) * w.grad
                self.state[w]["count"] = count + 1


class Lion:
    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99)):
        self.params, self.lr, self.betas = list(params), lr, betas
        self.memory = [torch.zeros_like(p) for p in self.params]

    @torch.no_grad()
    def step(self):
        for p, memory in zip(self.params, self.memory, strict=True):
            p -= self.lr * torch.lerp(p.grad, memory, self.betas[0]).sign()
            memory.lerp_(p.grad, 1 - self.betas[1])


class NumpyAdam:
    def __init__(self, lr=1e-3, beta1=0.9, beta2=0.999):
        self.lr, self.beta1, self.beta2, self.first, self.second, self.n = lr, beta1, beta2, {}, {}, 0

    def update(self, params, grads):
        self.n += 1
        for key in params:
            self.first[key] = self.beta1 * self.first.get(key, 0) + (1 - self.beta1) * grads[key]
            self.second[key] = self.beta2 * self.second.get(key, 0) + (1 - self.beta2) * grads[key] ** 2
            size = self.lr * np.sqrt(1 - self.beta2**self.n) / (1 - self.beta1**self.n)
            params[key] -= size * self.first[key] / (np.sqrt(self.second[key]) + 1e-7)


def adam_step(w, dw, m, v, t, lr=1e-3, b1=0.9, b2=0.999):
    m, v = b1 * m + (1 - b1) * dw, b2 * v + (1 - b2) * dw * dw
    new_w = w - lr * (m / (1 - b1**t)) / (np.sqrt(v / (1 - b2**t)) + 1e-8)
    return new_w, m, v


class MomentumSGD:
    def __init__(self, model, learning_rate, momentum=0.9):
        self.speeds = {weight: 0.0 for weight in model.parameters()}  # noqa: C420
        self.learning_rate, self.momentum = learning_rate, momentum

    def step(self):
        for weight, speed in self.speeds.items():
            self.speeds[weight] = self.momentum * speed - self.learning_rate * weight.grad
            weight.data += self.speeds[weight]


class RMSProp:
    def __init__(self, params, lr=0.01, alpha=0.99, eps=1e-8):
        self.pairs, self.lr, self.alpha, self.eps = [(p, torch.zeros_like(p)) for p in params], lr, alpha, eps

    def step(self):
        for p, square in self.pairs:
            square.mul_(self.alpha).add_((1 - self.alpha) * p.grad**2)
            p.data -= self.lr * p.grad / (square.sqrt() + self.eps)


def clip_by_global_norm(grads, threshold):
    total = np.sqrt(sum((g**2).sum() for g in grads.values()))
    return {key: g * min(1, threshold / total) for key, g in grads.items()}, total


def gradient_clipping(parameters, max_l2_norm):
    parameters = list(parameters)
    norm = torch.cat([p.grad.flatten() for p in parameters]).norm()
    for p in parameters:
        p.grad = p.grad * max_l2_norm / max(norm, max_l2_norm)


def clip_gradients(model, limit):
    for p in model.parameters():
        p.grad.clamp_(-limit, limit)


def finish_step(model):
    gradient_clipping(model.parameters(), 1.0)


def init_state(params):
    return {"velocity": [np.zeros_like(p) for p in params]}


def sgd_update(params, grads, state, lr, momentum):
    for n, grad in enumerate(grads):
        state["velocity"][n] = momentum * state["velocity"][n] + grad
        params[n] -= lr * state["velocity"][n]
