"""Hypothesis's state machine for a key-value cache: prefill, decode and reset, in any order that makes sense."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from ..harness import Case, Harness
from ..harness.using.caching import reset
from .conversation import RESET, Conversation


class CacheMachine(RuleBasedStateMachine):
    """Its steps are written into `case`, so that a failure is plain data that can be shrunk, stored and replayed."""

    def __init__(self, subject: Harness, cases: Sequence[Case]) -> None:
        super().__init__()
        self.subject, self.cases = subject, sorted(cases, key=lambda case: -case.length)
        self.case = cases[0]
        self.talk: Conversation | None = None

    @initialize(data=st.data())
    def build(self, data: st.DataObject) -> None:
        self.case = data.draw(st.sampled_from(self.cases)).but(calls=())
        self.talk = Conversation(self.subject.build(self.case))

    @precondition(lambda self: self.talk and self.talk.left)
    @rule(tokens=st.integers(2, 5))
    def prefill(self, tokens: int) -> None:
        """A prompt or, where the cache holds some already, the next part of one."""
        self._call(tokens)

    @precondition(lambda self: self.talk and self.talk.left)
    @rule()
    def decode(self) -> None:
        self._call(1)

    @rule()
    def reset(self) -> None:
        self._call(RESET)

    def teardown(self) -> None:
        if self.talk:
            reset(self.talk.unit)

    def _call(self, tokens: int) -> None:
        assert self.talk is not None
        self.case = self.case.but(calls=(*(self.case.calls or ()), tokens))
        self.talk.call(tokens)
