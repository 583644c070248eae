"""The ways in which building or calling a subject can end without a result."""

from __future__ import annotations

import dis
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..guard import Timeout, current_diversion
from ..loading import MissingImport, Program, Unavailable, missing_behind, unknown_behind
from ..tracing import Spot

DEBUG = bool(os.environ.get("HEADCHECK_DEBUG"))  # let headcheck's own errors through, with their tracebacks
SHAPE_ERRORS = "(?i)size|shape|broadcast|dimension|indices|index|unpack|-?d tensor|einsum"
_REFUSED = "starting a program or changing a file. Move that step out of the model, into the script that trains it."


class Unbound(Exception):
    """headcheck cannot tell how to build, call or read this code. It says nothing about the code being right."""


class Unknown(Unbound):
    """A stage has a new ingredient. It obeys the laws, and there is no form to hold it to."""


class TooLarge(Unbound):
    """It would take too much memory to build."""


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
        self.stub = isinstance(error, NotImplementedError) and _is_own_stub(error, owns)


def _is_own_stub(error: BaseException, owns: Callable[[str], bool]) -> bool:
    """Whether the code says `raise` itself, or its class has no `forward`. PyTorch raises this error for much else."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None:
        return False
    code = last.tb_frame.f_code
    if code.co_name == "_forward_unimplemented":
        return not type(last.tb_frame.f_locals["self"]).__module__.startswith("torch.")
    return owns(code.co_filename) and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


RUN_FAILURES = (Crash, Hollow, Unbound, Blocked, NotApplicable)


def out_of_time(timeout: Timeout, seconds: float, program: Program) -> Crash | Unbound:
    """Only one long call, caught inside a loop that need never end, is the learner's fault."""
    crash = Crash(timeout, program.owns)
    if timeout.spent > seconds / 3 and program.lines_in_open_loops() & {program.place(*spot) for spot in crash.spots}:
        return crash
    where = f", and was stopped at {program.place(*crash.spots[-1])}" if crash.spots else ""
    return Unbound(
        f"It is too slow to check: one step took over {seconds:g} seconds of processor time{where}. "
        "Take its sizes as arguments, so that headcheck can build it small."
    )


@contextmanager
def learner_code(owns: Callable[[str], bool]) -> Iterator[None]:
    start, refusals = time.process_time(), current_diversion().refusals
    try:
        yield
    except Timeout as timeout:
        timeout.spent = time.process_time() - start
        raise
    except (Unbound, Crash):
        raise
    except (MissingImport, Unavailable) as error:
        raise Unbound(str(error)) from error
    except (Exception, SystemExit) as error:
        if missing := missing_behind(error) or unknown_behind(error):
            raise Unbound(str(missing)) from error
        if current_diversion().refusals > refusals:
            raise Unbound(f"It stops ({Crash(error, owns)}) after headcheck kept it from {_REFUSED}") from error
        raise Crash(error, owns) from error
