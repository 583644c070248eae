"""Decides whether a call that failed is the learner's fault, or may be our own."""

from __future__ import annotations

import ast
import re

from ..building.supply import NOTHING
from ..case import PROBE
from ..errors import RUN_FAILURES, SHAPE_ERRORS, Blocked, Crash, Hollow, Unbound
from ..harness import Harness
from ..intent.guessing import cuts_patches
from ..text import names
from ..text.syntax import methods, nodes, word, words
from ..unit import Unit

Failure = Crash | Hollow | Unbound | Blocked


def blamed(subject: Harness, failure: Failure) -> Failure:
    """A crash is the learner's only if nothing that we passed was a guess."""
    if isinstance(failure, Hollow) and subject.kind == "additive" and "depend" not in str(failure):
        return Unbound("It is additive attention in a form that headcheck does not know.")
    if not isinstance(failure, Crash):
        return failure
    if lacking := _lacking(subject, failure.error):
        unbound = Unbound(lacking)
        unbound.__cause__ = failure.error
        return unbound
    error = failure.error
    certain = failure.stub or isinstance(error, (NameError, SystemExit)) or "__init__() call" in str(error)
    if not failure.spots or (not certain and _may_be_a_guess(subject, failure)):
        return Unbound(f"headcheck found no way to call it. Its best guess ended in {failure}.")
    return failure


def fails_on_its_default(subject: Harness) -> bool:
    """Its mask may be left out, and the code itself allows for None; yet it stops on None."""
    crash = subject.problem
    optional = set(subject.signature.having("mask")) - subject.signature.required
    if not isinstance(crash, Crash) or "'NoneType' object" not in str(crash) or not crash.spots:
        return False
    holder = subject.recipe.outline.holding(crash.spots[-1])
    tests = (node for node in nodes(holder.node) if isinstance(node, ast.Compare)) if holder else ()
    return any(word(test.left) in optional and ast.unparse(test.comparators[0]) == "None" for test in tests)


def _lacking(subject: Harness, error: BaseException) -> str:
    """What the code would have had, when run as its author runs it."""
    namespace, name = getattr(subject.recipe.supplier, "namespace", None), getattr(error, "name", None)
    if isinstance(error, NameError) and name in getattr(namespace, "unknown", ()):
        return f"It reads the global `{name}`, which only running the script would set."
    if isinstance(error, AttributeError) and subject.recipe.outline.is_set_later(name or ""):
        return f"It reads `{name}`, which only another of its methods sets. Set it in `__init__` too."
    is_decoder = names.matches("(?!.*encoder).*decoder", subject.definition.name)
    if is_decoder and subject.signature.having("memory") and subject.signature.tokens:
        return "It is the decoder's half of a model. Add the class that joins it to its encoder."
    return ""


def _stops_at_once(subject: Harness) -> bool:
    """A linear layer is the first to read its input, and refuses it. So it was to be handed something else."""
    try:
        unit = Unit(subject, subject.probe)
        trace = unit.trace(unit.input())
    except RUN_FAILURES:
        return False
    return "cannot be multiplied" in str(trace.error) and not any(op.live_inputs for op in trace.ops)


def _may_be_a_guess(subject: Harness, crash: Crash) -> bool:
    recipe, said = subject.recipe, str(crash.error)
    signs = [
        subject.signature.guessed,
        subject.kind == "additive" and re.search(SHAPE_ERRORS, said),
        subject.signature.image and (not cuts_patches(recipe.outline, subject.definition) or _stops_at_once(subject)),
        "kwargs" in words(subject.definition.node),
        recipe.supplier and any(own is NOTHING for own in recipe.supplier.strange.values()),
        PROBE.width in recipe.hints.values(),  # a size with no role
        recipe.hints and (crash.refusal or "divisible" in said),
        recipe.supplier and recipe.supplier.strange and crash.refusal,
        "values to unpack" in said and _takes_a_bundle(subject, crash),
        isinstance(crash.error, (AttributeError, KeyError)) and _reads_its_callers(subject),
        crash.refusal
        and (holder := recipe.outline.holding(crash.spots[-1]))
        and names.matches(names.CONFIGS, holder.name),
        re.search(r"'(?:int|float|bool)' object|of type '(?:int|float)'", said),  # a number of ours
        "'NoneType' object" in said and subject.signature.left_out,
    ]
    return any(signs)


def _takes_a_bundle(subject: Harness, crash: Crash) -> bool:
    """`ids, places = source`, and no other use of `source`. One that is used again has only lost its `.shape`."""
    outline = subject.recipe.outline
    for node, spot in outline.find([subject.definition], lambda node: isinstance(node, ast.Assign)):
        if spot == crash.spots[-1] and isinstance(node.value, ast.Name) and node.value.id in subject.signature.roles:
            entry = methods(subject.definition.node).get(subject.signature.method, subject.definition.node)
            return sum(isinstance(other, ast.Name) and other.id == node.value.id for other in nodes(entry)) == 1
    return False


def _reads_its_callers(subject: Harness) -> bool:
    """It looks up the call stack, where it finds headcheck."""
    return bool(subject.recipe.outline.vocabulary(subject.definition) & {"f_locals", "f_back"})
