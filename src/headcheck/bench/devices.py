"""All that differs between devices: their kernels, how to wait for them, and how to read their memory."""

from __future__ import annotations

import os
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar

import psutil
import torch
from torch.nn.attention import SDPBackend
from torch.overrides import TorchFunctionMode

from headcheck.running import SetupError
from headcheck.running.request import Request

Call = Callable[[], Any]
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces every start and stop


class Cpu:
    fused: ClassVar = {"SDPA flash": SDPBackend.FLASH_ATTENTION}
    unfused: ClassVar = {"SDPA math": SDPBackend.MATH}

    def __init__(self, name: str) -> None:
        self.name = name

    def hardware(self) -> str:
        """Its name, where that is not the processor's."""
        return ""

    def finished(self, call: Call) -> Call:
        """A call that returns only when the device has done the work."""
        return call

    def release(self) -> None:
        """Hand back cached memory, so that it counts as free."""

    def free_bytes(self) -> int:
        limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
        free = int(psutil.virtual_memory().available)
        return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdecimal() else free

    def peak_bytes(self, call: Call) -> int:
        """The most that tensors take up during a call, beyond those that were there before it."""
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            call()
        events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return int(max(accumulate((event.nbytes() for event in events), initial=0)))


class Cuda(Cpu):
    fused: ClassVar = {
        "SDPA flash": SDPBackend.FLASH_ATTENTION,
        "SDPA efficient": SDPBackend.EFFICIENT_ATTENTION,
        "SDPA cuDNN": SDPBackend.CUDNN_ATTENTION,
    }

    def hardware(self) -> str:
        return f"{torch.cuda.get_device_name(self.name)} (CUDA {torch.version.cuda})"

    def finished(self, call: Call) -> Call:
        return partial(_waiting, call, partial(torch.cuda.synchronize, torch.device(self.name)))

    def release(self) -> None:
        torch.cuda.empty_cache()

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(torch.empty(0, device=self.name).device)[0]

    def peak_bytes(self, call: Call) -> int:
        torch.cuda.reset_peak_memory_stats(self.name)
        before = torch.cuda.memory_allocated(self.name)
        call()
        return torch.cuda.max_memory_allocated(self.name) - before


class Mps(Cpu):
    """It shares the CPU's memory. PyTorch reaches its one attention kernel through the math backend."""

    fused: ClassVar = {"SDPA MPS": SDPBackend.MATH}
    unfused: ClassVar = {}

    def hardware(self) -> str:
        return "Apple GPU (MPS)"

    def finished(self, call: Call) -> Call:
        return partial(_waiting, call, torch.mps.synchronize)

    def release(self) -> None:
        torch.mps.empty_cache()

    def peak_bytes(self, call: Call) -> int:
        """MPS keeps no peak, so this looks after every operation, and misses what one holds only while it runs."""
        seen = [torch.mps.current_allocated_memory()]

        class Looking(TorchFunctionMode):
            def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                result = func(*args, **(kwargs or {}))
                seen.append(torch.mps.current_allocated_memory())
                return result

        with Looking():
            call()
        return max(seen) - seen[0]


def _waiting(call: Call, wait: Call) -> Any:
    result = call()
    wait()
    return result


DEVICES = {"cpu": Cpu, "cuda": Cuda, "mps": Mps}


def device_named(name: str) -> Cpu:
    kind = DEVICES.get(name.partition(":")[0])
    if kind is None:
        raise SetupError(f"The benchmarks cannot run on {name!r}. Give --device one of: {', '.join(DEVICES)}.")
    Request(device=name).options(".", None)  # refuses a device that this machine lacks
    return kind(name)


def peak_numpy_bytes(call: Call) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
