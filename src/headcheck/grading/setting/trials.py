"""Tries a call on the solution, which alone says whether that call makes sense."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass

from headcheck.grading.questions import likeness
from headcheck.grading.questions.key import Key
from headcheck.grading.questions.likeness import Plain
from headcheck.grading.questions.pairing import Pairing
from headcheck.grading.questions.staging import Staged
from headcheck.grading.questions.taps import Event, Tape
from headcheck.grading.setting.recording import Recorder
from headcheck.guard import Timeout, guarded
from headcheck.harness import Unbound

SECONDS = 2.0
MOST_NUMBERS = 200_000  # in a result


@dataclass
class Trial:
    valid: bool = False
    refused: bool = False  # by a `raise` or an `assert` of its own
    result: Plain = None
    sites: frozenset[int] = frozenset()


def attempt(key: Key, code: str, seed: int, recorder: Recorder | None = None) -> Trial:
    tape = Tape({site.owner for site in key.loaded.taps.sites})
    try:
        with guarded(SECONDS), recorder.listening() if recorder else nullcontext():
            staged = Staged(code, key.loaded, key.loaded.names, seed, tape=tape)
            for layer in staged.built:
                Pairing(layer, layer, ())  # which draws its weights
            outcome = staged.run(tape)
    except (Timeout, Unbound):
        return Trial()
    if outcome.crash:
        return Trial(refused=outcome.crash.refusal)
    sizes = [array.size for array in likeness.arrays(outcome.result)]
    sound = likeness.is_finite(outcome.result) and sum(sizes) < MOST_NUMBERS and not any(map(_hides_a_row, tape.events))
    return Trial(sound and not str(outcome.result).startswith("<"), False, outcome.result, frozenset(tape.turns))


def _hides_a_row(event: Event) -> bool:
    """Where a query may see no key, right answers differ."""
    numbers = event.numbers
    if numbers.dtype.kind != "f" or numbers.ndim < 2 or not numbers.size:
        return False
    hidden = numbers <= likeness.HIDDEN
    return bool(hidden.all(-1).any() and not hidden.all())
