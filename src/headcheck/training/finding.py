"""Finds the training parts of a program, and lists those that cannot be called."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from ..guard import Timeout, guarded
from ..harness import Crash, NotApplicable, Unbound
from ..harness.errors import DEBUG
from ..harness.text import names
from ..harness.text.outline import Outline
from ..harness.text.syntax import methods, word, words
from ..loading import Definition
from ..results import NOT_CALLED, Ignored
from .backward import Backward
from .batchers import Batcher
from .calling import Caller
from .clipping import Clip
from .elementwise import Activation, Dropout
from .layers import Embedding, Linear
from .losses import Loss
from .optimizers import Optimizer
from .part import OtherThing, Part
from .samplers import Sampler
from .schedules import Schedule

LAYERS: tuple[type[Part], ...] = (Linear, Embedding, Activation, Dropout)
TYPES: tuple[type[Part], ...] = (Backward, Loss, Optimizer, Schedule, Clip, Sampler, Batcher, *LAYERS)
KINDS = tuple(kind.kind for kind in TYPES)
_CHORES = "(plot|show|visuali|print|log(?!it|soft)|test|check|compare|bench|profile|demo|save).*"
_MODELS = ".*(gpt.*|transformer.*|llama.*|bert.*|model|lm|net|network)"


@dataclass
class Found:
    parts: list[Part] = field(default_factory=list)
    listed: list[Ignored] = field(default_factory=list)
    crashes: dict[Part, Crash] = field(default_factory=dict)  # parts that fail when they are called as they must be


def find(outline: Outline, seconds: float, taken: Collection[Definition] = (), only: Collection[str] = ()) -> Found:
    """`taken` are known to be parts of the model, so that only their methods can be training parts."""
    found = Found()
    wanted = [d for d in outline.definitions if d.primary and d.problem is None and (not only or d.name in only)]
    for kind in TYPES:
        candidates = [
            part
            for definition in wanted
            if not names.matches(_CHORES, definition.name)
            for part in kind.candidates(outline, definition)
            if part.name != definition.name or definition not in taken or part.kind == "backward"
        ]
        for part in sorted(candidates, key=lambda part: len(part.text.functions)):
            if all(part.name != other.name or part.definition is not other.definition for other in found.parts):
                _bind(part, found, seconds)
    called = {(part.name, part.definition.place) for part in found.parts}
    found.listed = [entry for entry in found.listed if (entry.name, entry.place) not in called]
    shared = Counter(part.name for part in found.parts)
    for part in found.parts:
        part.name += f" ({part.definition.place.file})" * (shared[part.name] > 1)
    return found


def _bind(part: Part, found: Found, seconds: float) -> None:
    reason = ""
    try:
        if work := part.text.work():
            raise Unbound(f"it uses `{work}`, and headcheck runs only code that computes")
        if part.kind != "backward" and part.text.calls("backward"):
            raise Unbound("it trains a model")
        if part.text.is_stub:
            raise NotImplementedError
        with guarded(seconds):
            part.caller = Caller(part.text, part.roles)
            part.bind()
    except OtherThing:
        return
    except Crash as crash:
        if part.owns(crash) and not crash.stub:
            found.crashes[part] = crash
        else:
            reason = "not written yet" if crash.stub else f"{NOT_CALLED}: its best guess ended in {crash}"
    except NotImplementedError:
        reason = "not written yet"
    except (Unbound, NotApplicable) as problem:
        reason = f"{NOT_CALLED}: {str(problem).rstrip('.')}"
    except Timeout:
        reason = f"{NOT_CALLED}: it was still running after {seconds:g} seconds"
    except Exception as error:  # ours, not the learner's
        if DEBUG:
            raise
        reason = f"{NOT_CALLED}: headcheck could not follow it ({type(error).__name__}: {error})"
    if reason:
        found.listed.append(Ignored(part.name, f"{part.kind}, {reason}", part.definition.place))
    else:
        found.parts.append(part)


def has_a_model(outline: Outline, parts: Collection[Part]) -> bool:
    """Whether the program defines or trains a language model. Sound helpers then say little about the whole."""
    mine = {part.definition for part in parts}
    if all(isinstance(part, LAYERS) for part in parts) and any(
        d.primary and d not in mine for d in outline.definitions
    ):
        return True  # its small layers are there for something else
    classes = [d for d in outline.definitions if d.primary and d not in mine and "forward" in methods(d.node)]
    calls = {word(node) for node in outline.everything if isinstance(node, ast.Call)}
    builds = "from_pretrained" in calls or any(name[:1].isupper() and names.matches(_MODELS, name) for name in calls)
    return any("Embedding" in words(d.node) for d in classes) or (builds and "backward" in calls)
