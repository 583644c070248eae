"""Recognises designs for which the oracle has no formula. A mismatch would say nothing about these being wrong."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, pairwise

from ..anatomy import Anatomy, Attention, Wiring
from ..anatomy.ops import CONTRACTIONS, LIBRARY_NORMS, RARE_ACTIVATIONS, STATISTICS, before_layout, factor
from ..oracle.layers import LEAKY_SLOPES
from ..tracing import Op, Value, tensor
from .errors import Unbound, Unscaled
from .observing import masks_in
from .reading import valid_scale


def refuse_unknown_designs(anatomy: Anatomy, wiring: Wiring) -> None:
    for oddity in chain(_in_the_way_in(anatomy, wiring), _in_the_parts(anatomy), _in_the_joins(anatomy, wiring)):
        raise Unbound(f"{oddity}, and headcheck has no formula for that.")


def _in_the_way_in(anatomy: Anatomy, wiring: Wiring) -> Iterator[str]:
    first = min((part.ops[0].index for part in anatomy.sublayers), default=0)
    with_tables = [op for op in anatomy.ops if op.index < first and _reads_a_table(op)]
    odd = wiring.lost_at
    if odd is not None and odd.name == "add" and _reads_a_table(odd) and (odd.index > first or not anatomy.embeddings):
        yield "It adds positions to vectors that come from no embedding"
    if not anatomy.embeddings:
        return
    if any(_is_scaled_table(term) for stack in wiring.chains for term in stack.entry):
        yield "It scales its positions by a number of its own"
    if any(op.name == "cat" and "float" in str(op.outputs[0].data.dtype) for op in with_tables):
        yield "It joins a class token or its positions to the embeddings"
    if any(part.output in stack.entry for part in anatomy.projections for stack in wiring.chains):
        yield "Its embeddings pass through a linear layer"
    if odd is not None and "memory" not in anatomy.trace.inputs and _has_cross_attention(anatomy):
        yield "It runs decoder layers with no encoder"


def _reads_a_table(op: Op) -> bool:
    return any(not value.live and value.size > 1 for value in op.inputs)


def _is_scaled_table(term: Value) -> bool:
    if term.live or term.op is None or term.op.name != "mul":
        return False
    times = factor(term.op)
    if times is None:
        return any(value.learned and value.size == 1 for value in term.op.inputs)
    return times != 0 and not math.isclose(times, valid_scale(times, term.data.shape[-1]), rel_tol=1e-5)


def _has_cross_attention(anatomy: Anatomy) -> bool:
    return any(
        isinstance(first, Attention) and isinstance(second, Attention) and second.sources["key"] is not second.source
        for first, second in pairwise(anatomy.sublayers)
    )


def _in_the_parts(anatomy: Anatomy) -> Iterator[str]:
    for part in anatomy.attentions:
        steps = {op.name for role in part.sources for op in part.paths[role]}
        if steps & (LIBRARY_NORMS | STATISTICS) and not steps & CONTRACTIONS:
            yield "It normalises its queries or keys"
        if any(op.name in ("topk", "kthvalue") for site in part.sites for op in site.between):
            yield "It keeps only the highest scores"
        if _adds_to_scores(part):
            _require_a_scale(part)
            yield "Its scores get a bias, a cap or a learned scale"
    if any(_is_rare_activation(op) for part in anatomy.feed_forwards for op in part.ops):
        yield "Its feed-forward has a learned or rare activation"
    for norm in anatomy.norms:
        by_length = any(op.name.endswith(("norm", "normalize")) for op in norm.ops) and not norm.library
        if by_length and [weight.size for weight in norm.weights] == [1]:
            yield "It gives every token one learned length, as ScaleNorm does"


def _adds_to_scores(part: Attention) -> bool:
    scoring = [op for site in part.sites for op in (site.scores, *site.between)]
    tables = [tensor(table.data) for table in masks_in(part) if "float" in str(table.data.dtype)]
    return any(len(table.unique()) > 3 for table in tables) or any(
        op.name == "tanh" or any(value.learned for value in op.inputs) for op in scoring
    )


def _require_a_scale(part: Attention) -> None:
    """Whatever is added to the scores, they are unscaled if nothing on their way multiplies or divides."""
    site = part.sites[0]
    steps = [*part.paths["query"], *part.paths["key"], site.scores, *site.between]
    if not any(op.name in ("mul", "div", "sdpa", "baddbmm") for op in steps):
        raise Unscaled(site.scores.spot)


def _is_rare_activation(op: Op) -> bool:
    if op.name == "leaky_relu":
        return op.argument(1, "negative_slope", 0.01) not in LEAKY_SLOPES
    return op.name in RARE_ACTIVATIONS or (op.name in ("prelu", "mul") and any(value.learned for value in op.inputs))


def _in_the_joins(anatomy: Anatomy, wiring: Wiring) -> Iterator[str]:
    odd = wiring.lost_at
    branches = {part.output for part in anatomy.feed_forwards}  # a feed-forward takes in a factor that follows it
    if any(_scales_a_shortcut(op, anatomy) for op in anatomy.ops if op is odd or branches.intersection(op.inputs)):
        yield "It scales a shortcut or a branch by a number"
    if odd is None:
        return
    scaled_by_weight = odd.name == "mul" and any(value.learned and value.data.ndim < 2 for value in odd.inputs)
    loose = {op for op in anatomy.ops if op.name in STATISTICS} - {op for part in anatomy.parts for op in part.ops}
    strays = [part for part in anatomy.projections if part is not wiring.head]
    if scaled_by_weight or loose or strays or odd.name in ("cat", "conv1d"):
        yield "It has a further step between its attention, norms and feed-forward"


def _scales_a_shortcut(op: Op, anatomy: Anatomy) -> bool:
    """As DeepNorm does. Nobody types such a number by mistake."""
    embedded = {part.output for part in anatomy.embeddings}
    makers = [value.op for value in op.live_inputs if op.name == "add" and value.op and value.op.call is op.call]
    return any(
        factor(maker) not in (None, 0, 1, -1) and before_layout(maker.live_inputs[0]) not in embedded
        for maker in makers
    )
