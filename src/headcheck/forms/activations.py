"""The activations that have names. Any other is valid too."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

LEAKY_SLOPES = (0.01, 0.02, 0.05, 0.1, 0.2)
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu-tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
    "gelu-sigmoid": lambda x: x * torch.sigmoid(1.702 * x),
    "relu-squared": lambda x: F.relu(x).square(),
    **{f"leaky-relu-{slope}": partial(F.leaky_relu, negative_slope=slope) for slope in LEAKY_SLOPES},
    **{name: getattr(F, name) for name in ("elu", "selu", "mish", "softplus", "hardswish")},
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}
