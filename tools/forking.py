"""Runs many small jobs in a fork of a process that has torch loaded already. Linux only."""

from __future__ import annotations

import gc
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
JOBS = 15  # for one fork. Each new one pays to copy the pages that it touches, and an old one gathers memory
MEMORY = 1 << 30  # beyond what is in use: `4 << width` asks for far more


class Died(Exception):
    """The job ran out of processor time or memory."""


class Forks:
    """Make it once the process is warm: whatever the parent has imported or computed, no job pays for again."""

    def __init__(self) -> None:
        gc.collect()
        gc.freeze()  # or each fork copies the parent's memory as it collects
        gc.set_threshold(50_000)
        self._fork: ProcessPoolExecutor | None = None
        self._jobs = 0

    def run(self, seconds: int, job: Callable[..., Result], *arguments: Any) -> Result:
        if self._jobs == JOBS:
            self.close()
        self._fork = self._fork or ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _start)
        self._jobs += 1
        try:
            return self._fork.submit(_limited, seconds, job, *arguments).result()
        except (BrokenProcessPool, MemoryError, OSError) as error:
            is_used = self._jobs > 1 and not isinstance(error, BrokenProcessPool)  # an earlier job may hold the memory
            self.close()
            if is_used:
                return self.run(seconds, job, *arguments)
            raise Died from None

    def close(self) -> None:
        if self._fork:
            self._fork.shutdown()
        self._fork, self._jobs = None, 0


def minutes_used() -> float:
    """Of processor time, with that of every fork that has ended."""
    return sum(os.times()[:4]) / 60


def _start() -> None:
    torch.set_num_threads(1)  # a fork does not inherit the threads that it would wait for
    import resource  # Windows has none, and the tests import this file there

    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _limited(seconds: int, job: Callable[..., Result], *arguments: Any) -> Result:
    """The system keeps this limit, since `10000 ** 10000 ** n` cannot be interrupted."""
    import resource

    hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(os.times()[:2])) + 1 + seconds, hard))
    return job(*arguments)
