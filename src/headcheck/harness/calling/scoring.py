"""Some models return only their loss. Their logits are taken from the call that computes it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch.overrides import TorchFunctionMode


class _Listener(TorchFunctionMode):
    scores: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.cross_entropy, F.nll_loss) and self.scores is None:
            self.scores = args[0] if args else kwargs["input"]
        return func(*args, **kwargs or {})


def with_logits(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def both(**given: Any) -> Any:
        with _Listener() as listener:
            result = forward(**given)
        return listener.scores, result

    return both
