"""Finds every weight that an object holds, registered or not, and fills them with random numbers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..tracing import Array, Traced
from .text import names

Path = tuple[Any, ...]  # attribute names, keys and indices
NOT_WEIGHTS = ".*(mask|cache|grad|last|table|freq|tril|cos|sin|scale).*|pe|d[wb].*"
_TORCH_FIELDS = frozenset(vars(nn.Module()))


@dataclass(eq=False)
class Weight:
    path: Path
    array: Array
    holder: Any

    @property
    def name(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def tensor(self) -> Tensor:
        return as_tensor(self.array)


def as_tensor(array: Array) -> Tensor:
    """A tensor on the same memory."""
    return array if isinstance(array, Tensor) else torch.from_numpy(array.view(np.ndarray))


def members(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, nn.Module) and "_modules" in vars(holder):  # not so without `super().__init__()`
        own = {name: value for name, value in vars(holder).items() if name not in _TORCH_FIELDS}
        return {**holder._parameters, **holder._buffers, **holder._modules, **own}
    if isinstance(holder, (list, tuple)):
        return dict(enumerate(holder[:1000]))
    if isinstance(holder, dict):
        return holder
    is_plain = hasattr(holder, "__dict__") and not isinstance(
        holder, (type, Tensor, np.ndarray, type(np), type(members))
    )
    return vars(holder) if is_plain else {}


def walk(root: Any, parent: Any = None) -> Iterator[tuple[Path, Any, Any]]:
    """Everything that an object holds, once each: (path, member, holder). A link back to `parent` is not followed."""
    seen = {id(root), id(parent)}
    waiting: list[tuple[Path, Any]] = [((), root)]
    for path, holder in waiting:
        for key, member in members(holder).items():
            if not isinstance(member, (int, float, str, type(None))) and id(member) not in seen:
                seen.add(id(member))
                yield (*path, key), member, holder
                if len(path) < 12 and not isinstance(member, Tensor):
                    waiting.append(((*path, key), member))


def follow(root: Any, path: Path) -> Any:
    for key in path:
        root = members(root)[key]
    return root


def modules_in(root: Any) -> list[nn.Module]:
    return [member for member in (root, *(found[1] for found in walk(root))) if isinstance(member, nn.Module)]


def leave_training_mode(root: Any) -> None:
    """As `.eval()` does, and for plain objects too."""
    for holder in (root, *(member for _, member, _ in walk(root))):
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            if value is True and names.role_in(names.ARGUMENTS, name) == "training":
                vars(holder)[name] = False


@contextmanager
def statistics_kept(modules: list[nn.Module]) -> Iterator[None]:
    """A call in training mode may update running statistics, such as a router's balancing bias. They are put back."""
    tables = [getattr(module, kind, {}) for module in modules for kind in ("_buffers", "_parameters")]
    held = [(table, name, one) for table in tables for name, one in table.items() if one is not None and one.ndim < 2]
    saved = [one.detach().clone() for _, _, one in held]
    try:
        yield
    finally:
        for (table, name, one), numbers in zip(held, saved, strict=True):
            table[name] = one
            if not torch.equal(one, numbers):
                one.data.copy_(numbers)


def weights_of(root: Any, parent: Any = None) -> list[Weight]:
    return [Weight(*found) for found in walk(root, parent) if _is_weight(*found)]


def _is_weight(path: Path, member: Any, holder: Any) -> bool:
    if isinstance(member, nn.Parameter):
        if member.requires_grad or isinstance(holder, (nn.Linear, nn.LayerNorm)):
            return member.is_floating_point()
        # One that is frozen may be a mask or a table of sines.
        return member.is_floating_point() and not bool(((member == 0) | (member == 1) | member.isinf()).any())
    if not isinstance(member, (Tensor, np.ndarray)) or "float" not in str(member.dtype) or not member.ndim:
        return False
    if isinstance(holder, nn.Module) and (path[-1] in holder._buffers or member.ndim < 2):
        return False
    if names.matches(NOT_WEIGHTS, next((key for key in reversed(path) if isinstance(key, str)), "")):
        return False
    # Masks and position tables hold exact zeros and ones among other numbers; weights are even, or random.
    numbers = as_tensor(member)
    if numbers.is_meta:  # a shape with no numbers to judge by
        return numbers.requires_grad
    even = bool((numbers == numbers.flatten()[:1]).all()) and not isinstance(holder, nn.Module)
    return even or bool(numbers.isnan().all()) or not bool(((numbers == 0) | (numbers == 1) | numbers.isinf()).any())


def widen(root: Any, dtype: torch.dtype) -> None:
    """Weights that were made in half precision get our type, as `model.to(dtype)` would give them. Tables stay."""
    for module in modules_in(root):
        for weight in getattr(module, "_parameters", {}).values():
            if weight is not None and weight.dtype in (torch.float16, torch.bfloat16):
                weight.data = weight.data.to(dtype)


def make_traceable(root: Any) -> None:
    """Let the tracer see what is done with an object's NumPy arrays."""
    for path, member, holder in list(walk(root)):
        if type(member) is np.ndarray and not isinstance(holder, tuple):
            (holder if isinstance(holder, (list, dict)) else vars(holder))[path[-1]] = np.ascontiguousarray(
                member
            ).view(Traced)


@torch.no_grad()
def randomise(weights: list[Weight], width: int, seed: int) -> None:
    """Tiny weights and identity norms hide faults. These keep every activation near 1."""
    generator = torch.Generator().manual_seed(seed)
    for weight in weights:
        target = weight.tensor
        noise = torch.randn(target.shape, generator=generator, dtype=torch.float64, device="cpu")
        if sum(size > 1 for size in target.shape) < 2 and not isinstance(weight.holder, nn.Linear):
            # A gain gets both signs. Otherwise a tied head would always choose the token that it has just read.
            signs = (-1.0) ** torch.arange(target.numel(), device="cpu").view(target.shape)
            noise = 0.3 * noise + signs * float(target.numel() and target.flatten()[0] == 1)
        elif isinstance(weight.holder, nn.Embedding):
            noise = 0.6 * noise
        else:
            noise = noise / getattr(weight.holder, "in_features", width) ** 0.5
        target.copy_(noise)
