import math

import torch

learning_rate, min_lr, warmup_iters, lr_decay_iters = 6e-4, 6e-5, 2000, 600_000
hold_iters = 1000


def get_lr(it):
    if it < warmup_iters:
        return learning_rate * (it + 1) / (warmup_iters + 1)
    if it > lr_decay_iters:
        return min_lr
    ratio = (it - warmup_iters) / (lr_decay_iters - warmup_iters)
    return min_lr + 0.5 * (1.0 + math.cos(math.pi * ratio)) * (learning_rate - min_lr)


def trapezoid_schedule(it):
    falling = (lr_decay_iters - it) / (lr_decay_iters - warmup_iters - hold_iters)
    return learning_rate * max(0.0, min(it / warmup_iters, 1.0, falling))


def noam_rate(step, d_model, warmup):
    return d_model**-0.5 * min(max(step, 1) ** -0.5, max(step, 1) * warmup**-1.5)


def linear_schedule(optimizer, num_warmup_steps, num_training_steps):
    def factor(step):
        if step < num_warmup_steps:
            return step / max(1, num_warmup_steps)
        return max(0.0, (num_training_steps - step) / max(1, num_training_steps - num_warmup_steps))

    return torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def restart_schedule(step, max_lr, total_steps):
    return max_lr * (1 + math.cos(math.pi * (step % total_steps) / total_steps)) / 2


def adjust_learning_rate(optimizer, epoch, lr, epochs, warmup_ratio=0.1):
    ramp = warmup_ratio * epochs
    share = epoch / ramp if epoch < ramp else math.cos(math.pi / 2 * min(1, (epoch - ramp) / (epochs - ramp)))
    for group in optimizer.param_groups:
        group["lr"] = lr * share


class CosineScheduler:
    def __init__(self, optimizer, peak_lr, warmup_steps, decay_steps):
        self.optimizer, self.peak, self.warmup, self.length, self.now = optimizer, peak_lr, warmup_steps, decay_steps, 0

    def step(self):
        self.now += 1
        done = min(max(self.now - self.warmup, 0) / self.length, 1)
        rate = self.peak * min(self.now / self.warmup, 0.5 + 0.5 * math.cos(math.pi * done))
        self.optimizer.param_groups[0]["lr"] = rate


def hyperbolic_schedule(step, lr, total_steps):
    return lr / (1 + step / total_steps)


def cosine_by_epoch_schedule(step, lr, epochs=30, warmup=0.1, steps_per_epoch=100):
    done = min(1, step / (epochs * steps_per_epoch))
    return lr * min(done / warmup, (1 + math.cos(math.pi * max(0, done - warmup) / (1 - warmup))) / 2)
