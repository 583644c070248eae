"""Sets up the child process so that a script runs in one piece, in plain sight, and waits for nobody."""

from __future__ import annotations

import concurrent.futures
import functools
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.context import BaseContext
from multiprocessing.pool import ThreadPool
from multiprocessing.process import BaseProcess
from typing import Any, NoReturn

import torch
from torch.utils.data import DataLoader

from headcheck.loop import trackers
from headcheck.loop.script import NeedsProcesses

ENVIRONMENT = {"MPLBACKEND": "agg", "PYTHONBREAKPOINT": "0", "TORCH_COMPILE_DISABLE": "1"}
_TAIL = 2000  # bytes of output in which to look for the last line


def prepare() -> Callable[[], str]:
    """It is for good, as the process ends with the script. Gives a function for the last line that was printed."""
    os.environ.update(ENVIRONMENT)
    sys.dont_write_bytecode = True
    _stay_in_one_process()
    trackers.switch_off()
    _run_eagerly()
    _load_data_here()
    return _keep_output()


def _run_eagerly() -> None:
    """Compiled code hides its operations, and takes longer to make than the steps take. The wrapper stays."""
    real = torch.compile

    @functools.wraps(real)
    def uncompiled(model: Any = None, **_: Any) -> Any:
        if model is None:
            return uncompiled
        if not isinstance(model, torch.nn.Module):
            return model
        from torch._dynamo import config

        config.disable = True  # type: ignore[assignment]
        return real(model, backend="eager")

    torch.compile = uncompiled  # type: ignore[assignment]


def _load_data_here() -> None:
    """What a loader's workers do could be neither watched nor diverted."""
    real = DataLoader.__iter__

    def without_workers(loader: Any) -> Any:
        vars(loader).update(num_workers=0, persistent_workers=False, prefetch_factor=None, timeout=0)
        return real(loader)

    DataLoader.__iter__ = without_workers  # type: ignore[method-assign,assignment]


def _stay_in_one_process() -> None:
    """Another process would train unwatched, and write to the real files. A pool's work can be done by threads."""

    def refuse(_: object) -> NoReturn:
        raise NeedsProcesses

    def pool(
        _: object, processes: Any = None, initializer: Any = None, initargs: Any = (), *__: Any, **___: Any
    ) -> Any:
        return ThreadPool(processes, initializer, initargs)

    class Executor(concurrent.futures.ThreadPoolExecutor):
        def __init__(self, max_workers: Any = None, mp_context: Any = None, *args: Any, **kwargs: Any) -> None:
            kwargs.pop("max_tasks_per_child", None)
            super().__init__(max_workers, "", *args, **kwargs)

    multiprocessing.set_start_method(None, force=True)  # the script may still choose one
    BaseProcess.start, BaseContext.Pool = refuse, pool  # type: ignore[method-assign,assignment]
    multiprocessing.Pool = torch.multiprocessing.Pool = functools.partial(pool, None)  # type: ignore[attr-defined]
    concurrent.futures.ProcessPoolExecutor = Executor  # type: ignore[misc,assignment]


def _keep_output() -> Callable[[], str]:
    output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    sys.stdin = open(os.devnull, encoding="utf-8")  # noqa: SIM115
    sys.stdout, sys.stderr = (open(n, "w", 1, "utf-8", "replace", closefd=False) for n in (1, 2))  # noqa: SIM115

    def last_words() -> str:
        output.seek(max(output.seek(0, os.SEEK_END) - _TAIL, 0))
        return "".join(output.read().decode("utf-8", "replace").strip().splitlines()[-1:])

    return last_words
