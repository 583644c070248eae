"""Decides whether a trial is timed: it must fit in memory and in time, and give the same answer as float64."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from headcheck.bench import bound, table
from headcheck.bench.devices import Cpu, peak_numpy_bytes
from headcheck.bench.lineup import Contender, Race, Trial
from headcheck.bench.settings import Settings
from headcheck.bench.shapes import Shape
from headcheck.bench.work import Job, Skipped, Work, Wrong
from headcheck.guard import Timeout, guarded
from headcheck.harness import Crash, Unit
from headcheck.harness.calling.arguments import output_array
from headcheck.harness.errors import RUN_FAILURES, learner_code
from headcheck.tracing import tensor

# The size of the difference from float64, as a share of the size of the answer: for the output, and for gradients.
# Gradients get more room, since rounding can put a unit on the other side of a ReLU's bend.
TOLERANCES = {"float32": (1e-3, 1e-2), "bfloat16": (5e-2, 2e-1)}
FEWEST_ROUNDS, MOST_ROUNDS = 3, 200
SCORE_TABLES = 4  # what plain attention is taken to hold at once, until it has been measured
COMPILING_SECONDS = 600.0


@dataclass(frozen=True)
class Ready:
    """A call that has passed the comparison, and is warm."""

    call: Callable[[], Any]
    reset: Callable[[], None] | None  # for code that writes into its inputs, or uses up a cache
    rounds: int
    facts: dict[str, Any]


@dataclass(frozen=True)
class _Cost:
    shape: Shape
    seconds: float
    peak_bytes: int


class Referee:
    def __init__(self, settings: Settings, device: Cpu) -> None:
        self.settings, self.device = settings, device
        self.wrong: dict[Contender, str] = {}
        self._costs: dict[Contender, list[_Cost]] = {}
        self._stuck: dict[Contender, int] = {}  # the length at which it ran out of time
        self._work: dict[tuple[Race, Shape], Work] = {}  # these two hold only the latest
        self._model: dict[tuple[Race, int, int, int | None, bool], Unit] = {}

    @contextmanager
    def admit(self, trial: Trial) -> Iterator[Ready]:
        """The timing happens inside this, with the kernel pinned and the watchdog on. Raises Skipped or Wrong."""
        contender, shape = trial.contender, trial.shape
        gc.collect(1)
        self.device.release()
        self._foresee(trial)
        patience = COMPILING_SECONDS if contender.compiled else 20 + 10 * self.settings.slowest_call
        try:
            with guarded(patience):
                work = self._work_for(trial)
                job = contender.job(work, self.device)
                flops, answer = work.flops, work.answer
                with job.pinned(), torch.set_grad_enabled(shape.backward), learner_code(job.owns):
                    ready, errors = self._try(trial, job, work, answer, flops)
                    if not errors:
                        yield ready
        except Timeout:
            self._stuck[contender] = shape.length
            raise Skipped(f"it was still running after {patience:.0f} s") from None
        except (*RUN_FAILURES, MemoryError, RuntimeError) as error:
            raise Skipped(_why(error, trial)) from None
        if errors and (shape.dtype != "float32" or contender.subject is None):
            raise Skipped(f"too inexact in {shape.dtype}: {errors}")
        if errors:
            self.wrong[contender] = f"At length {shape.length}{' with its cache' * contender.cached}, {errors}."
            raise Wrong(self.wrong[contender])

    def _try(self, trial: Trial, job: Job, work: Work, answer: list[Tensor], flops: int) -> tuple[Ready, str]:
        """Two calls, both compared: the first warms up, and the second is watched for memory."""
        shape = trial.shape
        call = self.device.finished(_with_backward(job, work) if shape.backward else _forward(job))
        originals = [_values(stream).clone() for stream in job.streams]

        def reset() -> None:
            for stream, original in zip(job.streams, originals, strict=True):
                _values(stream).copy_(original)
            if job.prefill:
                job.prefill()

        began = time.perf_counter()
        reset()
        waiting = time.perf_counter() - began if job.prefill else 0.0
        seconds, errors = _compared(call, job, answer)
        seconds += waiting
        writes = not all(map(torch.equal, map(_values, job.streams), originals))
        if trial.contender.compiled:
            reset()
            seconds, _ = _compared(call, job, answer)
        reset()
        kept: list[Any] = []
        subject = trial.contender.subject
        measure = peak_numpy_bytes if subject and subject.signature.numpy else self.device.peak_bytes
        peak = measure(lambda: kept.append(call()))
        errors = [max(pair) for pair in zip(errors, _errors(kept.pop(), job, answer), strict=True)]
        unwatched = SCORE_TABLES * shape.score_bytes if job.prefill and subject else 0  # what the prefill holds
        self._costs.setdefault(trial.contender, []).append(_Cost(shape, seconds, max(peak, unwatched)))

        facts = {**asdict(shape), "flops": flops, "peak_bytes": peak, "error": errors[0]}
        facts |= {"gradient_error": max(errors[1:])} if shape.backward else {}
        rounds = min(max(int(self.settings.timing_seconds / seconds), FEWEST_ROUNDS), MOST_ROUNDS)
        return Ready(call, reset if writes or job.prefill else None, rounds, facts), _objection(errors, shape, job)

    def _foresee(self, trial: Trial) -> None:
        contender, shape = trial.contender, trial.shape
        if contender in self.wrong:
            raise Skipped("it is wrong at another size")
        if shape.length >= self._stuck.get(contender, math.inf):
            raise Skipped(f"it ran out of time at length {self._stuck[contender]}")
        seconds, peak = 0.0, 0.0 if contender.role == "fused" else float(SCORE_TABLES * shape.score_bytes)
        if costs := self._costs.get(contender):
            near = min(costs, key=lambda cost: abs(math.log(shape.score_bytes / cost.shape.score_bytes)))
            growth = shape.score_bytes / near.shape.score_bytes * (3 if shape.backward > near.shape.backward else 1)
            seconds, peak = near.seconds * growth, near.peak_bytes * growth
        # The comparison in float64 takes room too, and so does a module's mask, which may have a copy in each head.
        needed = peak + 160 * shape.length * shape.width + (shape.score_bytes if trial.race.subject else 0)
        allowed = self.settings.memory * 1e9 if self.settings.memory else self.device.free_bytes() / 2
        if needed > allowed:
            raise Skipped(f"it would need about {table.size(needed)} of memory, and {table.size(allowed)} is allowed")
        # A length that was asked for by name is run however long it takes.
        if seconds > self.settings.slowest_call and contender.subject and not self.settings.lengths:
            raise Skipped(f"one call would take about {seconds:.0f} s; to run it anyway, give --lengths")

    def _work_for(self, trial: Trial) -> Work:
        race, shape = trial.race, trial.shape
        if (race, shape) not in self._work:
            size = (race, shape.heads, shape.head_size, shape.kv_heads, shape.causal)
            if race.subject is not None and size not in self._model:
                self._model = {size: bound.model_of(race.subject, shape)}
            self._work = {(race, shape): Work(shape, self._model.get(size))}
            gc.collect()  # builds hold cycles, and with them large tensors
        return self._work[race, shape]


def _forward(job: Job) -> Callable[[], Any]:
    return partial(job.function, **job.arguments)


def _with_backward(job: Job, work: Work) -> Callable[[], Any]:
    """The gradients of the inputs and of every weight, as in training."""
    forward, leaves = _forward(job), [leaf.requires_grad_() for leaf in (*job.streams, *job.weights)]
    pull = job.lay_out(work.pull).to(leaves[0].dtype).contiguous().to(leaves[0].device)

    def both() -> tuple[Any, ...]:
        output: Any = output_array(forward(), job.result)
        return output, *torch.autograd.grad(output, leaves, pull, allow_unused=True)

    return both


def _values(stream: Any) -> Tensor:
    return stream.detach() if isinstance(stream, Tensor) else torch.from_numpy(stream)


def _compared(call: Callable[[], Any], job: Job, answer: list[Tensor]) -> tuple[float, list[float]]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, _errors(result, job, answer)


def _errors(result: Any, job: Job, answer: list[Tensor]) -> list[float]:
    """One for the output, and one for each input's gradient. What is missing, misshapen or NaN is infinitely wrong."""
    found = result if len(answer) > 1 else [output_array(result, job.result)]
    errors = []
    for array, expected in zip(found, answer, strict=False):
        expected = job.lay_out(expected)
        actual = None if array is None else tensor(array).detach().cpu().double()
        fits = actual is not None and actual.shape == expected.shape and bool(actual.isfinite().all())
        errors.append(
            float(torch.dist(actual, expected) / expected.norm()) if fits and actual is not None else math.inf
        )
    return errors


def _objection(errors: list[float], shape: Shape, job: Job) -> str:
    for index, error in enumerate(errors):
        what = "its gradient" if index else "its output"
        if math.isinf(error):
            return f"{what} is missing, not finite or of the wrong shape"
        if error > max(TOLERANCES[shape.dtype][index > 0], job.tolerance):
            return f"{what} differs from PyTorch's in float64 by {error:.1%}"
    return ""


def _why(error: Exception, trial: Trial) -> str:
    cause, said = error.error if isinstance(error, Crash) else error, str(error).partition("\n")[0]
    if isinstance(cause, (MemoryError, torch.cuda.OutOfMemoryError)) or "allocate memory" in said:
        return "it ran out of memory"
    if trial.contender.subject is None and ("No available kernel" in said or "No viable backend" in said):
        return "this kernel does not take such inputs"
    if isinstance(error, Crash) and error.spots and trial.contender.subject:
        return f"{trial.contender.subject.recipe.outline.program.place(*error.spots[-1])} raises {said}"
    return said
