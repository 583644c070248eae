"""Measures attention that works in tiles or loops, from outside: its output is linear in its values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from ..tracing import Replay, Value, like, numbers
from .core import Core, Table
from .ops import before_layout, factor, reads_of
from .owners import owners, readings, rows_of
from .parts import Attention
from .products import Product, Unreadable, View

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # all (batch, heads, length, head size)


def measure(attend: Attend, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Core:
    """Give each key a value that is 1 in a channel of its own. The output is then the weights."""
    keys, size = value.shape[-2:]
    marks = torch.eye(keys, keys + -keys % size, dtype=torch.float64).expand(*value.shape[:2], -1, -1)

    @cache
    def at(times: float) -> Table:
        weights = torch.cat([attend(query * times, key, some) for some in marks.split(size, -1)], -1)[..., :keys]
        return weights.log(), weights

    spread = [x.repeat_interleave(heads // x.shape[1], 1) for x in (key, value)]
    return Core(query, spread[0], spread[1], attend(query, key, value), at, False, head_sizes=(query.shape[-1],))


def read_opaque(part: Attention, batch: int, time_first: bool = False) -> Core:
    """From the last values that hold all the tokens, to the first that does again."""
    site = part.sites[0]
    scores = None if site.weights is None else Product(site.scores, site.queries[0], site.keys[0])
    size = site.queries[0].data.shape[-1] if scores is None else scores.view("first", scores.inner).index.numel()
    tokens = {role: readings(source, batch, time_first)[0] for role, source in part.sources.items()}
    views = {role: _whole(part, role, tokens[role].ids, tokens[role].samples) for role in part.sources}
    merged = part.projections["out"][0].live_inputs[0] if part.projections["out"] else part.output
    reading = readings(merged, batch, time_first)[0]
    if reading.ids.shape != tokens["query"].ids.shape or any(views[r].index.shape[-1] % size for r in ("query", "key")):
        raise Unreadable("its heads cannot be told apart")
    views["mixed"] = _by_token([merged], [reading.ids[rows_of(merged)]], len(reading.ids), reading.samples)
    heads, groups = (views[role].index.shape[-1] // size for role in ("query", "key"))
    counts = {"query": heads, "mixed": heads, "key": groups, "value": groups}
    if heads % groups or views["mixed"].index.shape[-1] * groups != views["value"].index.shape[-1] * heads:
        raise Unreadable("its heads cannot be told apart")
    views = {name: view.but(partial(_in_heads, counts[name])) for name, view in views.items()}
    sources = list(dict.fromkeys(value for role in part.sources for value in views[role].values))
    if len(sources) < sum(len(views[role].values) for role in part.sources):
        raise Unreadable("its queries, keys and values are never held apart")
    replay = Replay(sources, [merged])

    def attend(*operands: Tensor) -> Tensor:
        given = []
        for role, operand in zip(part.sources, operands, strict=True):
            view = views[role]
            flat = torch.cat([numbers(value.data).flatten() for value in view.values])
            flat[view.index] = operand
            pieces = flat.split([value.size for value in view.values])
            given += [like(piece, value.data) for piece, value in zip(pieces, view.values, strict=True)]
        return views["mixed"].read({merged: replay(*given)[0]})

    core = measure(attend, views["query"].read(), views["key"].read(), views["value"].read(), heads)
    core.views = {n: v.but(lambda i: i.repeat_interleave(heads // i.shape[1], 1)) for n, v in views.items()}
    core.tokens = tokens
    return core


def _in_heads(heads: int, index: Tensor) -> Tensor:
    return index.unflatten(-1, (heads, -1)).transpose(1, 2)


def _whole(part: Attention, role: str, ids: Tensor, samples: int) -> View:
    """A role's operands before they were cut into pieces: (samples, length, heads * head size)."""
    source, steps = part.sources[role], part.making(role)
    values = [source, *(value for op in steps for value in op.outputs)]
    labels = dict(zip(values, owners([source], [ids[rows_of(source)]], values), strict=True))
    found = []
    for value in part.operands(role):
        while value in labels and len(labels[value][labels[value] >= 0].unique()) < len(ids):
            if value.op is None or (
                before_layout(value) is value and factor(value.op) is None and value.op.name != "pad"
            ):
                raise Unreadable("it works on its tokens piece by piece")
            value = reads_of(value.op)[0]
        found.append(value)
    # The last of some growing slices holds every token too.
    found = [value for value in dict.fromkeys(found) if not (value.op and value.op.inputs[0] in found)]
    if not all(value in labels for value in found):
        raise Unreadable("it takes its keys or values from another layer")
    return _by_token(found, [labels[value] for value in found], len(ids), samples)


def _by_token(values: list[Value], labels: list[Tensor], count: int, samples: int) -> View:
    flat = torch.cat([label.flatten() for label in labels])
    order = flat.argsort(stable=True)[(flat < 0).sum() :]
    if len(flat[order].bincount(minlength=count).unique()) > 1 or not len(order):
        raise Unreadable("its queries, keys or values each draw on several tokens")
    return View(tuple(values), order.view(samples, count // samples, -1))
