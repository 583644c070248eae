"""The weights of any layer, as matrices and gains with their biases, in the order in which they were made."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from headcheck.harness.text.names import matches
from headcheck.harness.weights import Weight, as_tensor, members, walk, weights_of

_BIAS = r"(.*bias.*|.*beta|shift|offset|b.?|b(out|proj|fc.?|up|down|qkv)|.b)"


@dataclass(eq=False)
class Bundle:
    """A matrix or a gain, with its bias."""

    main: Tensor
    bias: Tensor | None = None
    loose: bool = False  # no layer of PyTorch's holds it, so it may be kept as (in, out)
    arrays: tuple[Any, Any] = (None, None)  # the two as the code holds them, unless they were cut from a larger one


@dataclass(eq=False)
class Unit:
    """What is paired as one: a bundle, or all that one of the solution's own classes holds."""

    bundles: list[Bundle]
    kind: str = ""

    @property
    def shape(self) -> tuple[Any, ...]:
        return (self.kind,) if self.kind else tuple(self.bundles[0].main.squeeze().shape)


def all_weights(root: Any) -> list[Weight]:
    """With the gains and biases that were not made parameters."""
    found = {id(weight.array): weight for weight in weights_of(root)}
    for path, member, holder in walk(root):
        is_loose = isinstance(holder, nn.Module) and isinstance(member, Tensor) and path[-1] in vars(holder)
        if is_loose and member.ndim == 1 and member.is_floating_point() and len(member.unique()) == 1 < len(member):
            found[id(member)] = Weight(path, member, holder)
    return list(found.values())


def units_of(root: Any, whole: Collection[type], turned: bool) -> list[Unit]:
    """A tied weight stands once for each layer that holds it."""
    known, seen = {id(weight.array) for weight in all_weights(root)}, set[int]()

    def inside(holder: Any) -> list[Unit]:
        seen.add(id(holder))
        held = members(holder)
        own = {str(name): member for name, member in held.items() if id(member) in known}
        found = [Unit([bundle]) for bundle in _bundled(holder, own, turned and type(holder) not in whole)]
        for member in held.values():
            if id(member) not in seen and members(member):
                units = inside(member)
                is_one = type(member) in whole and len(units) > 1
                found += [Unit([b for unit in units for b in unit.bundles], type(member).__name__)] if is_one else units
        return found

    return inside(root)


def _bundled(holder: Any, weights: dict[str, Any], turned: bool) -> list[Bundle]:
    loose = not type(holder).__module__.startswith("torch.nn.modules") or isinstance(holder, nn.ParameterList)
    biases = {name: array for name, array in weights.items() if array.squeeze().ndim < 2 and matches(_BIAS, name)}
    found = []
    for name, array in weights.items():
        if name not in biases:
            main = as_tensor(array).T if turned and loose and array.ndim == 2 else as_tensor(array)
            fitting = [other for other, bias in biases.items() if max(bias.shape) in main.shape]
            twin = max(fitting, key=lambda other: other[-1:] == name[-1:], default=None)
            bias = None if twin is None else biases[twin]
            biases = {other: held if other != twin else torch.empty(0) for other, held in biases.items()}
            found.append(Bundle(main, None if bias is None else as_tensor(bias), loose, (array, bias)))
    return found + [Bundle(as_tensor(bias), None, loose, (bias, None)) for bias in biases.values() if max(bias.shape)]
