"""A live model is built by copying it, hooks and wrappers included. The original is never run or changed."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from ...loading.coverage import LineHook
from ..case import Size
from ..errors import Unbound
from ..weights import walk
from .recipe import Build, Recipe
from .sizing import LIGHT, MOST_NUMBERS
from .supply import Supplier


@dataclass(eq=False)
class LiveRecipe(Recipe):
    """A small model gets two copies, with random weights and with its own. A heavy one gets only the second."""

    model: nn.Module = field(default_factory=nn.Module)
    copies: dict[torch.dtype | str, Build] = field(default_factory=dict)  # shared by every variant of the recipe

    @property
    def is_live(self) -> bool:
        return True

    @property
    def is_given(self) -> bool:
        return True

    @property
    def heavy(self) -> bool:
        return sum(parameter.numel() for parameter in self.model.parameters()) > LIGHT

    def make(self, size: Size, values: dict[str, Any] | None = None, most: int = MOST_NUMBERS) -> Build:
        own = self.heavy or size.flavour == "fresh"
        key = "own" if own else self.dtype
        self.supplier = Supplier(self.outline, self.definition, size, {}, self.device)
        if key not in self.copies:
            dtype, empty = torch.float32 if own else self.dtype, self.outline.program.instantiate(self.supplier.choose)
            self.copies[key] = self.described(
                size, _copied(self.model, dtype, self.device), empty, self.supplier, dtype, {}
            )
            if own:
                self.copies[key].drawn = {id(weight.array): weight.array for weight in self.copies[key].weights}
        return self.copies[key]

    @contextmanager
    def running(self, dtype: torch.dtype) -> Iterator[None]:
        program = self.outline.program
        with super().running(dtype), LineHook(program.coverage, program.owns).installed():
            yield

    def _alike(self, size: Size) -> Build | None:
        return None


def _copied(model: nn.Module, dtype: torch.dtype, device: str) -> nn.Module:
    """Each tensor is copied straight to its new type and place, so a model on a GPU takes no more room there."""
    made: dict[int, Any] = {}
    for _, held, _ in walk(model):
        if isinstance(held, Tensor) and not nn.parameter.is_lazy(held):
            if held.is_meta:
                raise Unbound("Its weights are on the meta device, and so hold no numbers. Load them first.")
            data = held.detach().to(device, dtype if held.is_floating_point() else held.dtype, copy=True)
            made[id(held)] = nn.Parameter(data, held.requires_grad) if type(held) is nn.Parameter else data
    try:
        twin = copy.deepcopy(model, made)
    except (TypeError, RuntimeError, RecursionError) as error:
        raise Unbound(f"It cannot be copied ({error}), and headcheck never runs the original.") from error
    for module in twin.modules():
        vars(module).pop("_compiled_call_impl", None)
        holders: list[dict[Any, Any]] = [vars(module), module._forward_hooks, module._forward_pre_hooks]
        for holder in holders:
            holder.update({key: _rebound(each, made) for key, each in holder.items() if isinstance(each, FunctionType)})
        for name, child in module._modules.items():
            module._modules[name] = getattr(child, "_orig_mod", child)  # what torch.compile wrapped
    return twin


def _rebound(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    """`deepcopy` leaves functions as they are, so `self.mlp = lambda x: layers(x)` would run the original's layers."""

    def cell_for(cell: CellType) -> CellType:
        try:
            return CellType(copies[id(cell.cell_contents)])
        except (KeyError, ValueError):  # it holds no part of the model, or nothing yet
            return cell

    defaults = tuple(copies.get(id(value), value) for value in function.__defaults__ or ())
    cells = tuple(map(cell_for, function.__closure__ or ()))
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, defaults, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin
