"""Properties that users write: a plain function with plain asserts, made into an invariant like any other."""

from __future__ import annotations

import functools
import runpy
import traceback
from collections.abc import Callable, Iterable
from dataclasses import fields

from torch import Tensor

from ..harness import Case, Harness, Unbound
from ..harness.errors import RUN_FAILURES
from ..kinds import KINDS
from .compare import Mismatch
from .invariant import Invariant, catalogue, invariant
from .strategies import cases

Law = Callable[[Callable[[Tensor], Tensor], Tensor, Case], object]
SIZES = [field.name for field in fields(Case) if field.default == 1 and field.name != "magnitude"]
WANTS = ["causal", *SIZES, *(f"min_{size}" for size in SIZES)]


class LawError(ValueError):
    """A file of laws cannot be used."""


def law(of: str | Iterable[str], **wanted: int | bool) -> Callable[[Law], Invariant]:
    """Make `test_NAME(run, x, case)` a check of every component of these kinds. `run(x)` gives the component's output.

    `wanted` fixes a size of the cases or, as in `min_length=2`, bounds it. `causal=True` is for causal code alone.
    """
    kinds = [of] if isinstance(of, str) else list(of)
    for given, known in ((kinds, KINDS), (wanted, WANTS)):
        if unknown := [name for name in given if name not in known]:
            raise LawError(f"`law` does not know {unknown[0]!r}. Choose from: {', '.join(known)}.")
    never = None if "causal" not in wanted else "never" if wanted["causal"] else "always"

    def declare(function: Law) -> Invariant:
        if not function.__name__.startswith("test_"):
            raise LawError(f"A law's name starts with test_. Rename {function.__name__}.")

        @functools.wraps(function)
        def holds(subject: Harness, case: Case) -> None:
            _try(function, subject, case)

        holds.__doc__ = function.__doc__ or function.__name__.removeprefix("test_").replace("_", " ").capitalize() + "."
        return invariant(kinds, lambda subject: subject.causal != never, cases(**wanted, masked=False))(holds)

    return declare


def _try(function: Law, subject: Harness, case: Case) -> None:
    unit = subject.build(case)
    usual = unit.input()

    def run(x: Tensor) -> Tensor:
        """A function of queries, keys and values gets `x` as all three. A decoder's source stays as it is."""
        others = usual.each(lambda stream: x if usual.aligned else stream[: len(x)])
        return unit.afresh(unit.masked(others.but(x=x), []))

    try:
        function(run, usual.x.clone(), case)
    except RUN_FAILURES:
        raise
    except Exception as error:
        file = function.__code__.co_filename
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        if isinstance(error, AssertionError):
            raise Mismatch(str(error).strip().partition("\n")[0] or f"`{frames[-1].line}` fails.") from error
        advice = f"Mend line {frames[-1].lineno} of {file}." if frames else "It must take (run, x, case)."
        raise Unbound(f"The law {function.__name__} itself raised {type(error).__name__}: {error}. {advice}") from error


@functools.cache
def laws_in(files: tuple[str, ...]) -> list[Invariant]:
    """The files are run, as pytest runs a test file."""
    found: list[Invariant] = []
    for file in files:
        try:
            laws = [value for value in runpy.run_path(file).values() if isinstance(value, Invariant)]
        except Exception as error:
            cause = error if isinstance(error, LawError) else f"{type(error).__name__}: {error}. Mend it first."
            raise LawError(f"The laws in {file} cannot be read. {cause}") from None
        if not laws:
            raise LawError(f"{file} holds no law. Put @headcheck.law(of=KIND) above each test function.")
        for one in laws:
            if any(one.name == other.name and set(one.kinds) & set(other.kinds) for other in (*catalogue(), *found)):
                raise LawError(f"There is a check named {one.name} already. Rename the one in {file}.")
            found.append(one)
    return found
