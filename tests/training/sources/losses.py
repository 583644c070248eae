import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

PAD_ID = 0


def xent(o, x):
    return -(o.log_softmax(dim=1)[torch.arange(len(x)), x]).sum()


def causal_lm_loss(logits, labels):
    logits, labels = logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten()
    return F.cross_entropy(logits, labels, ignore_index=-100)


def sequence_loss(logits, targets, mask):
    each = F.cross_entropy(logits.transpose(1, 2), targets, reduction="none")
    return ((each * mask).sum(1) / mask.sum(1)).mean()


def padded_loss(logits, targets):
    each = logits.logsumexp(-1) - logits.gather(-1, targets[..., None])[..., 0]
    return each[targets != PAD_ID].mean()


def softmax_cross_entropy(scores, y):
    shifted = scores - scores.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    dscores = np.exp(log_p)
    dscores[np.arange(len(y)), y] -= 1
    dscores /= len(y)
    return -log_p[np.arange(len(y)), y].mean(), dscores


def categorical_cross_entropy(y_true, y_pred):
    return -np.mean(np.sum(y_true * np.log(y_pred + 1e-9), axis=-1))


def loss_with_z(logits, targets, z_loss=1e-2):
    z = logits.logsumexp(-1)
    return F.cross_entropy(logits.flatten(0, -2), targets.flatten()) + z_loss * z.square().mean()


class LabelSmoothingLoss(nn.Module):
    def __init__(self, classes, smoothing=0.1):
        super().__init__()
        self.classes, self.smoothing = classes, smoothing

    def forward(self, pred, target):
        wanted = torch.full_like(pred, self.smoothing / (self.classes - 1))
        wanted.scatter_(1, target.unsqueeze(1), 1 - self.smoothing)
        return -(wanted * pred.log_softmax(-1)).sum(-1).mean()


def focal_loss(logits, targets, gamma=2.0):
    each = F.cross_entropy(logits, targets, reduction="none")
    return ((1 - (-each).exp()) ** gamma * each).mean()


def mse_loss(pred, target):
    return ((pred - target) ** 2).mean()


def estimate_loss(model, batches):
    return sum(model(x, y)[1] for x, y in batches) / len(batches)


def cross_entropy_error(y, t):
    return -np.log(y[np.arange(len(y)), t] + 1e-7).mean()


def compute_loss(logits, targets):
    return F.cross_entropy(logits[:, -1], targets[:, -1])
