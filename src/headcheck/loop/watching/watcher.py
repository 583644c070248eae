"""Stands between a script and PyTorch. Each operation runs as it was asked for, and the few that matter are noted."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode

from headcheck.loop.code import here, is_theirs, their_frames
from headcheck.loop.record import Ending, Record
from headcheck.loop.script import OurFault, Stop, insist

from . import devices, operations
from .builders import Builders
from .ledger import Ledger
from .models import Models
from .operations import Call
from .pace import Pace
from .passes import Passes
from .trails import IDS, Trails
from .updates import Updates

Note = Callable[[Call], None]


class Watcher(TorchFunctionMode):
    def __init__(self, pace: Pace) -> None:
        super().__init__()
        self.record, self.pace = Record(), pace
        self.stop: Stop | None = None
        self._trails, self._models = Trails(), Models()
        self._ledger, self._builders = Ledger(self.record), Builders(self.record, self._trails)
        self._passes = passes = Passes(self.record, self._ledger, self._trails, self._models, self._builders)
        self._updates = updates = Updates(self.record, self._ledger, self._builders)
        self._notes: dict[str, tuple[Note | None, Note | None]] = {  # by role: before the operation, and after it
            "backward": (self._before_backward, passes.after_backward),
            "lookup": (None, passes.lookup),
            "product": (None, passes.product),
            "dropout": (None, passes.dropout),
            "softmax": (None, passes.softmax),
            "noise": (None, passes.noise),
            "metric": (None, passes.metric),
            "loss": (None, passes.loss),
            "pick": (passes.pick, None),
            "write": (updates.write, updates.wrote),
            "scale": (None, updates.scale),
            "unscale": (None, updates.unscale),
            "set_gradient": (updates.set_gradient, None),
        }
        self._known: dict[Any, tuple[str, Note | None, Note | None]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(self._builders.noting())
            undo.callback(register_optimizer_step_pre_hook(self._before_step).remove)
            undo.callback(register_optimizer_step_post_hook(self._after_step).remove)
            undo.callback(self._passes.shortcut.end)
            undo.enter_context(self)
            yield

    def close(self) -> nn.Module | None:
        """Finish the record. Gives the model that was trained, or else the largest that ran."""
        self._ledger.close()
        self._builders.close()
        self._passes.close()
        accounts, models = self._ledger.accounts, self._models.whole()
        for number, model in enumerate(models):
            self.record.resting |= set() if model.training else {number}
            for at, (name, weight) in enumerate(model.named_parameters()):
                if account := accounts.get(id(weight)):
                    account.weight.model, account.weight.order = number, number * len(accounts) + at
                    account.weight.name = f"{type(model).__name__}.{name}" if len(models) > 1 else name
        for optimiser, seen in self._builders.optimisers.items():
            held = (id(weight) for group in optimiser.param_groups for weight in group["params"])
            seen.weights = [accounts[key].weight for key in held if key in accounts]

        def rank(model: nn.Module) -> tuple[bool, bool, int]:
            weights, attends = list(model.parameters()), not self._models.attending.isdisjoint(map(id, model.modules()))
            return any(id(weight) in accounts for weight in weights), attends, sum(map(torch.numel, weights))

        return max(models, key=rank, default=None)

    def look_at_the_clock(self) -> None:
        if self.stop is not None:
            insist(self.stop, their_frames())
            raise self.stop
        if self.pace.is_over(self.record):
            self._end(Ending("timeout", stack=here()))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._updates.is_stepping:
            return func(*args, **kwargs)
        if self.stop and is_theirs(sys._getframe(1).f_code.co_filename):
            self.look_at_the_clock()
        name, before, after = self._known.get(func) or self._learn(func)
        if name == "get grad":  # by far the commonest
            self._updates.read_gradient(args[0], sys._getframe(1))
            return func(*args)
        if ("device" in kwargs or name in devices.MOVES) and (moved := devices.on_the_cpu(name, func, args, kwargs)):
            func, args, kwargs = moved
            self.record.left_the_gpu = True
        if before:
            _take(before, Call(name, args, kwargs, sys._getframe(1)))
        result = func(*args, **kwargs)
        if type(result) is torch.Tensor and result.dtype in IDS:
            if result.ndim:
                self._trails.follow(name, args, result, sys._getframe(1))
        elif type(result) is torch.return_types.max:
            self._trails.follow(name, args, result.indices, sys._getframe(1))
        elif after:
            _take(after, Call(name, args, kwargs, sys._getframe(1), result))
        return result

    def _learn(self, operation: Any) -> tuple[str, Note | None, Note | None]:
        name = operations.name_of(operation)
        role = next((role for role, names in operations.ROLES.items() if name in names), "")
        self._known[operation] = name, *self._notes.get(role, (None, None))
        return self._known[operation]

    def _before_backward(self, call: Call) -> None:
        if call.loss is not None:
            self._ledger.settle()
            self._stop_if_enough()
            self._passes.before_backward(call)

    def _before_step(self, optimiser: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))
        with torch._C.DisableTorchFunction():
            if not self.record.backwards and not has_closure:
                self._stop_if_enough()
            self._updates.before_step(optimiser, has_closure)

    def _after_step(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        with torch._C.DisableTorchFunction():
            self._updates.after_step(optimiser)

    def _stop_if_enough(self) -> None:
        if self.pace.has_enough(self.record):
            self._end(Ending("stopped", stack=here()))

    def _end(self, ending: Ending) -> None:
        if self.stop is not None:  # the script caught the first. Left to the clock, the next could land anywhere
            insist(self.stop, their_frames())
        self.stop = self.stop or Stop(ending)
        raise self.stop


def _take(note: Note, call: Call) -> None:
    try:
        note(call)
    except Exception as error:
        raise OurFault from error
