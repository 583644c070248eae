"""Embed: a table or patches, times a constant, plus learned or sinusoidal positions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..stages import Anatomy, Chain, Embedding, Projection
from ..stages.ops import LAYOUT, factor, flowing_into
from ..stages.owners import readings
from ..stages.parts import weights_in
from ..stages.sums import Sums
from ..tracing import Op, Value, ancestors, numbers
from . import patches
from .frame import Frame
from .tolerance import agree
from .verdict import Verdict, broken, lawful, slip
from .waves import Sinusoid, sinusoids

FEWEST_POSITIONS = 4  # a table with fewer rows holds segments
NO_WAVES = "This table is not made of a sine and a cosine for each frequency."


def judge(anatomy: Anatomy, chain: Chain, frame: Frame) -> Iterator[Verdict]:
    if chain.start is None or not chain.steps:
        return
    sums, steps = Sums(anatomy), flowing_into([chain.start])
    if frame.kind == "vision":
        yield from patches.judge(anatomy, chain.start, frame)
    for term, count in sums.of(chain.start).items():
        part, op = sums.parts.get(term), term.op
        if count != 1 and (gates := [op for op in steps if _is_gate(op)]):
            yield lawful("embed", "Its embeddings are mixed through a gate of their own", gates)
        elif count != 1:
            joining = next((op for op in steps if len(op.live_inputs) == 2), op)
            yield broken("embed", "The first block should read each token's embedding exactly once.", joining)
        elif isinstance(part, Embedding):
            scaling = [op for op in steps if factor(op) is not None]
            if not is_usual_scale(chain.entry.get(term, 1.0), term.data.shape[-1], scaling, frame):
                yield broken("embed", "The embeddings are scaled, but not by the root of the width.", scaling[0])
        elif op and op.name in ("mul", "div", "remainder") and any(_is_table(value, frame) for value in op.inputs):
            yield broken("embed", "The first block should read each token's embedding plus its position's.", op)
        elif not isinstance(part, Projection) and frame.kind != "vision":
            yield lawful("embed", "Its embeddings pass through a step of their own", [op])
    yield from _positions(anatomy, chain, frame)


def is_usual_scale(scale: float, width: int, steps: list[Op], frame: Frame) -> bool:
    """None, the root of the width either way round, or a number from a named setting."""
    usual = any(math.isclose(scale, width**power, rel_tol=1e-2) for power in (0, 0.5, -0.5))
    return usual or not steps or any(setting.value != 1 for op in steps for setting in frame.factors(op))


def _is_gate(op: Op) -> bool:
    return op.name == "mul" and sum(value.live or value.learned for value in op.inputs) == 2


def _is_table(value: Value, frame: Frame) -> bool:
    return not value.live and value.data.ndim > 1 and value.data.shape[-1] > 1


def tables_in(chain: Chain) -> list[Value]:
    """The terms that give positions: sinusoids, or rows of a learned table that is not one of segments."""
    found = []
    for term in (term for term in chain.entry if not term.live and term.data.ndim):
        roots = weights_in([term.op]) if term.op else [term] * term.learned
        if _is_one_vector(term):
            continue
        if not roots or any(root.size >= FEWEST_POSITIONS * term.data.shape[-1] for root in roots):
            found.append(term)
    return found


def _is_one_vector(term: Value) -> bool:
    """A stored vector that every token gets, such as a first state. It never was a table."""
    steps = ancestors([term])
    stored = [value for op in steps for value in op.inputs if value.op is None and not value.live]
    return bool(stored) and all(op.name in LAYOUT for op in steps) and all(v.data.ndim == 1 for v in stored)


def _positions(anatomy: Anatomy, chain: Chain, frame: Frame) -> Iterator[Verdict]:
    verdicts = [_table(anatomy, term, frame) for term in tables_in(chain)]
    if all(verdicts):  # beside one that gives positions, another may give something else
        yield from filter(None, verdicts[:1])


def _table(anatomy: Anatomy, term: Value, frame: Frame) -> Verdict | None:
    adding = next(op for op in anatomy.ops if term in op.inputs)
    total, steps = adding.outputs[0], ancestors([term])
    if term.data.ndim > total.data.ndim or any(op.name == "ne" for op in steps):  # positions that skip the padding
        return None
    added = numbers(term.data).expand(tuple(total.data.shape)).reshape(-1, total.data.shape[-1])
    picking = next((op for op in steps if op.name in ("arange", "getitem")), next(iter(steps), adding))
    ways = [tokens for tokens in readings(total, frame.batch, frame.time_first) if tokens.samples == frame.batch]
    tables = [added[tokens.ids.argsort()].view(frame.batch, tokens.length, -1) for tokens in ways]
    verdicts = [judge_table(table, not term.learned, picking, frame) for table in tables]
    return verdicts[0] if verdicts and all(verdicts) else None


def judge_table(added: Tensor, fixed: bool, op: Op | None, frame: Frame) -> Verdict | None:
    """`added` is what each token of each sample gets: (batch, length, width)."""
    by_sample = not agree(added, added[:1].expand_as(added), 1e-9)
    by_position = not agree(added, added[:, :1].expand_as(added), 1e-9)
    if not added.any():
        return slip("embed", "position-never-added", "Every position gets zeros.", op) if added.shape[1] > 1 else None
    if by_sample and not by_position:
        return slip("embed", "position-on-batch-axis", "Each sample gets one row for all its tokens.", op)
    if added.shape[1] > 1 and not by_position:
        return slip("embed", "position-index-not-slice", "Every token gets the same row.", op)
    if by_sample:
        return broken("embed", "The samples get different positions.", op)
    if not fixed or added.shape[1] < 2 or sinusoid_of(added[0], frame.bases, frame.context):
        return None
    if frame.kind == "vision":
        return lawful("embed", "Its patches get fixed positions in two directions", [op])
    if _is_made_of_waves(added[0]):
        cosines = int((added[0, 0] > 0.5).sum())
        alone = {0: "It has only sines.", added.shape[-1]: "It has only cosines."}
        return slip(
            "embed", "sinusoid-wrong-frequency", alone.get(cosines, "Its waves do not turn at the usual rates."), op
        )
    if added.abs().max() <= 1 and (added[0, 0] == added[0, 0].round()).all():
        return broken("embed", NO_WAVES, op)
    return lawful("embed", "It adds a fixed table of its own", [op])


def sinusoid_of(table: Tensor, bases: Sequence[float], context: int) -> Sinusoid | None:
    """The valid sinusoid that these rows are a multiple of."""
    positions, width = torch.arange(len(table)), table.shape[-1]
    for wave in sinusoids(list(bases), context):
        expected = wave(positions, width)
        if expected.shape == table.shape and agree(table * expected.norm() / table.norm(), expected, 2e-4):
            return wave
    return None


def _is_made_of_waves(table: Tensor) -> bool:
    """Each column is the sine or the cosine of position times some frequency: half and half, or all of one kind."""
    positions, is_cosine = torch.arange(len(table))[:, None], table[0] > 0.5
    second = table[1].clamp(-1, 1)
    waves = torch.where(is_cosine, (positions * second.acos()).cos(), (positions * second.asin()).sin())
    return 2 * int(is_cosine.sum()) % len(is_cosine) == 0 and agree(table, waves, 2e-3)
