"""What a unit holds beside its layers: weights that are meant to be used, loose modules, and position tables."""

from __future__ import annotations

import ast

from torch import Tensor, nn

from ...forms.embed import tables_in
from ...stages.ops import flowing_into
from ...stages.parts import weights_in
from ...tracing import ancestors, arrays_in
from ..intent.guessing import has_waves
from ..text import names
from ..text.syntax import methods, nodes, word
from ..unit import Unit
from ..weights import Weight, follow, modules_in, walk


def weights_meant_for_use(unit: Unit) -> list[Weight]:
    """All but those that another method, or a branch not taken, would use: a task's head, an optional layer."""
    touched = {id(value.data) for op in unit.anatomy.trace.ops for value in op.inputs}
    reached = {id(value.data) for op in ancestors([unit.anatomy.output]) for value in op.inputs}
    if unit.subject.tapped:
        flowing = reached - _only_choosing(unit)
        forgotten = [w for w in unit.instance.weights if id(w.array) not in touched and not _is_kept_for_later(unit, w)]
        return [weight for weight in unit.instance.weights if id(weight.array) in flowing or weight in forgotten]
    longer = unit.subject.is_model and unit.case.length < unit.subject.probe.length  # a second head may need room
    trace = (
        unit.at(length=unit.subject.probe.length) if longer and unit.subject.signature.fixed else unit
    ).anatomy.trace
    returned = ancestors(filter(None, map(trace.value_of, arrays_in(trace.result))))
    elsewhere = {id(value.data) for op in returned for value in op.inputs} - reached  # in a second result
    main = {weight.path[0] for weight in unit.instance.weights if id(weight.array) in reached}
    aside = {weight.path[0] for weight in unit.instance.weights if id(weight.array) in elsewhere} - main
    elsewhere |= {id(weight.array) for weight in unit.instance.weights if weight.path[0] in aside}
    excused = _only_choosing(unit) | (elsewhere if unit.subject.is_model else set())
    meant = [w for w in unit.instance.weights if id(w.array) in touched or not _is_kept_for_later(unit, w)]
    return [weight for weight in meant if id(weight.array) not in excused]


def _only_choosing(unit: Unit) -> set[int]:
    """The weights that only make a mask or a ranking, as an indexer's do. A router's must also give the gates."""
    anatomy = unit.anatomy
    routers = [part.ranking.inputs[0] for part in anatomy.feed_forwards if part.ranking]
    flowing = {*weights_in(anatomy.ops), *(w for w in weights_in(flowing_into(routers)) if w.data.ndim > 1)}
    return {id(weight.data) for weight in weights_in(ancestors([anatomy.output])) if weight not in flowing}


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
    named = [node.value for node in outline.everything if isinstance(node, ast.Attribute) and node.attr == name]
    # A trainer may call the model anything, but it also calls the model itself, or asks for its parameters.
    used = {word(node) for node in outline.everything if isinstance(node, ast.Call)}
    used |= {word(n.value) for n in outline.everything if isinstance(n, ast.Attribute) and n.attr == "parameters"}
    models = {"model", "module", *(used - {"self"} if holder is unit.instance.owner else ())}
    return inside or any(word(node) in models for node in named)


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


def position_tables(unit: Unit) -> list[Weight]:
    """The learned tables that are there to give positions, whether or not they are used."""
    pattern, context = "w?pe|.*pos(ition|itional)?s?(emb.*|enc.*|table)?|places", unit.case.context

    def gives_positions(weight: Weight) -> bool:
        sized = weight.array.shape[-2] == context != weight.array.shape[-1] and isinstance(weight.holder, nn.Embedding)
        return sized or any(names.matches(pattern, str(key)) for key in weight.path)

    return [weight for weight in weights_meant_for_use(unit) if weight.array.ndim > 1 and gives_positions(weight)]


def _holds_waves(unit: Unit) -> bool:
    """Whether it is made with a sinusoid. A class that it names, and has not built, does not count."""
    outline, built = unit.subject.recipe.outline, {type(member).__name__ for _, member, _ in walk(unit.instance.owner)}
    maker = unit.subject.recipe.factory or unit.subject.definition
    absent = [d for d in outline.closure(maker)[1:] if d.is_class and d.name not in built and has_waves(outline, d)]
    return has_waves(outline, maker) and not absent


def adds_positions(unit: Unit) -> bool:
    """Whether the model has a table of positions to add. Rotary positions and biases by distance act elsewhere."""
    judged = unit.judged()
    if tables_in(judged.wiring.main):
        return True
    read = {id(value.data) for op in ancestors([unit.anatomy.output]) for value in op.inputs}
    elsewhere = any(id(table.array) in read for table in position_tables(unit))  # by steps that are no plain sum
    elsewhere = elsewhere or any(layer.features & {"rotary", "bias"} for layer in judged.layers)
    elsewhere = elsewhere or any(
        not verdict.fails for verdict in judged.verdicts if verdict.stage != "operands" or _holds_waves(unit)
    )
    return not elsewhere and ((unit.subject.root is None and _holds_waves(unit)) or bool(position_tables(unit)))


def source_lacks_positions(unit: Unit) -> bool:
    encoder = unit.wiring.encoder
    return encoder is not None and bool(tables_in(unit.wiring.main)) and not tables_in(encoder)


def is_listed_twice(unit: Unit) -> bool:
    """Whether some list of layers holds one of them more than once."""
    lists = (list(module._modules.values()) for module in modules_in(unit.instance.owner))
    return any(held.count(layer) > 1 and list(layer.parameters()) for held in lists for layer in held if layer)


def embedding_and_head(known: Unit, untouched: Unit) -> tuple[Tensor, Tensor] | None:
    """The untouched unit's token table and head matrix. `known` is the same size, and shows where they are."""
    head, embeddings = known.wiring.head, [part for part in known.anatomy.embeddings if "x" in part.output.origins]
    if head is None or not embeddings or not embeddings[0].weights:
        return None
    paths = {id(weight.array): weight.path for weight in known.instance.weights}
    held = {weight.path: weight.tensor for weight in untouched.instance.weights}
    found = [paths.get(id(max(part.weights, key=lambda value: value.size).data)) for part in (embeddings[0], head)]
    return (held[found[0]], held[found[1]]) if found[0] in held and found[1] in held else None
