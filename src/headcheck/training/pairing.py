"""Finds the arrays that a hand-written layer holds, and tells by their names which is the gradient of which."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ..harness.text import names
from .chain import is_floats

_GRADIENT = r"(?:d_?|grad_?|g_?)(.+)|(.+?)_?grad"


def walk(root: Any, every_name: bool = False) -> Iterator[tuple[str, Any, Any, Any]]:
    """Each array of floats that a layer holds: its path, the dict or list that it is in, its key there, and itself."""
    seen, waiting = {id(root)}, [("", vars(root))]
    for path, holder in waiting:
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if is_floats(value) and (every_name or id(value) not in seen):
                yield f"{path}{key}", holder, key, value
            elif id(value) not in seen and isinstance(value, dict | list):
                waiting.append((f"{path}{key}.", value))
            elif id(value) not in seen and type(value).__module__.startswith("learner_") and hasattr(value, "__dict__"):
                waiting.append((f"{path}{key}.", vars(value)))
            seen.add(id(value))


def is_gradient_of(label: str, path: str) -> bool:
    """`dW`, `grad_W` or `W_grad` for `W`. A key of a returned dict may be the weight's own name."""
    name, match = path.rpartition(".")[2], re.fullmatch(_GRADIENT, label)
    return label == name or label.lower() in _gradient_names(name) or bool(match and name in match.groups())


def _gradient_names(name: str) -> set[str]:
    name = name.lower()
    return {*(f"{prefix}{name}" for prefix in ("d", "d_", "g", "g_", "grad", "grad_")), f"{name}_grad", f"{name}grad"}


def is_gradient_at(path: str, weight: str) -> bool:
    """The paths differ as `grads.W` from `params.W`, `dW` from `W`, `grads.dW` from `W`, or `W.grad` from `W.data`."""
    mine, theirs = (
        [step for step in each.split(".") if not names.matches("(params?|parameters|data|value)", step)]
        for each in (path, weight)
    )
    marks = [step for step in mine if names.matches("grads?|gradients|g", step) and step not in theirs]
    mine = [step for step in mine if step not in marks]
    if path == weight or len(mine) != len(theirs) or not mine:
        return False
    differing = [(step, other) for step, other in zip(mine, theirs, strict=True) if step != other]
    return (
        bool(marks or differing) and len(differing) < 2 and all(a.lower() in _gradient_names(b) for a, b in differing)
    )
