"""Puts into words how two stages with one job differ, from what was measured on each."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..forms.norm import statistics_of
from ..forms.token_map import activation_of
from ..stages import FeedForward, Norm
from ..stages.ops import LAYOUT, LIBRARY_NORMS, constants, factor, flowing_into, is_affine, is_lookup, is_projection
from ..stages.parts import weights_in
from ..tracing import Op, ancestors
from . import lines
from .lines import Line
from .lineup import Stage
from .side import Side
from .slots import Reading

ACTIVATIONS = {"gelu": "exact GELU", "gelu-tanh": "tanh GELU", "relu": "ReLU", "silu": "SiLU"}


@dataclass(frozen=True)
class Difference:
    """`weight` says when it counts.

    "shown"     when the stage's numbers differ, as their explanation
    "always"    even if it is too small to show on short inputs, as another epsilon is
    "harmless"  never: the map makes up for it, and it is a warning
    "layout"    never: it is only what a hand-written map would have to know
    """

    message: str
    mine: Line | None
    theirs: Line | None
    weight: str = "shown"


def figure(number: float) -> str:
    return f"{float(f'{number:.4g}'):,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def both(find: Callable[[Stage], Line | None], mine: Stage, theirs: Stage) -> tuple[Line | None, Line | None]:
    return find(mine) or called(mine), find(theirs) or called(theirs)


def called(stage: Stage) -> Line | None:
    """The line that runs a stage."""
    others = (other.ops[-1] for other in stage.run.stages if other is not stage and other.ops)
    return lines.call(stage.side, stage.ops, others) or lines.step(stage.side, [stage.outputs[0].op])


def lone_norm(stage: Stage, is_mine: bool, beside: Stage) -> Difference:
    """`beside` is the other model's stage at which the norm would stand."""
    if is_mine:
        return Difference(f"You have a {stage.noun}, and they do not.", called(stage), called(beside))
    return Difference(f"They have a {stage.noun}, and you do not.", called(beside), called(stage))


def of_weights(mine: Stage, theirs: Stage, own: Reading, other: Reading) -> Iterator[Difference]:
    """Weights that only one side has, and gains that are kept in another way."""

    def made(stage: Stage, reading: Reading, name: str) -> Line | None:
        slot = reading.slots.get(name) or reading.slots.get(name.removesuffix(" bias").replace("gate", "up"))
        slot = slot or (reading.slots.get("gain") if name == "bias" else None)
        return (lines.made(stage.side, stage.side.holder(slot.rows[0])[0]) if slot else None) or called(stage)

    for name in dict.fromkeys([*other.slots, *own.slots]):
        if name in own.slots and name in other.slots and own.slots[name].offset == other.slots[name].offset:
            continue
        where = made(mine, own, name), made(theirs, other, name)
        noun = " ".join(word for word in name.split() if not word.isdecimal())
        noun = noun if " " in noun else f"{noun} in the {mine.kind}"
        if name in own.slots and name in other.slots:
            yours, others = ("1 + w", "w") if own.slots[name].offset else ("w", "1 + w")
            message = f"Your norms multiply by {yours}, and theirs by {others}. The map makes up for that."
            yield Difference(message, *where, "layout")
        elif " norm " in name and not all(any(n.startswith(name[:-5]) for n in r.slots) for r in (own, other)):
            continue  # the whole norm is missing, which is told of the attention
        elif name in other.slots:
            advice = _switches(mine.side) if name.endswith("bias") else ""
            yield Difference(f"They have {_one(noun)}, and you do not.{advice}", *where)
        elif name.endswith(("bias", "gain")):
            yield Difference(f"They have no {noun}. Yours was set to do nothing.", *where, "harmless")
        else:
            yield Difference(f"You have {_one(noun)}, and they do not.", *where)


def _one(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"


def _switches(side: Side) -> str:
    supplier = side.unit.instance.build.supplier
    off = [
        f"{name}=True" for name, on in supplier.switches.items() if not on and re.fullmatch("(?!no).*bias(es)?", name)
    ]
    return f" Your code has a switch for biases: try {', '.join(off)}." * bool(off)


def of_norms(mine: Side, own: Norm, theirs: Side, other: Norm) -> Iterator[Difference]:
    first, second = (statistics_of(norm, side.unit.subject.tolerance) for side, norm in ((mine, own), (theirs, other)))
    if first is None or second is None or first == second:
        return
    sides = (mine, own, first), (theirs, other, second)
    steps = [_made(side, norm) if norm.library else lines.step(side, norm.ops) for side, norm, _ in sides]
    steps = [line or lines.step(side, norm.ops) for line, (side, norm, _) in zip(steps, sides, strict=True)]
    for trait, (no, yes) in {
        "centred": ("is an RMS norm", "is a layer norm, which takes off the mean"),
        "unbiased": ("divides the squares by n", "divides the squares by n - 1"),
        "eps_outside": ("adds epsilon under the root", "adds epsilon after the root"),
    }.items():
        if getattr(first, trait) != getattr(second, trait):
            yours, others = (yes, no) if getattr(first, trait) else (no, yes)
            yield Difference(f"Your norm {yours}; theirs {others}.", steps[0], steps[1], "always")
    if not math.isclose(first.eps, second.eps, rel_tol=0.02, abs_tol=1e-13):
        held = [
            lines.holding(side, found.eps, "eps", [op for op in norm.ops if op.name not in LIBRARY_NORMS], made) or made
            for (side, norm, found), made in zip(sides, (_made(mine, own), _made(theirs, other)), strict=True)
        ]
        message = f"Your norm's epsilon is {first.eps:.2g}; theirs is {second.eps:.2g}."
        yield Difference(message, held[0] or steps[0], held[1] or steps[1], "always")


def _made(side: Side, norm: Norm) -> Line | None:
    """Where the norm as a whole is made, and not its gain."""
    if not norm.weights:
        return None
    weight = side.holder(side.start_of(norm.weights[0]))[0]
    return lines.made(side, type(weight)(weight.path[:-1] or weight.path, weight.array, weight.holder))


def of_token_maps(mine: Stage, theirs: Stage) -> Iterator[Difference]:
    own, other = mine.part, theirs.part
    assert isinstance(own, FeedForward) and isinstance(other, FeedForward)
    first, second = ((activation_of(part) or ("",))[0] for part in (own, other))
    if first != second:
        yours, others = (ACTIVATIONS.get(name, name) or "one with no name" for name in (first, second))
        where = both(_activation, mine, theirs)
        yield Difference(
            f"Your activation is {yours}; theirs is {others}.", *where, "always" if first and second else "shown"
        )
    if own.ranking and other.ranking:
        counts = [_chosen(part) for part in (own, other)]
        where = lines.step(mine.side, [own.ranking]), lines.step(theirs.side, [other.ranking])
        if counts[0] != counts[1] and own.ranking.name == other.ranking.name:
            yield Difference(f"Your tokens each go to {counts[0]} of the experts; theirs go to {counts[1]}.", *where)
        elif _sums_to_one(own) != _sums_to_one(other):
            yours, others = ("sum to 1", "do not") if _sums_to_one(own) else ("do not sum to 1", "do")
            yield Difference(f"The weights of your chosen experts {yours}; theirs {others}.", *where)


def _chosen(part: FeedForward) -> int:
    assert part.ranking is not None
    return int(part.ranking.outputs[-1].size * part.source.data.shape[-1] // part.source.size)


def _sums_to_one(part: FeedForward) -> bool:
    assert part.ranking is not None
    shape = part.ranking.outputs[0].data.shape
    made = (value.data for op in part.ops for value in op.outputs if value.is_real and value.data.shape == shape)
    return any(float(abs(data.sum(-1) - 1).max()) < 1e-4 for data in made)


def _activation(stage: Stage) -> Line | None:
    assert isinstance(stage.part, FeedForward)
    hidden = flowing_into([down.source for down in stage.part.downs[:1]], {stage.part.source})
    bends = [op for op in hidden if not is_affine(op)]
    return lines.mention(stage.side, r"(gelu|relu|silu|swish|tanh|sigmoid|mish|erf)\b", bends) or lines.step(
        stage.side, bends
    )


def of_embeddings(mine: Stage, theirs: Stage) -> Iterator[Difference]:
    def waves(stage: Stage) -> list[Op]:
        return [op for op in stage.ops if op.name == "add" and any(table.is_real for table in constants(op))]

    if bool(waves(mine)) != bool(waves(theirs)):
        yours, others = ("You add", "they") if waves(mine) else ("They add", "you")
        where = both(lambda stage: lines.step(stage.side, waves(stage)), mine, theirs)
        yield Difference(f"{yours} a fixed table of positions, and {others} do not.", *where)
    yield from of_factors("the embeddings", mine, mine.ops, theirs, theirs.ops)


def of_heads(mine: Stage, theirs: Stage) -> Iterator[Difference]:
    tied = [_is_tied(stage) for stage in (mine, theirs)]
    if tied[0] != tied[1]:
        where = both(lambda stage: _tie(stage) or _head_made(stage), mine, theirs)
        if tied[0]:
            yield Difference("Your head is tied to the token table; theirs has weights of its own.", *where)
        else:
            message = "Their head is tied to the token table; yours has a copy, and would part from it in training."
            yield Difference(message, *where, "harmless")
    caps = list(of_caps("logits", mine, mine.ops, theirs, theirs.ops))
    yield from caps or of_factors("the logits", mine, mine.ops, theirs, theirs.ops)


def _is_tied(head: Stage) -> bool:
    tables = weights_in([op for op in head.run.anatomy.ops if is_lookup(op)])
    return not set(tables).isdisjoint(weights_in(head.ops))


def _tie(head: Stage) -> Line | None:
    if head.side.config is not None:
        return lines.in_config(head.side, "tie_word_embeddings") or lines.step(head.side, head.ops[::-1])
    if not _is_tied(head):
        return None
    tying = lines.mention(head.side, r"\.weight\s*=[^=].*\.weight", anywhere=True)
    return tying or lines.step(head.side, [op for op in head.ops if is_projection(op)])


def _head_made(head: Stage) -> Line | None:
    return next((lines.made(head.side, head.side.holder(head.side.start_of(v))[0]) for v in weights_in(head.ops)), None)


def cap_in(ops: list[Op]) -> tuple[float, list[Op]] | None:
    """A soft cap is a tanh, and the factor that follows it."""
    tanh = next((op for op in ops if op.name == "tanh"), None)
    after = next((op for op in ops if tanh and op.index > tanh.index and factor(op)), None)
    return (factor(after) or 1.0, [after, tanh]) if tanh and after else None


def of_caps(what: str, mine: Stage, own: list[Op], theirs: Stage, other: list[Op]) -> Iterator[Difference]:
    first, second = cap_in(own), cap_in(other)
    if (first or second) and not (first and second and math.isclose(first[0], second[0], rel_tol=1e-4)):
        where = [
            (lines.holding(stage.side, cap[0], "cap", cap[1]) or lines.step(stage.side, cap[1]))
            if cap
            else lines.step(stage.side, [op for op in ops if op.name not in LAYOUT])
            for stage, cap, ops in ((mine, first, own), (theirs, second, other))
        ]
        yours, others = (f"capped at {figure(cap[0])}" if cap else "not capped" for cap in (first, second))
        yield Difference(f"Your {what} are {yours}; theirs are {others}.", where[0], where[1], "always")


def of_factors(what: str, mine: Stage, own: list[Op], theirs: Stage, other: list[Op]) -> Iterator[Difference]:
    first, second = (math.prod(factor(op) or 1.0 for op in ops) for ops in (own, other))
    if not math.isclose(first, second, rel_tol=1e-5):
        where = [factor_line(stage, ops) or _main_step(stage, ops) for stage, ops in ((mine, own), (theirs, other))]
        yours, others = (figure(x) + _as_root(x, mine) for x in (first, second))
        yield Difference(f"You multiply {what} by {yours}; they multiply by {others}.", where[0], where[1])


def _as_root(number: float, stage: Stage) -> str:
    width = stage.run.stages[0].outputs[0].data.shape[-1]
    return " (the root of the width)" if math.isclose(number, width**0.5, rel_tol=1e-3) else ""


def factor_line(stage: Stage, ops: list[Op]) -> Line | None:
    """The line that holds the number which these steps multiply by, or else the step."""
    steps = [op for op in ops if factor(op) not in (None, 1.0, -1.0) or op.kwargs.get("scale") is not None]
    for op in reversed(steps):
        times = abs(factor(op) or float(getattr(op.kwargs["scale"], "data", op.kwargs["scale"]) if op.kwargs else 0))
        for number in (times, 1 / times, times**-2) if times else ():
            if line := lines.holding(stage.side, number, "scale", [op]):
                return line
        line = lines.step(stage.side, [op])
        for name in lines.attributes(line):
            if setting := lines.mention(stage.side, rf"self\.{name}\s*=[^=]", [op]):
                return setting
        return line
    return None


def _main_step(stage: Stage, ops: list[Op]) -> Line | None:
    return lines.step(stage.side, [op for op in ops if op.name not in LAYOUT]) or called(stage)


def of_steps(what: str, mine: Stage, own: list[Op], theirs: Stage, other: list[Op]) -> Difference:
    """When nothing that has a name differs: the first step of a kind that the other side lacks."""

    def odd(ops: list[Op], rest: list[Op]) -> list[Op]:
        kinds = Counter(op.name for op in rest)
        return [op for op in ops if op.name not in LAYOUT and not is_projection(op) and op.name not in kinds]

    first, second = odd(own, other), odd(other, own)
    hint = f" You have a step of `{first[0].name}` here, and they do not." if first else ""
    hint = hint or (f" They have a step of `{second[0].name}` here, and you do not." if second else "")
    last = (
        [op for op in reversed(own) if op.name not in LAYOUT],
        [op for op in reversed(other) if op.name not in LAYOUT],
    )
    where = lines.step(mine.side, first + last[0]), lines.step(theirs.side, second + last[1])
    return Difference(what + hint, where[0] or called(mine), where[1] or called(theirs))


def behind_tables(ops: list[Op]) -> list[Op]:
    """The steps that made the masks and angles which these steps read."""
    return ancestors(value for op in ops for value in op.inputs if not value.live and not value.learned)
