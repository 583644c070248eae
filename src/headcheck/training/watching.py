"""Looks at a learner's local variables after each of their lines."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ..tracing import Spot

RETURNED = "return"  # stands among the variables for the value that a line returns


@contextmanager
def after_each_line(owns: Callable[[str], bool], look: Callable[[Spot, dict[str, Any]], None]) -> Iterator[None]:
    """`look` gets the line that has just run, and the variables. It may assign to them."""

    def enter(frame: FrameType, event: str, value: Any) -> Any:
        last = 0

        def step(frame: FrameType, event: str, value: Any) -> Any:
            nonlocal last
            if last and event in ("line", "return"):
                variables = frame.f_locals if event == "line" else {**frame.f_locals, RETURNED: value}
                look((frame.f_code.co_filename, last), variables)
            last = frame.f_lineno
            return step

        is_comprehension = frame.f_code.co_name.startswith("<")
        return step if owns(frame.f_code.co_filename) and not is_comprehension else None

    previous = sys.gettrace()
    sys.settrace(enter)
    try:
        yield
    finally:
        sys.settrace(previous)
