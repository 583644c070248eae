"""Runs a function under the tracers."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..loading.coverage import LineHook
from .builder import Builder
from .graph import Array, Trace
from .numpy_ops import numpy_ops
from .torch_ops import TorchOps


def record(
    run: Callable[[], Any], inputs: dict[str, Array], weights: Iterable[Array], owns: Callable[[str], bool]
) -> Trace:
    """Trace `run()`. NumPy inputs and weights must be `Traced` views; `owns` tells the learner's files."""
    builder = Builder(inputs, weights, owns)
    uses_numpy = any(isinstance(array, np.ndarray) for array in inputs.values())
    previous = sys.gettrace()
    builder.on_line = previous if isinstance(previous, LineHook) else None
    with numpy_ops(builder) if uses_numpy else TorchOps(builder):
        sys.settrace(builder.on_call)
        try:
            builder.trace.result = run()
        except (Exception, SystemExit) as error:
            builder.trace.error = error
        finally:
            sys.settrace(previous)
    builder.keep_numbers()
    return builder.trace
