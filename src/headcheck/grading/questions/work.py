"""A student's submission, as it is mended and loaded for one question after another."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from headcheck.grading.questions import mending
from headcheck.grading.questions.drafts import Draft, reparsed
from headcheck.grading.questions.mending import Mend
from headcheck.grading.questions.taps import Taps
from headcheck.harness.text.names import plain
from headcheck.results import Finding, Place, source_key
from headcheck.tracing import Spot


class Work:
    def __init__(self, draft: Draft, names: Collection[str]) -> None:
        """`names` are the solution's."""
        self.sources = {key: text for source in draft.sources for key, text in source.texts().items()}
        self.draft, self.mends = mending.parsable(draft)
        self.draft = _with_names(self.draft, names)
        self.taps = Taps()
        self.wrong: set[str] = set()  # the definitions that have lost points so far

    def take_mends(self, owners: Iterable[str]) -> list[Mend]:
        """Those inside these definitions. Each is charged once."""
        wanted = set(owners)
        taken = [mend for mend in self.mends if self.draft.holder(mend.file, mend.line) in wanted]
        self.mends = [mend for mend in self.mends if mend not in taken]
        return taken

    def place(self, spots: Iterable[Spot]) -> Place | None:
        """The innermost that is the student's."""
        found = [source.place(line) for file, line in spots if (source := self.draft.source_at(file))]
        return found[-1] if found else None

    def holder(self, place: Place | None) -> str:
        """The innermost definition at a place."""
        for source in (source for source in self.draft.sources if place and source.name == place.file):
            assert place is not None
            first = next((first for first, number in source.cells if number == place.cell), 1)
            return self.draft.holder(str(source.path), first + place.line - 1)
        return ""

    def finding(self, question: str, cause: str, message: str, place: Place | None = None, call: str = "") -> Finding:
        place = place or (self.draft.place_of(question) if question in self.draft.nodes else None)
        code = (
            "".join(self.sources.get(source_key(place), "").split("\n")[place.line - 1 : place.line]).strip()
            if place
            else ""
        )
        call = re.sub(r"tensor\(\[[^()]{40,}\)", "tensor(...)", call)
        return Finding(
            None, "error", question, place, message, code, f"question.{question}", smallest=call, cause=cause
        )


def _with_names(draft: Draft, names: Collection[str]) -> Draft:
    """A definition whose name is nearly the one that was set is given that name."""
    for name in [name for name in names if "." not in name and name not in draft.nodes]:
        spare = {plain(own): own for own in draft.nodes if "." not in own and own not in names}
        for near in difflib.get_close_matches(plain(name), spare, 1, 0.8):
            pattern = re.compile(rf"(?<![\w.]){spare[near]}\b")
            draft = Draft(draft.path, [reparsed(replace(s, text=pattern.sub(name, s.text))) for s in draft.sources])
    return draft
