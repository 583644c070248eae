"""What a unit holds beside its layers: weights that are meant to be used, loose modules, and position tables."""

from __future__ import annotations

import ast

from torch import Tensor, nn

from ..oracle import LearnedPositions
from ..tracing import ancestors, arrays_in
from . import names
from .guessing import has_waves
from .syntax import methods, nodes, word
from .unit import Unit
from .weights import Weight, follow, walk


def weights_meant_for_use(unit: Unit) -> list[Weight]:
    """All but those that another method, or a branch not taken, would use: a task's head, an optional layer."""
    touched = {id(value.data) for op in unit.anatomy.trace.ops for value in op.inputs}
    reached = {id(value.data) for op in ancestors([unit.anatomy.output]) for value in op.inputs}
    if unit.subject.tapped:
        return [weight for weight in unit.instance.weights if id(weight.array) in reached]
    trace = unit.anatomy.trace
    returned = ancestors(filter(None, map(trace.value_of, arrays_in(trace.result))))
    elsewhere = {id(value.data) for op in returned for value in op.inputs} - reached  # in a second result
    meant = [w for w in unit.instance.weights if id(w.array) in touched or not _is_kept_for_later(unit, w)]
    return [weight for weight in meant if not (unit.subject.is_model and id(weight.array) in elsewhere)]


def _is_kept_for_later(unit: Unit, weight: Weight) -> bool:
    if not unit.subject.definition.is_class:
        return False
    outline = unit.subject.recipe.outline
    ran = {id(call.owner) for call in unit.anatomy.trace.calls}
    holders = [(follow(unit.instance.owner, weight.path[:at]), key) for at, key in enumerate(weight.path)]
    holder, name = [(h, key) for h, key in holders if id(h) in ran or h is unit.instance.owner][-1]
    definition = outline.named(type(holder).__name__, unit.subject.definition)
    later = [body for title, body in methods(definition.node).items() if "init" not in title] if definition else []
    inside = any(isinstance(node, ast.Attribute) and node.attr == name for method in later for node in nodes(method))
    outside = (n for n in outline.everything if isinstance(n, ast.Attribute) and word(n.value) in ("model", "module"))
    return inside or any(node.attr == name for node in outside)


def unregistered(unit: Unit) -> list[Weight]:
    """Weights that `parameters()` does not list."""
    owner = unit.instance.owner
    listed = {id(parameter) for parameter in owner.parameters()}
    return [
        weight
        for weight in unit.instance.weights
        if id(weight.array) not in listed and weight.path[0] not in unit.instance.given
    ]


def loose_tables(unit: Unit) -> list[tuple[nn.Module, str]]:
    """Tensors that the code stores as plain attributes, and uses without moving them to its input's device."""
    ops = unit.trace(unit.input()).ops if unit.subject.weightless else unit.anatomy.trace.ops
    found = []
    for path, table, holder in unit.instance.build.stored:
        derived = {value for op in ops for value in op.inputs if value.data is table}
        for op in ops:
            if not op.live_inputs and not derived.isdisjoint(op.inputs):
                derived.update(op.outputs)
        moved = _is_moved(unit, holder, path[-1])
        if derived and table.numel() > 1 and not moved and not any(value.learned for value in derived):
            found.append((holder, path[-1]))
    return found


def _is_moved(unit: Unit, holder: nn.Module, name: str) -> bool:
    definition = unit.subject.recipe.outline.named(type(holder).__name__, unit.subject.definition)
    later = [body for title, body in methods(definition.node).items() if title != "__init__"] if definition else []
    moves = [
        node
        for method in later
        for node in nodes(method)
        if isinstance(node, ast.Call) and word(node) in ("to", "type_as", "cuda")
    ]
    return any(name in map(word, nodes(move.func)) for move in moves)


def position_table(unit: Unit) -> Weight | None:
    """The learned table that is there to give positions, whether or not it is used."""
    embedding = unit.network.main.embedding
    used = embedding.positions.table if embedding and isinstance(embedding.positions, LearnedPositions) else None
    for weight in weights_meant_for_use(unit):
        array: Tensor = weight.tensor
        named = any(
            names.matches("w?pe|.*pos(ition|itional)?s?(emb.*|enc.*|table)?|places", str(key)) for key in weight.path
        )
        sized = array.ndim > 1 and array.shape[-2] == unit.case.context and array.shape[-1] != unit.case.context
        if (used is not None and array.data_ptr() == used.data_ptr()) or (
            array.ndim > 1 and (named or (sized and isinstance(weight.holder, nn.Embedding)))
        ):
            return weight
    return None


def _holds_waves(unit: Unit) -> bool:
    """Whether it is made with a sinusoid. A class that it names, and has not built, does not count."""
    outline, built = unit.subject.recipe.outline, {type(member).__name__ for _, member, _ in walk(unit.instance.owner)}
    maker = unit.subject.recipe.factory or unit.subject.definition
    absent = [d for d in outline.closure(maker)[1:] if d.is_class and d.name not in built and has_waves(outline, d)]
    return has_waves(outline, maker) and not absent


def adds_positions(unit: Unit) -> bool:
    """Whether the model has a table of positions to add. Rotary positions act elsewhere."""
    subject = unit.subject
    waves = subject.root is None and _holds_waves(unit)
    return subject.design.get("positions") != "rotary" and (
        subject.design.get("positions") == "sinusoidal" or waves or position_table(unit) is not None
    )


def source_lacks_positions(unit: Unit) -> bool:
    encoder = unit.network.encoder if unit.subject.kind == "encoder_decoder" else None
    return encoder is not None and encoder.embedding is not None and encoder.embedding.positions is None


def embedding_and_head(known: Unit, untouched: Unit) -> tuple[Tensor, Tensor]:
    """The untouched unit's token table and head matrix. `known` is the same size, and shows where they are."""
    embedding, head = known.network.main.embedding, known.network.head
    assert embedding is not None and head is not None
    paths = {weight.tensor.data_ptr(): weight.path for weight in reversed(known.instance.weights)}
    table, matrix = embedding.table, max(head.weights, key=Tensor.numel)
    by_identity = {id(weight.array): weight.path for weight in known.instance.weights}
    first, second = (by_identity.get(id(weight)) or paths[weight.data_ptr()] for weight in (table, matrix))
    held = {weight.path: weight.tensor for weight in untouched.instance.weights}
    return held[first], held[second]
