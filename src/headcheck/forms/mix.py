"""Mix: each token gets its own weighted values, with the heads merged, perhaps normed or gated, and projected."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from ..stages.ops import ACTIVATIONS, CONTRACTIONS, LAYOUT, RESHAPES, factor, is_projection
from ..stages.owners import NOBODY, owners, readings, rows_of
from ..tracing import Op, Value
from .layer import Layer
from .scores import late_factor
from .tolerance import agree
from .verdict import Verdict, broken, difference, lawful, new_in, show, slip

KNOWN = LAYOUT | CONTRACTIONS | {"add", "sum", "mul", "div", "conv1d"}


def judge(layer: Layer) -> Iterator[Verdict]:
    core, part = layer.core, layer.part
    if core.mixed is None or core.value is None:
        assert part is not None
        yield lawful("mix", "It combines its weights in a way of its own", [*layer.steps[-1:], part.sites[0].mix])
    elif not core.direct:
        yield from _is_linear(layer)
    elif part is not None:
        yield from _merged(layer)


def _is_linear(layer: Layer) -> Iterator[Verdict]:
    """Weights that were read with marked values must also give the output for the real ones."""
    core = layer.core
    assert core.mixed is not None and core.value is not None
    counts = (layer.real & ~layer.hidden).any(-1)
    yours, expected = core.mixed[counts], (core.weights @ core.value)[counts]
    if not agree(yours, expected, layer.frame.tolerance):
        op = layer.part.sites[0].mix if layer.part else None
        steps = layer.part.paths["merge"] if layer.part else []
        if new := new_in(steps, KNOWN | {"sub", "exp", "exp2", "clamp", "where"}) + _gates(layer):
            yield lawful("mix", "It works on its mixed values by steps of its own", new)
        else:
            yield broken("mix", f"This is no weighted average of the values. {difference(yours, expected)}", op)


def _gates(layer: Layer) -> list[Op]:
    steps = _after(layer) if layer.part else []
    return [op for op in steps if op.name == "mul" and len(op.live_inputs) > 1 and not _reads_scores(layer, op)]


def _reads_scores(layer: Layer, op: Op) -> bool:
    return any(value.op in layer.steps for value in op.inputs)


def _after(layer: Layer) -> list[Op]:
    """The steps that the mixed values pass through, other than those of a norm."""
    assert layer.part is not None
    reached, found = {value for site in layer.part.sites for value in site.mix.outputs}, []
    for op in layer.part.ops:
        if not reached.isdisjoint(op.inputs):
            reached.update(op.outputs)
            found.append(op)
    return [op for op in found if not any(op in norm.ops for norm in layer.norms)]


def _merged(layer: Layer) -> Iterator[Verdict]:
    assert layer.part is not None
    steps, gates = _after(layer), _gates(layer)
    layer.features.update(["gate"] * bool(gates))
    new = new_in(steps, KNOWN) + [op for op in steps if _weighs(op) and op not in gates]
    if not _tokens_stay_theirs(layer, bool(gates)):
        reshapes, out = [op for op in steps if op.name in RESHAPES], layer.part.projections["out"]
        out = [op for op in out if reshapes and op.index < reshapes[-1].index]
        if (
            new
            or not reshapes
            or _is_left_in_pieces(layer)
            or (gates and _tokens_stay_theirs(layer, False) and not _is_viewed(layer))
        ):
            yield lawful("mix", "It mixes its tokens again after the weights", new or gates or steps)
        elif gates and _tokens_stay_theirs(layer, False):
            yield broken("mix", "A token's output is gated by numbers from other tokens.", gates[0])
        elif out and _tokens_stay_theirs(layer, False, out[0].live_inputs[0]):  # the heads were merged rightly
            yield slip("mix", "samples-mixed", "A token's output is put in another's place.", reshapes[-1])
        else:
            yield slip(
                "mix", "merge-heads-no-transpose", "A token's output holds numbers that belong to others.", reshapes[-1]
            )
    elif new and all(op.name in ACTIVATIONS for op in new) and not layer.part.projections["out"] and layer.frame.bare:
        yield broken("mix", "Attention's output is the weighted values themselves. This step changes them.", new[0])
    elif new:
        yield lawful("mix", "It works on its mixed values by steps of its own", new)
    else:
        yield from _unscaled(layer, [op for op in layer.part.paths["merge"] if factor(op) is not None])


def _is_left_in_pieces(layer: Layer) -> bool:
    """It ends with more rows than tokens, as routed heads do. What joins them comes later, and is not known."""
    assert layer.part is not None
    output, tokens = layer.part.output, layer.core.tokens["query"]
    return not layer.frame.bare and output.size // output.data.shape[-1] > tokens.samples * tokens.length


def _weighs(op: Op) -> bool:
    """A product with anything but one number, or with a mask that blanks padded tokens."""
    others = [value for value in op.inputs[1:] + op.inputs[:1] if not value.live]
    blanks = any(bool(((value.data == 0) | (value.data == 1)).all()) for value in others)
    return op.name in ("mul", "div") and factor(op) is None and not blanks


def _is_viewed(layer: Layer) -> bool:
    """Whether its gate is made by nothing but layers, layouts and activations."""
    assert layer.part is not None
    return not new_in(
        layer.part.ops,
        {op.name for op in layer.steps} | KNOWN | ACTIVATIONS | {op.name for n in layer.norms for op in n.ops},
    )


def _tokens_stay_theirs(layer: Layer, with_gate: bool, end: Value | None = None) -> bool:
    part, view, tokens = layer.part, layer.core.views["mixed"], layer.core.tokens["query"]
    assert part is not None
    index = view.index.reshape(tokens.samples, -1, *view.index.shape[2:])
    ids = torch.arange(tokens.samples * tokens.length).view(tokens.samples, 1, -1, 1)
    flat = torch.zeros(sum(value.size for value in view.values), dtype=torch.long).index_put(
        [index], ids.expand_as(index)
    )
    labels = [
        piece.view(tuple(v.data.shape))
        for piece, v in zip(flat.split([v.size for v in view.values]), view.values, strict=True)
    ]
    sources, source = list(view.values), part.sources[layer.core.side("query")]
    if with_gate:
        sources, labels = [*sources, source], [*labels, tokens.ids[rows_of(source)]]
    end = end or part.output
    found = owners(sources, labels, [end])[0]
    for reading in readings(end, tokens.samples, layer.frame.time_first):
        if reading.length == tokens.length and reading.samples % tokens.samples == 0:
            wanted = reading.sample * tokens.samples // reading.samples * tokens.length + reading.position
            if ((found == wanted[rows_of(end)]) | (found == NOBODY)).all():
                return True
    return layer.frame.bare is not None and bool(((found >= 0) | (found == NOBODY)).all())


def _unscaled(layer: Layer, scaling: list[Op]) -> Iterator[Verdict]:
    assert layer.part is not None
    times = math.prod(factor(op) or 0.0 for op in scaling)
    normed = any(norm.ops[0].index > layer.part.sites[0].mix.index for norm in layer.norms)
    chosen = any(layer.frame.factors(op) for op in scaling)
    misplaced = (
        math.isclose(late_factor(layer), layer.core.head_sizes[0] ** -0.5)
        and layer.scale
        and math.isclose(layer.scale, 1, rel_tol=1e-3)
    )
    bare = layer.frame.bare
    if (
        not math.isclose(times, 1)
        and not (normed or chosen or misplaced)
        and (bare or any(map(is_projection, _after(layer))))
    ):
        yield broken("mix", f"The weighted values are multiplied by {show(times)}, so they are no average.", scaling[0])
    elif bare and not scaling and layer.core.mixed is not None and not _same(bare.output, layer.core.mixed, layer):
        yield broken(
            "mix", "What it returns is not each query's weighted values, in the queries' layout.", layer.part.ops[-1]
        )


def _same(output: torch.Tensor, mixed: torch.Tensor, layer: Layer) -> bool:
    return output.shape == mixed.shape and agree(output.nan_to_num(), mixed.nan_to_num(), layer.frame.tolerance)
