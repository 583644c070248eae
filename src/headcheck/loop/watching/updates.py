"""Notes the operations that change weights and gradients, whether an optimiser or the script itself asks for them."""

from __future__ import annotations

from types import FrameType

import torch

from headcheck.loop.code import here, is_theirs
from headcheck.loop.record import Record

from . import rates
from .builders import Builders
from .ledger import Ledger, address
from .models import module_calls
from .operations import Call, clipper


class Updates:
    def __init__(self, record: Record, ledger: Ledger, builders: Builders) -> None:
        self._record, self._ledger, self._builders = record, ledger, builders
        self.is_stepping = False  # what an optimiser does inside its step is its own affair
        self._latest: dict[str, tuple[FrameType, int, int]] = {}  # by operation
        self._depth = 0  # of optimisers that wrap one another

    def before_step(self, optimiser: torch.optim.Optimizer, has_closure: bool) -> None:
        """With a closure, the passes are still to come."""
        self._depth += 1
        if not has_closure:
            self._step(optimiser)
            self.is_stepping = True

    def after_step(self, optimiser: torch.optim.Optimizer) -> None:
        self._depth -= 1
        if not self.is_stepping:
            self._step(optimiser)
        self._builders.optimiser(optimiser).has_state = any(optimiser.state.values())
        self.is_stepping &= self._depth > 0

    def write(self, call: Call) -> None:
        ledger = self._ledger
        accounts = [account for each in call.subjects if (account := ledger.by_values.get(address(each)))]
        if accounts and ledger.step and self._is_repeat(call.name, call.caller):
            ledger.apply(accounts)
        elif accounts and not (ledger.step and all(account.gradient == "spent" for account in accounts)):
            if any(frame.f_code.co_name == "forward" for frame in module_calls()):  # a layer masks its own weights
                return
            ledger.update([account.tensor for account in accounts])
            self._remember(call.name, call.caller)

    def wrote(self, call: Call) -> None:
        for tensor in call.subjects if call.name == "set data" or "copy" in call.name else ():
            if call.name == "set data" and id(tensor) in self._ledger.accounts:
                self._ledger.by_values[address(tensor)] = self._ledger.accounts[id(tensor)]
            elif "copy" in call.name and (account := self._ledger.by_gradient.get(address(tensor))):
                self._ledger.replaced(account.tensor)

    def scale(self, call: Call) -> None:
        for tensor in call.subjects[:1]:
            if address(tensor) in self._ledger.by_gradient:
                factor = call.argument(1, "other", 0 if "zero" in call.name else None)
                is_zeroed = isinstance(factor, int | float) and factor == 0 and "cl" not in call.name
                if is_zeroed or is_theirs(call.caller.f_code.co_filename):
                    self._record.mark("clear" if is_zeroed else "scale", here(call.caller))

    def unscale(self, call: Call) -> None:
        self._record.mark("unscale", here(call.caller))

    def read_gradient(self, tensor: torch.Tensor, caller: FrameType) -> None:
        if self._is_repeat("read", caller):
            return
        self._remember("read", caller)
        if frame := clipper(caller):
            self._record.mark("clip", here(frame.f_back))
        elif not self._record.steps and is_theirs(caller.f_code.co_filename):
            self._record.mark("read", here(caller))
            if tensor.requires_grad and id(tensor) not in self._ledger.accounts and self._record.backwards:
                self._record.backwards[-1].elsewhere = here(caller)

    def set_gradient(self, call: Call) -> None:
        tensor, gradient = call.args
        if id(tensor) in self._ledger.accounts and gradient is not tensor.grad:
            self._ledger.replaced(tensor)
            if (gradient is None or not gradient.any()) and not self._is_repeat(call.name, call.caller):
                self._remember(call.name, call.caller)
                self._record.mark("clear", here(call.caller))

    def _is_repeat(self, name: str, caller: FrameType) -> bool:
        """Whether this line is only going through the weights, so that where it stands is known already."""
        return self._latest.get(name) == (caller, caller.f_lineno, len(self._record.backwards))

    def _remember(self, name: str, caller: FrameType) -> None:
        self._latest[name] = caller, caller.f_lineno, len(self._record.backwards)

    def _step(self, optimiser: torch.optim.Optimizer) -> None:
        seen = self._builders.optimiser(optimiser)
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        if not seen.steps:
            self._builders.look_for_scheduler(optimiser)
        seen.steps.append(self._ledger.update(weights, optimiser))
        seen.rates.append(rates.of_optimiser(optimiser))
