"""Puts back the seeds, the current folder and PyTorch's global settings."""

from __future__ import annotations

import contextlib
import os
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)  # None also removes torch's slow device hook


# The name of torch's setter: how to read the setting, and how to put it back.
SETTINGS: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
    "set_default_dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "set_default_device": (torch.get_default_device, _set_default_device),
    "set_grad_enabled": (torch.is_grad_enabled, torch.set_grad_enabled),
    "set_num_threads": (torch.get_num_threads, torch.set_num_threads),
    "set_detect_anomaly": (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    "use_deterministic_algorithms": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
    "set_float32_matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
}

_GENERATORS: tuple[tuple[Callable[[], Any], Callable[[Any], object]], ...] = (
    (torch.get_rng_state, torch.set_rng_state),
    (np.random.get_state, np.random.set_state),
    (random.getstate, random.setstate),
    (lambda: torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [], torch.cuda.set_rng_state_all),
)
# State that ordinary code changes all the time, and that is put back without a word.
_ROUTINE = (*_GENERATORS, (np.geterr, lambda handling: np.seterr(**handling)), (os.getcwd, os.chdir))


def random_state() -> bytes:
    """A value that changes whenever PyTorch, NumPy or Python draws a random number."""
    cpu, numpy, python, gpus = (read() for read, _ in _GENERATORS)
    return pickle.dumps([[state.numpy() for state in (cpu, *gpus)], numpy, python])


@contextlib.contextmanager
def restored(undone: list[str]) -> Iterator[None]:
    settings = {name: _read(get) for name, (get, _) in SETTINGS.items()}
    routine = [get() for get, _ in _ROUTINE]
    try:
        yield
    finally:
        for name, (get, put) in SETTINGS.items():
            if settings[name] is not None and _read(get) != settings[name]:
                put(settings[name])
                undone.append(name)
        for (_, put), state in zip(_ROUTINE, routine, strict=True):
            put(state)


def _read(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except RuntimeError:  # torch will not tell the matmul precision once its old and new setters have been mixed
        return None
