"""Uses a key-value cache as a server would, and holds each piece of output to a full pass."""

from __future__ import annotations

from collections.abc import Iterable

from ..harness import Crash, Unit
from ..harness.using.caching import empty_cache, fed, reset
from .compare import assert_same

RESET = 0  # in `Case.calls`


class Conversation:
    """Two texts take turns, so that whatever a reset leaves behind is wrong for the next."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        texts = [unit.input(), unit.input().changed(slice(None))]
        self._turns = [(text, unit(text)) for text in texts]  # now, since a full pass may write to the cache too
        self._start()

    @property
    def left(self) -> int:
        """How many tokens of the text have not been fed."""
        return self.unit.case.length - self.seen

    def play(self, calls: Iterable[int]) -> None:
        try:
            for tokens in calls:
                self.call(tokens)
        finally:
            reset(self.unit)

    def call(self, tokens: int) -> None:
        if tokens == RESET:
            self._turns.reverse()
            self._start()
        elif self.left:
            self._feed(min(tokens, self.left))

    def _start(self) -> None:
        reset(self.unit)
        self.seen, self._cache = 0, empty_cache(self.unit)

    def _feed(self, tokens: int) -> None:
        (text, whole), start, stop = self._turns[0], self.seen, self.seen + tokens
        try:
            output, self._cache = fed(self.unit, text, start, stop, self._cache)
        except Crash:
            if not start or tokens == 1:
                raise
            return self.call(RESET)  # many caches take one token at a time after the prefill, and raise on more
        assert_same(output, whole[:, start:stop], "in a full pass")
        self.seen = stop
