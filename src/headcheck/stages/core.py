"""Measures an attention layer from its own products: queries, keys, values and weights, all in one layout."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import torch
from torch import Tensor

from ..tracing import Op, Replay, Value, numbers
from .ops import EXPONENTIALS, JOINS, MAXIMA, WRITES
from .owners import NOBODY, Tokens, owners, readings, rows_of
from .parts import Attention, Site
from .products import Product, Unreadable, View, follow

Table = tuple[Tensor, Tensor]  # the scores as softmax gets them, and the weights: (batch, heads, queries, keys)


class Piecewise(Unreadable):
    """No one product holds all the scores of a head."""


class Unpaired(Unreadable):
    """A product runs over the wrong axes."""

    def __init__(self, message: str, op: Op) -> None:
        super().__init__(message)
        self.op = op


@dataclass(eq=False)
class Core:
    query: Tensor  # (batch, heads, queries, head size)
    key: Tensor  # grouped keys and values are written out for every head
    value: Tensor | None  # None where the weights are not simply multiplied by values
    mixed: Tensor | None
    at: Callable[[float], Table]  # with the queries times a number
    direct: bool = True  # if not, the scores are known only from the weights, up to a number for each row
    swapped: bool = False  # what the trace calls its queries are the keys
    head_sizes: tuple[int, ...] = ()
    views: dict[str, View] = field(default_factory=dict)  # by role, and "mixed"
    tokens: dict[str, Tokens] = field(default_factory=dict)  # by role, those of its source
    holders: dict[str, Tensor] = field(default_factory=dict)  # by role, the row of its source that each entry is from

    @property
    def heads(self) -> int:
        return self.query.shape[1]

    @property
    def weights(self) -> Tensor:
        return self.at(1.0)[1]

    def side(self, role: str) -> str:
        """What the trace calls a role."""
        return {"query": "key", "key": "query"}.get(role, role) if self.swapped else role


@dataclass(eq=False)
class _Piece:
    """One site. Each view has an axis of groups, which are samples and heads, and then rows and columns."""

    views: dict[str, View]  # "query", "key", "value", "mixed", "scores", "weights"; some may be missing
    swapped: bool = False
    fused: Op | None = None
    base: float = 1.0  # the logarithm of the base of its powers


def read_core(part: Attention, batch: int, time_first: bool = False, bare: bool = False) -> Core:
    """With `bare`, its sources are already split into heads, so that each head looks like a sample."""
    if _scores_return(part):
        raise Piecewise
    pieces = [_fused(site) if site.weights is None else _written(site) for site in part.sites]
    names = pieces[0].views.keys()
    if any(piece.views.keys() != names or piece.swapped != pieces[0].swapped for piece in pieces):
        raise Piecewise
    if any(
        piece.views[name].index.shape[1:] != pieces[0].views[name].index.shape[1:] for piece in pieces for name in names
    ):
        raise Piecewise
    views = {name: View.joined([piece.views[name] for piece in pieces], 0) for name in names}
    swapped = pieces[0].swapped
    sides = {"query": "key" if swapped else "query", "key": "query" if swapped else "key", "value": "value"}
    sources = {role: part.sources[side] for role, side in sides.items() if role in views}
    holders = _holders(sources, views)
    tokens, arrange = _arrangement(part, sources, holders, batch, time_first, bare)
    holders = {role: arrange(role, rows) for role, rows in holders.items()}
    views = {name: view.but(lambda index, name=name: arrange(name, index)) for name, view in views.items()}  # type: ignore[misc]
    query, key, value, mixed = (views[n].read() if n in views else None for n in ("query", "key", "value", "mixed"))
    assert query is not None and key is not None
    at = _fused_table(pieces, query @ key.mT, arrange) if pieces[0].fused else _replayed(views, pieces[0].base)
    return Core(query, key, value, mixed, cache(at), True, swapped, _head_sizes(part, query), views, tokens, holders)


def _scores_return(part: Attention) -> bool:
    """Whether the mixed values meet the scores again, as they do where the division by a row's sum comes last."""
    mixes = {site.mix for site in part.sites}
    scored = {value for site in part.sites for op in site.products if op not in mixes for value in op.outputs}
    for op in part.ops:
        if op not in mixes and not scored.isdisjoint(op.inputs):
            if op in part.paths["merge"]:
                return True
            scored.update(op.outputs)
    return False


def _fused(site: Site) -> _Piece:
    operands = {"query": site.queries[0], "key": site.keys[0], "value": site.value, "mixed": site.mix.outputs[0]}
    leading = site.mix.outputs[0].data.shape[:-2]

    def lay(index: Tensor) -> Tensor:
        if site.mix.kwargs.get("enable_gqa"):
            index = index.repeat_interleave(leading[-1] // index.shape[-3], -3)
        return index.expand(*leading, -1, -1).reshape(-1, *index.shape[-2:])

    return _Piece({name: View.of(value).but(lay) for name, value in operands.items()}, fused=site.mix)


def _written(site: Site) -> _Piece:
    if len(site.products) > 1 and any(op.name in JOINS | WRITES | MAXIMA - {"max", "amax"} for op in site.between):
        raise Piecewise
    products = [Product(*given) for given in zip(site.products, site.queries, site.keys, strict=True)]
    if not all(product.pairs for product in products):
        raise Unpaired("This product sums over an axis of the queries or of the keys alone.", site.scores)
    laid = [product.view("result", product.shared, product.rows, product.columns) for product in products]
    if len({view.index.numel() for view in laid}) > 1:
        raise Piecewise
    queries = [p.view("first", p.shared, p.rows, p.inner) for p in products]
    keys = [p.view("second", p.shared, p.columns, p.inner) for p in products]
    if len({view.index.shape[:2] for view in queries}) > 1:
        raise Piecewise
    groups, rows, columns = laid[0].index.shape
    tags = {view.values[0]: view.index.flatten().argsort().view(tuple(view.values[0].data.shape)) for view in laid}
    follow(tags, site.between)

    def by_tags(value: Value | None) -> View | None:
        flat = tags[value].flatten() if value in tags else torch.zeros(0)
        order = flat.argsort()[(flat < 0).sum() :]
        whole = len(order) == groups * rows * columns and torch.equal(flat[order], torch.arange(len(order)))
        return View((value,), order.view(groups, rows, columns)) if whole and value else None

    bend = next((op for op in site.between if op.name in EXPONENTIALS | MAXIMA), None)
    softmax = next((op.outputs[0] for op in site.between if op.name == "softmax"), None)
    scores = by_tags(_before_softmax(site, bend))
    weights = by_tags(site.weights) or by_tags(softmax)
    if scores is None or weights is None:
        raise Piecewise
    views = {"query": View.joined(queries, 2), "key": View.joined(keys, 2), "scores": scores, "weights": weights}
    piece = _Piece(views, base=math.log(2) if any(op.name == "exp2" for op in site.between) else 1.0)
    if weights.values[0] is site.weights:
        _read_mix(site, piece, tags[site.weights])
    return piece


def _before_softmax(site: Site, bend: Op | None) -> Value | None:
    made = {value for op in site.steps for value in op.outputs}
    return site.weights if bend is None else next((value for value in bend.inputs if value in made), None)


def _read_mix(site: Site, piece: _Piece, tags: Tensor) -> None:
    """The axis that is summed against the values is that of the keys, whichever operand they were."""
    assert site.weights is not None
    mix = Product(site.mix, site.weights, site.value)
    if not mix.pairs:
        raise Unpaired("This product does not pair each weight with the value of its key.", site.mix)
    outer = mix.shared + mix.rows
    seen = tags.flatten()[mix.view("first", outer, mix.inner).index]
    views = piece.views
    straight = torch.arange(views["scores"].index.numel()).view(views["scores"].index.shape)
    for piece.swapped, wanted in ((False, straight), (True, straight.mT)):
        if seen.shape == wanted.flatten(0, 1).shape:
            order = seen[:, 0].argsort()[wanted[..., 0].flatten().argsort().argsort()]
            if torch.equal(seen[order], wanted.flatten(0, 1)):
                break
    else:
        raise Unpaired("The weights are rearranged before they meet the values.", site.mix)
    if piece.swapped:
        views["query"], views["key"] = views["key"], views["query"]
        views.update({name: views[name].but(lambda index: index.mT) for name in ("scores", "weights")})
    rows = order.view(wanted.shape[:2])
    per_group = math.prod(mix.sizes[axis] for axis in mix.rows)
    views["value"] = mix.view("second", mix.shared, mix.inner, mix.columns).but(lambda i: i[rows[:, 0] // per_group])
    views["mixed"] = mix.view("result", outer, mix.columns).but(lambda index: index[rows])


def _holders(sources: dict[str, Value], views: dict[str, View]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for source in set(sources.values()):
        roles = [role for role in sources if sources[role] is source]
        targets = list({value for role in roles for value in views[role].values})
        known = dict(zip(targets, owners([source], [rows_of(source)], targets), strict=True))
        found |= {role: views[role].read(known).long() for role in roles}
    return found


def _arrangement(
    part: Attention, sources: dict[str, Value], holders: dict[str, Tensor], batch: int, time_first: bool, bare: bool
) -> tuple[dict[str, Tokens], Callable[[str, Tensor], Tensor]]:
    """How each source's rows are sequences, and a function from groups to (samples, heads)."""
    options = {role: readings(source, 0 if bare else batch, time_first) for role, source in sources.items()}
    count = 1 if len(part.sites) > 1 and not bare else min(map(len, options.values()))
    ways = [
        ({role: found[at] for role, found in options.items()}, last) for at in range(count) for last in (True, False)
    ]
    rows = holders["query"].shape[1]
    ways = [(tokens, last) for tokens, last in ways if rows % tokens["query"].length == 0]
    scored = [(_in_place(tokens, holders, last), tokens, last) for tokens, last in ways]
    perfect = next((way for way in scored if way[0]), None)
    usual = options["query"][0]
    if perfect is None and len(part.sites) == 1:
        _refuse_other_axes(part, usual.look_up(usual.position, holders["query"]))
    if perfect is None and (not ways or ways[0][0]["query"] is not usual):
        raise Piecewise
    _, tokens, last = perfect or scored[0]
    times, keys = rows // tokens["query"].length, holders["key"].shape[1]
    if keys > tokens["key"].length and (holders["key"][:, tokens["key"].length :] == NOBODY).all():
        keys = tokens["key"].length  # the empty slots of a cache
    samples = tokens["query"].samples
    order = _sample_of_groups(tokens, holders).repeat_interleave(times)
    if not torch.equal(order.bincount(minlength=samples), torch.full((samples,), len(order) // samples)):
        raise Piecewise

    def arrange(name: str, laid: Tensor) -> Tensor:
        if name in ("key", "value"):
            laid = laid[:, :keys].repeat_interleave(times, 0)
        else:
            laid = _unfolded(laid[..., :keys] if name in ("scores", "weights") else laid, times, last)
        return laid[order.argsort(stable=True)].unflatten(0, (batch if bare and samples % batch == 0 else samples, -1))

    return tokens, arrange


def _unfolded(laid: Tensor, times: int, last: bool) -> Tensor:
    """Heads that share their keys may stand in one long list of queries, before or after the tokens."""
    return (laid.unflatten(1, (times, -1)) if last else laid.unflatten(1, (-1, times)).transpose(1, 2)).flatten(0, 1)


def _in_place(tokens: dict[str, Tokens], holders: dict[str, Tensor], last: bool) -> bool:
    """Whether row i of the queries, and of the keys, is from position i."""
    for role in ("query", "key"):
        at = tokens[role].look_up(tokens[role].position, holders[role])
        at = _unfolded(at, at.shape[1] // tokens[role].length, last) if role == "query" else at
        if not ((at == torch.arange(at.shape[1])[:, None]) | (at < 0)).all():
            return False
    return True


def _refuse_other_axes(part: Attention, positions: Tensor) -> None:
    """`positions` are those of the queries' entries: (groups, rows, channels)."""
    scores, known = part.sites[0].scores, bool((positions >= 0).all())
    if known and positions.shape[1] > 1 and (positions == positions[:, :1]).all() and positions.unique().numel() > 1:
        raise Unpaired("This product compares heads or channels with one another, and not tokens.", scores)


def _sample_of_groups(tokens: dict[str, Tokens], holders: dict[str, Tensor]) -> Tensor:
    samples, groups = tokens["query"].samples, len(holders["query"])
    for role, rows in holders.items():
        found = tokens[role].look_up(tokens[role].sample, rows).flatten(1)
        most = found.amax(1)
        if (most >= 0).all() and ((found == most[:, None]) | (found < 0)).all():
            return most
    return torch.arange(groups) * samples // groups


def _replayed(views: dict[str, View], base: float) -> Callable[[float], Table]:
    queries = views["query"].values
    held = [value for name in ("key", "value") if name in views for value in views[name].values if value not in queries]
    targets = [*views["scores"].values, *views["weights"].values]
    replay = Replay([*queries, *dict.fromkeys(held)], targets)

    def at(times: float) -> Table:
        given = [value.data * times if value in queries else value.data for value in replay.sources]
        known = None if times == 1 else dict(zip(targets, replay(*given), strict=True))
        return views["scores"].read(known) * base, views["weights"].read(known)

    return at


def _fused_table(
    pieces: list[_Piece], products: Tensor, arrange: Callable[[str, Tensor], Tensor]
) -> Callable[[float], Table]:
    """A fused call is judged by its arguments."""
    scales, biases = [], []
    for op in (piece.fused for piece in pieces if piece.fused):
        shape = (*op.outputs[0].data.shape[:-1], op.args[1].data.shape[-2])
        bias, mask = torch.zeros(shape, dtype=torch.float64), op.kwargs.get("attn_mask")
        if mask is not None:
            bias = bias + (numbers(mask.data) if mask.is_real else numbers(mask.data).log())
        if op.kwargs.get("is_causal"):
            bias = bias + torch.ones(shape[-2:], dtype=torch.float64).tril().log()
        scale = op.kwargs.get("scale")
        scale = op.args[0].data.shape[-1] ** -0.5 if scale is None else float(getattr(scale, "data", scale))
        biases.append(bias.reshape(-1, *shape[-2:]))
        scales.append(torch.full_like(biases[-1], scale))
    scaled, bias = products * arrange("scores", torch.cat(scales)), arrange("scores", torch.cat(biases))
    return lambda times: (scaled * times + bias, (scaled * times + bias).softmax(-1).nan_to_num())


def _head_sizes(part: Attention, query: Tensor) -> tuple[int, ...]:
    """Latent attention may fold the keys' last layer into the queries. Its head size is the one before that."""
    size, site = query.shape[-1], part.sites[0]
    if len(site.products) < 2:
        return (size,)
    folded = [op for op in part.projections["query"] if op.live_inputs[0].data.ndim > 3]
    return (size, *(size - op.outputs[0].data.shape[-1] + op.live_inputs[0].data.shape[-1] for op in folded))
