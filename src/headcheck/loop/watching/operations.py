"""The operations that bear on training, by their names in PyTorch, and how to read their arguments."""

from __future__ import annotations

import functools
import re
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

import torch

from headcheck.guard.frames import stack

CROSS_ENTROPIES = ("cross_entropy", "nll_loss")
STOCK_LOSSES = (
    *CROSS_ENTROPIES,
    *("kl_div", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "ctc_loss"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
)
ROLES = {
    "backward": ("backward", "grad"),
    "lookup": ("embedding", "__getitem__"),
    "product": ("linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum"),
    "dropout": ("dropout", "scaled_dot_product_attention", "multi_head_attention_forward"),
    "loss": (*STOCK_LOSSES, "log_softmax", "logsumexp", "log"),
    "softmax": ("softmax",),
    "noise": ("rand", "rand_like", "bernoulli", "bernoulli_"),
    "metric": ("eq", "__eq__"),
    "pick": ("gather", "take_along_dim", "one_hot", "scatter", "scatter_"),
    "write": (
        *(f"{prefix}{verb}_" for prefix in ("", "_foreach_") for verb in ("add", "sub", "addcdiv", "addcmul", "copy")),
        *("__iadd__", "__isub__", "lerp_", "set data"),
    ),
    "scale": (
        *(f"{prefix}{verb}_" for prefix in ("", "_foreach_") for verb in ("mul", "div", "zero")),
        *("__imul__", "__itruediv__", "__idiv__", "clamp_", "clip_", "fill_"),
    ),
    "unscale": ("_amp_foreach_non_finite_check_and_unscale_",),
    "set_gradient": ("set grad",),
}
# For each that may drop: the place and name of its probability, with its default, and of its switch.
_DROPOUTS = {
    "dropout": ((1, "p", 0.5), (2, "training")),
    "scaled_dot_product_attention": ((4, "dropout_p", 0.0), (99, "")),
    "multi_head_attention_forward": ((10, "dropout_p", 0.0), (13, "training")),
}
_CLIPS = re.compile(r"_*(clip(ping)?_*|.*clip.*(grad|norm).*|.*(grad|norm).*clip.*)", re.IGNORECASE)
_NO_LIMIT = 1e6


class Call(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: FrameType
    result: Any = None

    def argument(self, at: int, name: str, default: Any = None) -> Any:
        return self.args[at] if len(self.args) > at else self.kwargs.get(name, default)

    @property
    def subjects(self) -> list[torch.Tensor]:
        """The first argument, which is one tensor or a list of them."""
        first = self.args[0] if self.args else ()
        return [each for each in (first if isinstance(first, list | tuple) else [first]) if torch.is_tensor(each)]

    @property
    def loss(self) -> torch.Tensor | None:
        """Of a backward pass. A gradient that is taken of something other than weights is no training."""
        if self.name == "grad":
            wanted = self.argument(1, "inputs")
            is_of_weights = isinstance(wanted, list | tuple) and all(getattr(w, "is_leaf", False) for w in wanted)
            if not is_of_weights or len(wanted) < 2 or self.kwargs.get("create_graph"):
                return None
        return next((each for each in self.subjects if each.requires_grad), None)

    @property
    def dropping(self) -> bool | None:
        """Whether it drops anything, or None if it would not in training either."""
        probability, switch = _DROPOUTS[self.name]
        if not self.argument(*probability):
            return None
        return bool(self.argument(*switch, self.kwargs.get("train", True)))


def name_of(operation: Any) -> str:
    name = getattr(operation, "__name__", "")
    if name in ("__get__", "__set__"):
        return f"{name.strip('_')} {getattr(operation.__self__, '__name__', '')}"
    return str(name)


def weight_among(args: tuple[Any, ...]) -> torch.Tensor | None:
    """The operand that is a weight, or a view of one."""
    for each in reversed(args):
        if isinstance(each, torch.Tensor):
            base = each if each._base is None else each._base
            if isinstance(base, torch.nn.Parameter) or (base.requires_grad and base.is_leaf):
                return base
    return None


def clipper(caller: FrameType) -> FrameType | None:
    """The function that clips, if that is who reads a gradient. With no limit to speak of, it only measures."""
    frames = [frame for frame in islice(stack(caller), 5) if _names_clipping(frame.f_code.co_name)]
    limit = frames[0].f_locals.get("max_norm") if frames else None
    return frames[-1] if frames and not (isinstance(limit, int | float) and limit >= _NO_LIMIT) else None


@functools.cache
def _names_clipping(function: str) -> bool:
    return bool(_CLIPS.fullmatch(function))
