"""Finds a way to build and call a subject, by trying the likely ones until its attention runs along the tokens."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch

from ...tracing import Call
from ..building.inference import infer_roles
from ..building.recipe import Recipe
from ..case import CONTEXTS, PROBE, Case, Size
from ..errors import RUN_FAILURES, Blocked, Crash, Hollow, NotApplicable, TooLarge, Unbound
from ..harness import Harness, Limits
from ..intent.guessing import halves, has_waves, rotary_step
from ..text import names
from ..text.syntax import words
from ..unit import Unit
from .blaming import Failure, blamed
from .trying import tried
from .ways import ways_to_call

# Other readings of names that have two meanings, and other ways to store a function's weights.
OTHER_HINTS: list[dict[str, str | int]] = [
    {"*image": "own"},
    {"*image": "larger"},
    {"hidden": "width"},
    {"head_size": "width"},
    {"*weights": "out, in"},
    {"*weights": "per head"},
    {"width": "head_size"},
]


def find_calling(subject: Harness, call: Call | None = None) -> Harness:
    """With its recipe, signature and probe settled, or else with what stands in the way."""
    failures: list[tuple[Harness, Failure]] = []
    for recipe, case in _trials(subject):
        if failures and isinstance(failures[0][1], TooLarge):  # and other readings would make it no smaller
            break
        working: list[tuple[int, Harness]] = []
        for attempt in _ways(subject.but(recipe=recipe, probe=case), call, failures):
            try:
                working.append(tried(attempt))
            except (Crash, Hollow, Unbound, Blocked) as failure:
                is_next_size = failures and (failures[-1][0].recipe, failures[-1][0].probe) == (recipe, case)
                if not (attempt.signature.image and is_next_size and isinstance(failure, Crash)):  # it holds its images
                    failures.append((attempt, failure))
                continue
            except NotApplicable:
                continue
            if not working[-1][0]:
                break
        if working:
            first = failures[0][1] if failures and case != subject.limits.apply(PROBE) else None
            found = min(working, key=lambda pair: pair[0])[1]
            if case in _wider_heads(subject) and _runs_at(found, 3 * case.head_size):
                step = 4 if _runs_at(found, 12) else case.head_size
                return found.but(runs=True, limits=replace(found.limits, step=step))
            stumble = first if isinstance(first, Crash) and not first.refusal else None
            if first and not stumble and case.head_size == _own_head_size(recipe) != PROBE.head_size:
                found = found.but(limits=replace(found.limits, head_size=case.head_size))  # it refuses others
            return found.but(runs=True, stumble=stumble)
    if not failures:
        return subject.but(failure=Unbound("headcheck cannot tell which of its arguments are the inputs."))
    attempt, telling = _most_telling(failures)
    return attempt.but(failure=blamed(attempt, telling))


def _ways(subject: Harness, call: Call | None, failures: list[tuple[Harness, Failure]]) -> Iterator[Harness]:
    try:
        yield from ways_to_call(subject, call)
    except (Crash, Unbound, Hollow) as failure:
        failures.append((subject, failure))


def _trials(subject: Harness) -> Iterator[tuple[Recipe, Case]]:
    """First other readings of the code, at the usual size; then the sizes at which slips stay hidden."""
    probe, recipe = subject.limits.apply(PROBE), subject.recipe
    if subject.root is None and subject.definition.is_class and not recipe.is_live:
        recipe = infer_roles(recipe.but({"*image": "small"}) if subject.kind == "vision" else recipe, Size.of(probe))
    yield recipe, probe
    if subject.root is not None:
        yield recipe, subject.root.probe
    else:
        used = recipe.supplier.used if recipe.supplier else set()
        for hints in OTHER_HINTS:
            if hints.keys() & {*used, *recipe.hints} or ("*weights" in hints and not subject.definition.is_class):
                yield recipe.but(hints), probe
        yield recipe.but({}, torch.float32), probe
        yield from ((recipe, case) for case in _wider_heads(subject))
    for case in (
        probe.but(keys=probe.length),
        probe.but(length=CONTEXTS[0], keys=CONTEXTS[0]),
        probe.but(batch=probe.heads),
        probe.but(batch=probe.length, keys=probe.length),
    ):
        yield recipe, case
    if subject.root is None and not recipe.is_live:
        yield from ((recipe, probe.but(heads=heads, head_size=size)) for heads, size in _typed_sizes(subject, recipe))
    yield recipe, probe.but(batch=1)


def _wider_heads(subject: Harness) -> list[Case]:
    """Code that turns pairs of channels in a half or a quarter of each head needs heads that can be cut so."""
    probe = subject.limits.apply(PROBE)
    cuts = subject.root is None and subject.limits.step == 2 and not subject.recipe.is_live
    return [probe.but(head_size=size) for size in (8, 16) if cuts and size != probe.head_size]


def _runs_at(subject: Harness, head_size: int) -> bool:
    try:
        unit = Unit(subject, subject.in_layout(subject.probe.but(head_size=head_size)))
        unit.run(unit.input())
    except RUN_FAILURES:
        return False
    return True


def _typed_sizes(subject: Harness, recipe: Recipe) -> list[tuple[int, int]]:
    """The numbers of heads and head sizes that the code may have been written for. Large ones are slow to try."""
    own = recipe.supplier.defaults if recipe.supplier else {}
    typed = subject.recipe.outline.typed_numbers(subject.recipe.factory or subject.definition)
    numbers = sorted({number for number, _ in typed if 2 < number <= 1024}, reverse=True)[:3]
    heads = own.get("heads", 8)
    sizes = [(PROBE.heads, size) for size in [_own_head_size(recipe)] if 0 < size <= 256]
    sizes += [(heads, own.get("width", 0) // heads or 8)] * bool(numbers)
    sizes += [(4, n // 4) for n in numbers if n % 8 == 0] + [(2, n) for n in numbers if n <= 128]
    return list(dict.fromkeys([*sizes, *((n, 8) for n in numbers if n <= 16), (8, 8), (1, 8)]))


def _own_head_size(recipe: Recipe) -> int:
    """By the code's defaults, or 0."""
    own = recipe.supplier.defaults if recipe.supplier else {}
    return own.get("head_size") or (own.get("width", 0) // own["heads"] if own.get("heads") else 0)


def _most_telling(failures: list[tuple[Harness, Failure]]) -> tuple[Harness, Failure]:
    """The first way of calling it is the likeliest; but one that got as far as a result says more."""
    if names.matches("(?s).*(double|float64).*", str(failures[0][1])):  # that is our own type, so try theirs
        failures = [pair for pair in failures if pair[0].recipe.dtype == torch.float32] or failures
    usual, first = failures[0][0].probe, failures[0][1]
    if names.matches(".*must be a (3d tensor|matrix).*", str(first)):  # it was written for fewer axes
        failures = [pair for pair in failures if pair[0].probe == usual and str(pair[1]) != str(first)] or failures
    elif isinstance(first, Crash) and first.refusal:  # what stops it at a size that it accepts says more
        resized = [pair for pair in failures if pair[0].probe.width != usual.width]
        failures = [pair for pair in resized if not getattr(pair[1], "refusal", True)] or failures
    return next((pair for pair in failures if isinstance(pair[1], Hollow)), failures[0])


def first_limits(subject: Harness) -> Limits:
    """The limits that the text shows."""
    outline, maker = subject.recipe.outline, subject.recipe.factory or subject.definition
    normalises = any(
        "norm" in name.lower() for used in outline.closure(maker) for name in (used.name, *words(used.node))
    )
    rotates = has_waves(outline, maker) or subject.kind == "rope"
    step = rotary_step(outline, maker) if rotates else 2 if halves(outline, maker) else 1
    return Limits(step=step, normalises=normalises)
