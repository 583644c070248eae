"""Which of a student's classes are graded: those that the model uses. Drafts cost nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headcheck.grading.vocabulary import KINDS
from headcheck.kinds import MODELS
from headcheck.results import Component

_SIZE = {kind: size for size, kind in enumerate(KINDS)}


@dataclass(frozen=True)
class Choice:
    """What stands for one required kind. With several components, a check must pass on all of them."""

    components: tuple[Component, ...] = ()
    inline: bool = False  # the components only hold that kind, with no class of its own


Selection = dict[str, Choice]  # by kind


def choose(kinds: Sequence[str], found: list[Component], merit: Callable[[Selection], float]) -> Selection:
    """Go from the largest kind down. Where nothing settles the choice take the best, and of equals the last."""

    def complete(chosen: Selection) -> Selection:
        remaining = [kind for kind in kinds if kind not in chosen]
        if not remaining:
            return chosen
        kind = max(remaining, key=_SIZE.__getitem__)
        selections = [complete({**chosen, kind: choice}) for choice in _candidates(kind, chosen, found)]
        return max(reversed(selections), key=merit)

    return complete({})


def _candidates(kind: str, chosen: Selection, found: list[Component]) -> list[Choice]:
    graded = [component for choice in chosen.values() for component in choice.components]
    if used := _used_by(graded, kind, found):
        return [used]
    models = [component for component in found if component.kind in MODELS and component.kind != kind]
    if by_models := [used for model in models if (used := _used_by([model], kind, found))]:
        return by_models
    held = [Choice((component,), inline=True) for component in found if _holds(component, kind)]
    return held + [Choice((component,)) for component in found if component.kind == kind] or [Choice()]


def _used_by(users: list[Component], kind: str, found: list[Component]) -> Choice | None:
    names = {name for user in users for name in (user.name, *user.parts)}
    family = [component for component in found if component.name in names]
    if own := tuple(component for component in family if component.kind == kind):
        return Choice(own)
    holders = [component for component in family if _holds(component, kind)]
    innermost = tuple(holder for holder in holders if not any(other.name in holder.parts for other in holders))
    return Choice(innermost, inline=True) if innermost else None


def _holds(component: Component, kind: str) -> bool:
    """Only a larger kind can stand in: one head is not multi-head attention."""
    return kind in component.inline and _SIZE.get(component.kind, 0) > _SIZE[kind]
