"""The ways in which building or calling a subject can end without a result."""

from __future__ import annotations

import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..guard import Timeout
from ..loading import MissingImport, missing_behind
from ..tracing import Spot

DEBUG = bool(os.environ.get("HEADCHECK_DEBUG"))  # let headcheck's own errors through, with their tracebacks


class Unbound(Exception):
    """headcheck cannot tell how to build, call or read this code. It says nothing about the code being right."""


class NotApplicable(Exception):
    """This check, or this case of it, does not apply to the design."""


class Blocked(Exception):
    """The code around this part fails before the part is reached."""


class Hollow(Exception):
    """The code runs, but does not do the work that its name stands for."""


class NewWeights(Hollow):
    def __init__(self, spot: Spot | None) -> None:
        super().__init__("It makes new weights at every call.")
        self.spot = spot


class Unscaled(Hollow):
    def __init__(self, spot: Spot | None) -> None:
        super().__init__("Nothing multiplies or divides its scores on their way to the softmax.")
        self.spot = spot


class Crash(Exception):
    """The learner's code raised `error`."""

    def __init__(self, error: BaseException, owns: Callable[[str], bool]) -> None:
        said = f"{type(error).__name__}: {error}".strip().splitlines()[0].rstrip(": ")[:300]
        super().__init__(
            "it was still running when its time was up: an endless loop?" if isinstance(error, Timeout) else said
        )
        self.error = error
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        self.spots: list[Spot] = [spot for spot in frames if owns(spot[0])]  # outermost first
        # The code refused the input itself, with an `assert` or a `raise`.
        self.refusal = isinstance(error, (AssertionError, ValueError)) and "unpack" not in str(error)
        self.refusal = self.refusal and bool(self.spots) and self.spots[-1] == frames[-1]


RUN_FAILURES = (Crash, Hollow, Unbound, Blocked, NotApplicable)


def out_of_time(timeout: Timeout, seconds: float, owns: Callable[[str], bool]) -> Crash | Unbound:
    """Only one long call is the learner's loop. Many short ones are headcheck's."""
    if timeout.spent > seconds / 3:
        return Crash(timeout, owns)
    return Unbound(f"It could not be checked in {seconds:g} seconds. Close other programs, and try again.")


@contextmanager
def learner_code(owns: Callable[[str], bool]) -> Iterator[None]:
    start = time.monotonic()
    try:
        yield
    except Timeout as timeout:
        timeout.spent = time.monotonic() - start
        raise
    except (Unbound, Crash):
        raise
    except MissingImport as error:
        raise Unbound(str(error)) from error
    except (Exception, SystemExit) as error:
        if missing := missing_behind(error):
            raise Unbound(str(missing)) from error
        raise Crash(error, owns) from error
