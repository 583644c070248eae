"""Finds the models that a script runs, from the calls that are under way when a weight is first used."""

from __future__ import annotations

import sys
from types import FrameType

import torch
from torch import nn

from headcheck.guard.frames import stack
from headcheck.loop.code import their_frames


class Models:
    def __init__(self) -> None:
        self._owners: dict[int, nn.Module | None] = {}
        self.latest: nn.Module | None = None  # the one that is running, or ran last
        self.attending: set[int] = set()  # those that multiply activations together
        self._is_joined = False

    def note(self, weight: torch.Tensor) -> None:
        if not isinstance(weight, nn.Parameter):
            return
        if id(weight) not in self._owners:
            calls = module_calls()
            owner = _unwrapped(calls[-1].f_locals["self"]) if calls else None
            self._owners[id(weight)] = owner
            self._owners.update({id(each): owner for each in owner.parameters()} if owner is not None else {})
        self.latest = self._owners[id(weight)]

    def join(self, weights: list[torch.Tensor]) -> None:
        """A script may call a model's encoder and decoder itself, so that only a variable shows the whole."""
        owners = {id(owner) for weight in weights if (owner := self._owners.get(id(weight))) is not None}
        if len(owners) < 2 or self._is_joined:
            return
        self._is_joined = True
        for frame in their_frames():
            for value in [*frame.f_locals.values(), *getattr(frame.f_locals.get("self"), "__dict__", {}).values()]:
                if isinstance(value, nn.Module) and owners <= set(map(id, value.modules())):
                    self._owners.update(dict.fromkeys(map(id, value.parameters()), _unwrapped(value)))
                    return

    def whole(self) -> list[nn.Module]:
        """Those that are no part of another."""
        found = list({id(owner): owner for owner in self._owners.values() if owner is not None}.values())
        parts = {id(part) for model in found for part in model.modules() if part is not model}
        return [model for model in found if id(model) not in parts]


def module_calls() -> list[FrameType]:
    """The methods of modules that are running, innermost first."""
    methods = (frame for frame in stack(sys._getframe(1)) if frame.f_code.co_varnames[:1] == ("self",))
    return [frame for frame in methods if isinstance(frame.f_locals.get("self"), nn.Module)]


def has_dropout_rate(model: nn.Module) -> bool:
    """For dropout that is not even called in eval mode."""
    settings = ((type(part).__name__ + name, value) for part in model.modules() for name, value in vars(part).items())
    return any("drop" in name.lower() and isinstance(value, float) and 0 < value < 1 for name, value in settings)


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without what compiles it, spreads it over devices or only trains it."""
    holders = [child for child in module.children() if next(child.parameters(), None) is not None]
    is_wrapper = type(module).__module__.startswith(("torch._dynamo", "torch.nn.parallel", "torch.distributed"))
    has_no_pass = type(module).forward is nn.Module.forward and next(module.parameters(False), None) is None
    return _unwrapped(holders[0]) if len(holders) == 1 and (is_wrapper or has_no_pass) else module
