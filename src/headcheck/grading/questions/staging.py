"""One stored call on one side: what it builds, and what comes of running it."""

from __future__ import annotations

import ast
import math
import random
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import CodeType
from typing import Any

import numpy as np
import torch

from headcheck.grading.questions import likeness
from headcheck.grading.questions.likeness import Plain
from headcheck.grading.questions.makers import Makers
from headcheck.grading.questions.splicing import Loaded
from headcheck.grading.questions.taps import Tape
from headcheck.grading.questions.watching import Watch
from headcheck.guard.watchdog import limited
from headcheck.harness import Crash
from headcheck.harness.errors import learner_code
from headcheck.harness.weights import modules_in
from headcheck.tracing import Spot, arrays_in


@dataclass
class Outcome:
    result: Plain = None
    crash: Crash | None = None
    given: list[np.ndarray] = field(default_factory=list)  # the inputs, as they were made
    changed_input: bool = False
    draws: int = 0  # from a distribution over tokens
    noisy: bool = False  # it used PyTorch's generator
    caught: tuple[tuple[str, Spot], ...] = ()  # forbidden calls
    gradients: Plain = None  # of the inputs


def has_weights(thing: Any) -> bool:
    """Whether it is a layer, or the class of one."""
    kind = thing if isinstance(thing, type) else type(thing)
    return hasattr(kind, "forward") or (any("__call__" in vars(base) for base in kind.__mro__) and _is_written(kind))


def _is_written(kind: type) -> bool:
    return kind.__module__.startswith("learner_")


@cache
def _steps(code: str) -> list[tuple[str, CodeType]]:
    """Each statement, with the name of what it calls if it assigns that."""
    *first, last = ast.parse(code).body
    assert isinstance(last, ast.Expr)
    steps = [
        (
            ast.unparse(node.value.func) if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call) else "",
            node,
        )
        for node in first
    ]
    compiled = [(called, compile(ast.Module([node], []), "<call>", "exec")) for called, node in steps]
    return [*compiled, ("", compile(ast.Expression(last.value), "<call>", "eval"))]


class Staged:
    """The leading statements that build layers run once, so that their weights can be set before the rest runs."""

    def __init__(
        self,
        code: str,
        side: Loaded,
        names: Mapping[str, Any],
        seed: int,
        forbid: Collection[str] = (),
        seconds: float = math.inf,
        tape: Tape | None = None,
    ):
        self.side, self._seed, self._steps = side, seed, _steps(code)
        self.watch, self._seconds = Watch(forbid, side.owns), seconds
        self._scope = dict(names)
        builds = [
            at for at, (called, _) in enumerate(self._steps) if called[:3] == "nn." or has_weights(names.get(called))
        ]
        self._first = max(builds, default=-1) + 1
        self.crash: Crash | None = None
        self.built: list[Any] = []
        self._scope |= Makers(seed + 1).names()
        before = dict(self._scope)
        try:
            with self._running(0, tape):
                for _, step in self._steps[: self._first]:
                    eval(step, self._scope)
        except Crash as crash:
            self.crash = crash
        made = (value for name, value in self._scope.items() if before.get(name) is not value)
        self.built = [value for value in made if has_weights(value) and not isinstance(value, type)]
        self._modules = [module for layer in self.built for module in modules_in(layer)]

    @contextmanager
    def _running(self, luck: int, tape: Tape | None = None) -> Iterator[None]:
        torch.default_generator.manual_seed(luck)
        np.random.seed(luck)
        random.seed(luck)
        recording = self.side.taps.recording(tape, self.watch.called)
        with recording, learner_code(self.side.owns), limited(self._seconds), self.watch, np.errstate(all="ignore"):
            yield

    def run(self, tape: Tape | None = None, luck: int = 0, learning: bool = False) -> Outcome:
        """With `learning` the layers are in training mode, and gradients are taken."""
        if self.crash:
            return Outcome(crash=self.crash)
        makers, outcome = Makers(self._seed, luck, learning), Outcome()
        scope = self._scope | makers.names()
        for module in self._modules:
            vars(module)["training"] = learning
        self.watch.draws = 0
        try:
            with self._running(luck, tape):
                state = torch.get_rng_state()
                result = [eval(step, scope) for _, step in self._steps[self._first :]][-1]
                outcome.noisy = not torch.equal(state, torch.get_rng_state())
                outcome.result = likeness.plain(result)
                if learning:
                    outcome.gradients = _gradients(result, makers)
        except Crash as crash:
            outcome.crash = crash
        outcome.given = [before for _, before in makers.made if before is not None]
        outcome.changed_input = likeness.gap([likeness.snapshot(now) for now, _ in makers.made], outcome.given) > 0
        outcome.draws, outcome.caught = self.watch.draws, tuple(self.watch.caught)
        return outcome


def _gradients(result: Any, makers: Makers) -> Plain:
    """Of one number that depends on every entry of the result in a way of its own."""
    live = [
        array for array in arrays_in(result) if getattr(array, "requires_grad", False) and array.is_floating_point()
    ]
    if not live:
        return None
    terms = [(x.flatten().clamp(min=likeness.HIDDEN) * torch.arange(x.numel()).cos()).sum() for x in live]
    sum(terms[1:], terms[0]).backward()
    inputs = [array for array in makers.inputs() if getattr(array, "requires_grad", False)]
    return likeness.plain([torch.zeros_like(array) if array.grad is None else array.grad for array in inputs])
