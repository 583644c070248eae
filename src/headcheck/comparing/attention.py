"""How two attention layers differ: norms, rotation, sharing of heads, scale, cap and mask, and then by value."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..forms import Layer
from ..forms.turn import turning
from ..harness.case import CONTEXTS
from ..stages.ops import COMPARISONS, LAYOUT, REPEATS, TRIANGLES, constants, factor
from ..tracing import Op
from . import lines
from .contrasts import Difference, behind_tables, both, cap_in, factor_line, figure, of_caps, of_norms
from .heads import Heads
from .lines import Line
from .lineup import Stage

PLURAL = {"query": "queries", "key": "keys", "value": "values"}


def of_attention(mine: Stage, theirs: Stage, own: Heads | None, other: Heads | None) -> Iterator[Difference]:
    first, second = mine.layer, theirs.layer
    if first is None or second is None:
        return
    if first.core.heads != second.core.heads:
        message = f"You have {first.core.heads} heads; they have {second.core.heads}."
        yield Difference(message, *both(lambda stage: lines.step(stage.side, _layer(stage).steps), mine, theirs))
        return
    yield from _norms(mine, theirs)
    if own and other:
        yield from _rotation(mine, theirs, own, other)
        yield from _sharing(mine, theirs, own, other)
    yield from _scale(mine, theirs)
    yield from of_caps("scores", mine, first.steps, theirs, second.steps)
    yield from list(_mask(mine, theirs)) or _far_window(mine, theirs)
    for feature, noun in (("bias", "a bias by distance to the scores"), ("sink", "a sink to the softmax")):
        if (feature in first.features) != (feature in second.features):
            yours, others = ("You", "they") if feature in first.features else ("They", "you")
            where = both(lambda stage: lines.step(stage.side, [_layer(stage).softmax]), mine, theirs)
            yield Difference(f"{yours} add {noun}, and {others} do not.", *where)


def _layer(stage: Stage) -> Layer:
    assert stage.layer is not None
    return stage.layer


def _within(stage: Stage, ops: list[Op]) -> Line | None:
    """The line of the attention's own code that runs some steps."""
    layer = _layer(stage)
    assert layer.part is not None
    return lines.call(stage.side, ops, [*layer.part.projections["query"], *layer.steps])


def _norms(mine: Stage, theirs: Stage) -> Iterator[Difference]:
    for role, noun in PLURAL.items():
        own, other = _layer(mine).norms_on(role), _layer(theirs).norms_on(role)
        if own and other:
            yield from of_norms(mine.side, own[-1], theirs.side, other[-1])
        elif own or other:

            def line(stage: Stage, role: str = role) -> Line | None:
                layer = _layer(stage)
                norms, making = layer.norms_on(role), layer.making(role)
                return _within(stage, norms[-1].ops if norms else turning(making)[:1] or making)

            yours, others = ("You", "they") if own else ("They", "you")
            yield Difference(f"{yours} norm the {noun}, and {others} do not.", *both(line, mine, theirs))


def _rotation(mine: Stage, theirs: Stage, own: Heads, other: Heads) -> Iterator[Difference]:
    for role, noun in PLURAL.items():
        first, second = own.rates[role], other.rates[role]

        def turn(stage: Stage, role: str = role) -> Line | None:
            found = (turning(_layer(stage).making(which))[:1] for which in (role, "query", "key"))
            return _within(stage, next(filter(None, found), _layer(stage).making(role)))

        where = both(turn, mine, theirs)
        if bool(len(first)) != bool(len(second)):
            yours, others = ("You", "they") if len(first) else ("They", "you")
            yield Difference(f"{yours} rotate the {noun} by position, and {others} do not.", *where)
        elif len(first) != len(second):
            yield Difference(f"You rotate {2 * len(first)} channels of a head; they rotate {2 * len(second)}.", *where)
        elif not torch.allclose(first, second, rtol=_slack(mine, theirs), atol=0):
            yield _rates(mine, theirs, first, second, role)
        elif role == "query" and len(first) > 1 and own.neighbours != other.neighbours:
            ways = ["side by side", "half a head apart"][:: 1 if own.neighbours else -1]
            message = f"Your rotary pairs stand {ways[0]}, and theirs {ways[1]}. The map reorders queries and keys."
            yield Difference(message, *where, "layout")


def _slack(mine: Stage, theirs: Stage) -> float:
    return 10 * max(stage.side.unit.subject.tolerance for stage in (mine, theirs))


def _base(rates: Tensor) -> float | None:
    """That of the fastest pairs, which a rescaling for long contexts leaves alone."""
    return float((rates[0] / rates[1]) ** len(rates)) if len(rates) > 1 else None


def _rates(mine: Stage, theirs: Stage, first: Tensor, second: Tensor, role: str) -> Difference:
    bases = {mine: _base(first), theirs: _base(second)}

    def formula(stage: Stage) -> Line | None:
        steps = turning(_layer(stage).making(role))
        pattern = r"\*\*.*arange|arange.*\*\*|(theta|base)\w*\s*\*\*"
        return lines.mention(stage.side, pattern, behind_tables(steps), anywhere=True) or lines.step(stage.side, steps)

    own, other = bases[mine], bases[theirs]
    if own and other and not math.isclose(own, other, rel_tol=len(first) * _slack(mine, theirs)):
        where = both(
            lambda s: lines.holding(s.side, bases[s] or 0, "base", near=formula(s)) or formula(s), mine, theirs
        )
        return Difference(f"Your rotary base is {figure(own)}; theirs is {figure(other)}.", *where, "always")
    ratios = first / second
    worst = float(ratios[ratios.log().abs().argmax()])
    which = "all turn" if torch.allclose(ratios, ratios[0], rtol=1e-2) else "turn up to"
    message = f"Your rotary pairs {which} {figure(worst)} times as fast as theirs, with the same base."
    return Difference(f"{message} Look at how the frequencies are rescaled.", *both(formula, mine, theirs), "always")


def _sharing(mine: Stage, theirs: Stage, own: Heads, other: Heads) -> Iterator[Difference]:
    for role in ("key", "value"):
        first, second = own.sharing[role], other.sharing[role]
        if first != second:

            def line(stage: Stage, role: str = role) -> Line | None:
                making = _layer(stage).making(role)
                return lines.step(stage.side, [op for op in making if op.name in REPEATS] or making)

            message = f"Your query heads read the {role} heads {first}; theirs read {second}."
            fits = len(set(zip(first, second, strict=True))) == len(set(first)) > len(set(second))
            yield Difference(message, *both(line, mine, theirs), "harmless" if fits else "shown")


def _scale(mine: Stage, theirs: Stage) -> Iterator[Difference]:
    first, second = _layer(mine).whole_scale, _layer(theirs).whole_scale

    def line(stage: Stage) -> Line | None:
        layer = _layer(stage)
        cap = cap_in(layer.steps)
        steps = [*layer.making("query"), *layer.making("key"), *layer.steps]
        steps = [
            op for op in steps if not cap or (op not in cap[1] and not math.isclose((factor(op) or 0) * cap[0], 1))
        ]
        return factor_line(stage, steps) or lines.step(stage.side, layer.steps)

    if first and second and not math.isclose(first, second, rel_tol=_slack(mine, theirs)):
        yours, others = (f"{figure(scale)} (1 over the root of {figure(scale**-2)})" for scale in (first, second))
        yield Difference(f"You scale the scores by {yours}; they scale by {others}.", *both(line, mine, theirs))


def _mask(mine: Stage, theirs: Stage) -> Iterator[Difference]:
    first, second = ((_layer(stage).core.at(0.0)[1] > 1e-20).any(1) for stage in (mine, theirs))
    real = _layer(mine).real[:, 0]
    if first.shape != second.shape or torch.equal(first & real, second & real):
        return
    yours, others = _pattern(first | ~real), _pattern(second | ~real)
    if yours == others or not real.all():
        sample, query, key = ((first != second) & real).nonzero()[0].tolist()
        yours, others = ("sees", "does not") if first[sample, query, key] else ("does not see", "does")
        message = f"Your position {query} {yours} position {key}; theirs {others}."
    else:
        message = f"Your tokens see {yours}; theirs see {others}."
        message += " A real window was made small for this comparison." * (theirs.side.shrunk and "last" in message)
    yield Difference(message, *both(_masking, mine, theirs))


def _far_window(mine: Stage, theirs: Stage) -> Iterator[Difference]:
    """A window that is longer than any input still stands, as a number, in the steps that make the mask."""
    found = [_reach(stage) for stage in (mine, theirs)]
    own, other = (min(reach, default=theirs.side.context) for reach in found)
    if abs(min(own, theirs.side.context) - min(other, theirs.side.context)) > 1:  # `<` or `<=` cannot be told here
        yours, others = (f"about {min(reach):,} tokens back" if reach else "the whole past" for reach in found)
        where = [lines.step(s.side, r.values()) or _masking(s) for s, r in zip((mine, theirs), found, strict=True)]
        sure = found[0] or not any(constants(op)[0].op is None for op in _mask_steps(mine) if constants(op))
        message = f"Your tokens see {yours}; theirs see {others}." + " Your stored mask was not read." * (not sure)
        yield Difference(message, where[0], where[1], "always" if sure else "harmless")


def _mask_steps(stage: Stage) -> list[Op]:
    return behind_tables(_layer(stage).steps)


def _reach(stage: Stage) -> dict[int, Op]:
    steps = [op for op in _mask_steps(stage) if op.name in TRIANGLES | COMPARISONS | {"add", "sub"}]
    given = [(number, op) for op in steps for number in (*op.args[1:], op.kwargs.get("diagonal"))]
    return {abs(number): op for number, op in given if type(number) is int and CONTEXTS[1] < abs(number) < 10**7}


def _pattern(seen: Tensor) -> str:
    seen, distance = seen[0], torch.arange(seen.shape[1])[:, None] - torch.arange(seen.shape[2])
    reach = int(distance[seen].max()) + 1 if seen.any() else 0
    if seen.all():
        return "every token, the future included"
    if not torch.equal(seen, (distance >= 0) & (distance < reach)):
        return "a pattern of their own"
    return "the whole past" if reach == len(seen) else f"a window of the last {reach}"


def _masking(stage: Stage) -> Line | None:
    steps = [op for op in _layer(stage).steps if op.name not in LAYOUT]
    using = [op for op in steps if op.name in ("masked_fill", "where", "sdpa", "add")]
    making = [op for op in behind_tables(using) if op.name not in LAYOUT][::-1]
    seen = _layer(stage).core.at(0.0)[1] > 1e-20
    pattern = r"(tri[lu]|[<>]).*window|window.*(tri[lu]|[<>])"
    window = None if seen[0, 0, -1, 0] else lines.mention(stage.side, pattern, making or using, anywhere=True)
    return window or lines.mention(stage.side, r"tri[lu]|[<>]", making) or lines.step(stage.side, using or steps)
