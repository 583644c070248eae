"""The parts without weights are judged from outside: try the valid designs, and keep the one that matches."""

from __future__ import annotations

import re
from dataclasses import replace

from ..oracle import Style, agree
from ..oracle.fitting import best_fit, clean_fit
from ..oracle.positions import ropes, sinusoids
from .errors import Hollow, Unbound
from .observing import observe
from .reading import Choices
from .unit import Unit

BATCHED_SHAPE = r"[(\[](batch\w*, \w+,|\.\.\., \w+, [\w ]+\))"  # "(batch, length, width)", "(..., queries, size)"


def misfit(unit: Unit) -> int:
    """0 if the unit is right in some valid design, which is then noted in the subject; more, the further off it is."""
    subject, inputs = unit.subject, unit.input()
    output, bases = unit(inputs), subject.recipe.outline.bases
    if subject.kind == "attention":
        if inputs.values is None or output.shape != inputs.values.shape:
            raise Hollow(f"It returns the shape {tuple(output.shape)}, and not one vector for each query.")
        seen = observe(unit, inputs)[0].observation
        both = [replace(seen, sight=replace(seen.sight, causal=causal)) for causal in (False, True)]
        if any(clean_fit(observation, [Style()]) for observation in both):
            return _unless_batched(unit)
        return min((len(fit.slips) for observation in both if (fit := best_fit(observation, [Style()]))), default=8)
    waves = sinusoids(bases, unit.size.context)
    designs = {
        "softmax": [Choices()],
        "rope": [Choices(rope=replace(rope, relaid=relaid)) for relaid in (False, True) for rope in ropes(bases)],
        "positions": [Choices(sinusoid=wave, input_scale=scale) for scale in (0, -1, 1) for wave in waves],
    }[subject.kind]
    returns_table = subject.kind == "positions" and agree(unit(inputs.changed_samples(slice(None))), output, 1e-9)
    designs = [design for design in designs if (design.input_scale < 0) == returns_table]
    for subject.choices in designs:
        if agree(output, unit.expected(inputs), 2e-4 if subject.kind != "rope" else 1e-2):
            return _unless_batched(unit)
    subject.choices = designs[0]
    return 8 + (output.shape[:2] != inputs.x.shape[:2])


def _unless_batched(unit: Unit) -> int:
    """Code that speaks of batches is not let off by being right on a single sequence."""
    subject = unit.subject
    if subject.is_batched or subject.root is not None:
        return 0
    text = subject.recipe.outline.text(subject.definition).lower()
    if subject.kind == "attention" and re.search(BATCHED_SHAPE, text):
        raise Unbound("It works on one sequence only, though its own comments give it a batch.")
    return 9 * ("batch" in text)
