"""Turn: none, or a rotation of queries and keys by their positions, at any frequencies and on any share of channels.

No formula is needed. Let one token stand at every position: its scores must then depend on distance alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ..stages.ops import CONTRACTIONS, LIBRARY_NORMS, constants
from ..stages.owners import noise
from ..tracing import Array, Op, Replay, Value, like, numbers, tensor
from .layer import Layer
from .operands import is_in_place, new_steps
from .verdict import Verdict, broken, lawful, slip

TOLERANCE = 2e-2  # tables of angles are often rounded to half precision
# With some of the tables replaced: the queries and keys of one repeated token, (batch, heads, length, head size).
Repeated = Callable[[Mapping[Value, Array]], tuple[Tensor, Tensor]]


def turning(ops: Sequence[Op]) -> list[Op]:
    """The products with tables of sines and cosines. One table of factors for whole tokens is no rotation."""
    found = [op for op in ops if op.name in CONTRACTIONS | {"mul", "addcmul"} and op.live_inputs and tables_of(op)]
    lone = len(found) == 1 and "complex" not in str(tables_of(found[0])[0].data.dtype)
    return [] if lone and tables_of(found[0])[0].data.shape[-1] == 1 else found


def tables_of(op: Op) -> list[Value]:
    return [value for value in op.inputs if not value.live and not value.learned and value.is_real and value.data.ndim]


def judge(layer: Layer) -> Iterator[Verdict]:
    core = layer.core
    steps = {role: turning(layer.making(role)) for role in ("query", "key", "value")}
    if not any(steps.values()) or layer.part is None:
        return
    layer.features.add("rotary")
    if min(layer.products.shape[2:]) < 2 or not core.views:
        return
    if bool(steps["query"]) != bool(steps["key"]):
        side = "query" if steps["query"] else "key"
        if _moves(_repeated(layer, side, side)({})[0]):
            yield slip("turn", "rope-one-sided", "One token scores differently at equal distances.", steps[side][0])
    elif steps["query"] and all(_is_plain(layer, role) for role in ("query", "key")):
        yield from judge_pair(_repeated(layer, "query", "key"), [*steps["query"], *steps["key"]], layer.frame.kind)
    if steps["value"] and "value" in core.views and _moves(_repeated(layer, "value", "value")({})[0]):
        if any(map(constants, layer.part.paths["merge"])):
            yield lawful("turn", "Its values are rotated, and its output is rotated back", steps["value"])
        else:
            yield slip(
                "turn", "rope-on-values", "One token has different values at different positions.", steps["value"][0]
            )


def _is_plain(layer: Layer, role: str) -> bool:
    return not new_steps(layer, role) and (role not in layer.core.holders or is_in_place(layer, role))


def judge_pair(repeated: Repeated, steps: list[Op], kind: str = "") -> Iterator[Verdict]:
    query, key = repeated({})
    tables = list(dict.fromkeys(table for op in steps for table in tables_of(op)))
    op = steps[0] if steps else None
    if not _moves(query) and not _moves(key):
        still = repeated({table: table.data * 0 + table.data.flatten()[0] for table in tables})[0]
        if not _close(query, still):
            yield slip("turn", "rope-wrong-axis", "One token is turned alike at every position.", op)
        elif kind == "rope":
            yield broken("turn", "Nothing is turned: every position gets the same angle.", op)
    elif _by_distance(query, key) or (kind == "vision" and _keeps_length(query)):  # patches have two distances
        if not _keeps_length(query) or not _keeps_length(key):
            yield lawful("turn", "It stretches its queries and keys as it turns them", steps)
        elif _lacks_brackets(tables, *query.shape[2:]):
            evidence = "Only the first pair turns, and by far too much: the exponent's division stands outside it."
            yield slip("turn", "sinusoid-wrong-frequency", evidence, op)
    elif (relaid := _relaid(tables)) and _by_distance(*repeated(relaid)):
        yield slip("turn", "rope-pairing-mixed", "The two channels of a pair are turned by different angles.", op)
    else:
        how = "keep a vector's length" if not _keeps_length(query) else "make scores depend on distance alone"
        yield broken("turn", f"This is no rotation of queries and keys by their positions: it does not {how}.", op)


def _repeated(layer: Layer, first: str, second: str) -> Repeated:
    part, views = layer.part, [layer.core.views[role] for role in (first, second)]
    assert part is not None
    sides = [layer.core.side(role) for role in (first, second)]
    same = {}
    for at, source in enumerate(dict.fromkeys(part.sources[side] for side in sides)):
        data = numbers(source.data)
        same[source] = like(noise((2, data.shape[-1]))[at].expand_as(data).contiguous(), source.data)
    for side in sides:
        same |= _no_gains(part.making(side))
    targets = list({value for view in views for value in view.values})

    def repeated(tables: Mapping[Value, Array]) -> tuple[Tensor, Tensor]:
        given = {**same, **tables}
        known = dict(zip(targets, Replay(list(given), targets)(*given.values()), strict=True))
        return views[0].read(known), views[1].read(known)

    return repeated


def _no_gains(ops: list[Op]) -> dict[Value, Array]:
    """A norm's gain and bias after the turn are another stage's."""
    start = next((op.index for op in turning(ops)), 0)
    neutral: dict[Value, Array] = {}
    for op in (op for op in ops if op.index > start and op.name in LIBRARY_NORMS | {"mul", "add"}):
        learned = [value for value in op.inputs if value.learned]
        neutral |= {value: value.data * 0 + (op.name != "add" and at == 0) for at, value in enumerate(learned)}
    return neutral


def _close(first: Tensor, second: Tensor, tolerance: float = TOLERANCE) -> bool:
    return bool((first - second).abs().max() <= tolerance * second.abs().max())


def _moves(x: Tensor) -> bool:
    return not _close(x, x[:, :, :1], 1e-6)


def _keeps_length(x: Tensor) -> bool:
    return _close(x.norm(dim=-1), x[:, :, :1].norm(dim=-1))


def _by_distance(query: Tensor, key: Tensor) -> bool:
    scores = query @ key.mT
    largest = query.norm(dim=-1).max() * key.norm(dim=-1).max()
    return bool((scores[..., 1:, 1:] - scores[..., :-1, :-1]).abs().max() <= TOLERANCE / 2 * largest)


def _lacks_brackets(tables: list[Value], length: int, size: int) -> bool:
    """`1 / (base ** i / size)` gives the first pair the frequency `size`, and all the others next to none."""
    numbers = (tensor(table.data).resolve_conj() for table in tables)
    parts = [torch.view_as_real(data) if data.is_complex() else data for data in numbers]
    if size < 4 or not parts:
        return False
    found = torch.cat([part.detach().flatten().double().cpu() for part in parts]).abs().unique()
    turned = size * torch.arange(length, dtype=torch.float64)
    close = (found[:, None] - torch.cat([turned.cos(), turned.sin()]).abs()).abs() < 2e-4
    return bool(close.any(0).all() and close.any(1).all())


def _relaid(tables: list[Value]) -> dict[Value, Array]:
    """Tables that give both channels of a pair their angle, laid out for the other pairing."""
    found = {}
    for table in (table for table in tables if table.data.shape[-1] % 2 == 0):
        data = tensor(table.data).detach()
        halves, (even, odd) = data.chunk(2, -1), (data[..., 0::2], data[..., 1::2])
        if torch.equal(*halves):
            found[table] = like(halves[0].repeat_interleave(2, -1), table.data)
        elif torch.equal(even, odd):
            found[table] = like(torch.cat([even, even], -1), table.data)
    return found
