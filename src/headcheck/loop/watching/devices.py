"""Lets a script that names a GPU run on a machine without one."""

from __future__ import annotations

from typing import Any

import torch

MOVES = ("to", "cuda", "pin_memory", "_parse_to")
Move = tuple[Any, tuple[Any, ...], dict[str, Any]]


def on_the_cpu(name: str, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Move | None:
    """The call to make in its place, if it needs a device that is not here."""
    if name in ("cuda", "pin_memory"):
        return None if torch.cuda.is_available() else (torch.Tensor.cpu, args[:1], {})
    if not any(map(_is_absent, (*args[: 2 * (name in MOVES)], kwargs.get("device")))):
        return None
    args = tuple("cpu" if _is_absent(each) else each for each in args)
    return operation, args, {key: "cpu" if _is_absent(each) else each for key, each in kwargs.items()}


def _is_absent(device: object) -> bool:
    kind = str(device).partition(":")[0] if isinstance(device, str | torch.device) else ""
    return kind in ("cuda", "mps") and not (torch.cuda if kind == "cuda" else torch.backends.mps).is_available()
