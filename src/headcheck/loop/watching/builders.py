"""Notes the lines that build an optimiser, a scheduler or a loss, or that switch a model's mode."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from headcheck.guard.swapping import swapped
from headcheck.loop.code import Stack, here, their_frames
from headcheck.loop.record import Optimiser, Record

from .trails import Trails


class Builders:
    def __init__(self, record: Record, trails: Trails) -> None:
        self._record, self._trails = record, trails
        self.optimisers: dict[torch.optim.Optimizer, Optimiser] = {}
        self.criteria: dict[int, Stack] = {}
        self.switched: Stack = ()
        self._schedulers: dict[Any, int] = {}  # and the count of steps with which each began

    @contextmanager
    def noting(self) -> Iterator[None]:
        table: dict[str, dict[str, Any]] = {
            "torch.optim": {
                "Optimizer.__init__": self.optimiser,
                "lr_scheduler.LRScheduler.__init__": self._scheduler,
                "lr_scheduler.LRScheduler.step": self._scheduled,
                "lr_scheduler.ReduceLROnPlateau.__init__": self._scheduler,
            },
            "torch.nn": {"modules.loss._Loss.__init__": self._criterion, "Module.eval": self._switch},
        }
        with swapped(table, _followed_by), swapped({"torch": {"from_numpy": None}}, self._trailed):
            yield

    def optimiser(self, optimiser: torch.optim.Optimizer) -> Optimiser:
        if optimiser not in self.optimisers:
            self.optimisers[optimiser] = Optimiser(type(optimiser).__name__, here())
            self._record.optimisers.append(self.optimisers[optimiser])
        return self.optimisers[optimiser]

    def close(self) -> None:
        for scheduler, first in self._schedulers.items():
            self.optimiser(scheduler.optimizer).scheduler_stepped |= scheduler.last_epoch > first

    def _scheduler(self, scheduler: Any) -> None:
        self._schedulers[scheduler] = scheduler.last_epoch
        self.optimiser(scheduler.optimizer).scheduler = here()

    def look_for_scheduler(self, optimiser: torch.optim.Optimizer) -> None:
        """A hand-written one is an object of such a name that holds the optimiser."""
        seen = self.optimiser(optimiser)
        for frame in their_frames() if seen.scheduler is None else ():
            for name, value in (frame.f_locals | getattr(frame.f_locals.get("self"), "__dict__", {})).items():
                is_named = name != "self" and "schedul" in type(value).__name__.lower()
                if is_named and any(each is optimiser for each in getattr(value, "__dict__", {}).values()):
                    seen.scheduler, seen.scheduler_name = (), name

    def _scheduled(self, _: object) -> None:
        self._record.scheduled.update(here())

    def _trailed(self, real: Callable[..., torch.Tensor], _: None) -> Callable[..., torch.Tensor]:
        """The one way to make ids that PyTorch does not tell a watcher of."""

        def from_numpy(array: Any) -> torch.Tensor:
            tensor = real(array)
            if array.dtype.kind in "iu":
                self._trails.follow("from_numpy", (), tensor, sys._getframe(1))
            return tensor

        return from_numpy

    def _criterion(self, criterion: object) -> None:
        self.criteria[id(criterion)] = here()

    def _switch(self, _: object) -> None:
        self.switched = here()


def _followed_by(real: Callable[..., Any], note: Callable[[Any], object]) -> Callable[..., Any]:
    @functools.wraps(real)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = real(self, *args, **kwargs)
        note(self)
        return result

    return method
