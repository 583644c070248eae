"""Turns the parts found in a trace of one token into the oracle's layers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import product

import torch
from torch import Tensor

from ..anatomy import Anatomy, Attention, Chain, FeedForward, Norm, Projection, Site, Wiring
from ..anatomy.ops import EXPONENTIALS
from ..anatomy.parts import weights_in
from ..oracle import (
    AttentionLayer,
    EmbeddingLayer,
    FeedForwardLayer,
    LearnedPositions,
    Linear,
    Network,
    NormLayer,
    Rope,
    Sinusoid,
    Stack,
    Style,
    Sublayer,
    agree,
)
from ..oracle.additive import AdditiveLayer
from ..tracing import Replay, Value, like, tensor
from .case import CONTEXTS
from .errors import Unbound
from .matrices import read_linear
from .weights import as_tensor

LARGEST_EPS = 2e-2
FEWEST_POSITIONS = 4  # a table with fewer rows holds segments


@dataclass
class Choices:
    """The valid choices that take more than one token to see. They are found once, and hold at every size."""

    styles: dict[str, Style] = field(default_factory=dict)  # by role
    activation: str = "gelu"
    gate: int = 0  # of the two halves of a gated feed-forward, the one that is activated
    sinusoid: Sinusoid = field(default_factory=Sinusoid)
    input_scale: int = 0  # of a positions part: 0 adds to its input, 1 scales that first, -1 returns the table alone
    rope: Rope = field(default_factory=Rope)  # of a rotary part that stands alone
    rows_first: bool = False  # in a table block


def role_of(wiring: Wiring, part: Attention | FeedForward) -> str:
    if wiring.encoder is not None and "x" not in part.output.origins:
        return "encoder"
    return "cross" if len(wiring.steps) > 1 and any(s.part is part and s.cross for s in wiring.steps) else "self"


def read_network(anatomy: Anatomy, wiring: Wiring, attentions: list[AttentionLayer], choices: Choices) -> Network:
    layers = dict(zip(anatomy.attentions, attentions, strict=True))
    main = _stack(anatomy, wiring, wiring.main, layers, choices)
    encoder = _stack(anatomy, wiring, wiring.encoder, layers, choices) if wiring.encoder else None
    if wiring.head is None:
        return Network(main, encoder)
    head = _linear(wiring.head)
    return Network(main, encoder, head, valid_scale(wiring.head_scale, head.index.shape[1]), wiring.squashed)


def _stack(
    anatomy: Anatomy, wiring: Wiring, chain: Chain, attentions: dict[Attention, AttentionLayer], choices: Choices
) -> Stack:
    sublayers = []
    for step in chain.steps:
        role = role_of(wiring, step.part)
        layer: AttentionLayer | FeedForwardLayer
        if isinstance(step.part, Attention):
            layer = replace(attentions[step.part], style=choices.styles.get(role, Style()))
        else:
            layer = read_feed_forward(step.part, choices)
        pre, branch, post, memory = _norms(step.pre, step.branch, step.post, step.memory_norm)
        sublayers.append(Sublayer(layer, role, pre, branch, post, memory, step.shortcut != "none", step.parallel))
    lead, final = _norms(chain.lead, chain.final)
    return Stack(sublayers, _embedding(anatomy, chain, chain is wiring.encoder, choices), lead, final)


def _norms(*parts: Norm | None) -> list[NormLayer | None]:
    return [read_norm(part) if part else None for part in parts]


def heads_at(site: Site) -> int:
    """In a trace of one token."""
    if site.scores.name in ("einsum", "tensordot"):
        return site.scores.outputs[0].size // max(site.key.size // site.query.size, 1)  # keys may be padded
    return site.query.size // int(site.query.data.shape[-1])


def read_attention(part: Attention) -> AttentionLayer:
    if not all(part.projections[role] for role in part.sources):
        raise Unbound("Its queries, keys and values do not each come from a projection.")
    heads = sum(map(heads_at, part.sites))
    mixed = [site.mix.outputs[0] for site in part.sites]
    linears = {
        role: read_linear(
            [part.feeders[role].output if role in part.feeders else source], [s.operand(role) for s in part.sites]
        )
        for role, source in part.sources.items()
    }
    for role, feeder in part.feeders.items():
        linears[role].first = _linear(feeder)
    key = _for_every_head(linears["key"], heads, len(linears["query"].index) // heads)
    value = _for_every_head(linears["value"], heads, sum(output.size for output in mixed) // heads)
    out = read_linear(mixed, [part.output]) if part.projections["out"] else None
    return AttentionLayer(heads, linears["query"], key, value, out)


def _for_every_head(linear: Linear, heads: int, size: int) -> Linear:
    """Drop the empty slots of a fixed-size cache, and repeat grouped heads that the product would broadcast."""
    rows = linear.index.any(dim=1).nonzero()[:, 0]
    if not size or not len(rows) or len(rows) % size or heads % (len(rows) // size):
        raise Unbound("Its keys or values do not divide into the same heads as its queries.")
    return linear.rows(rows.view(-1, size).repeat_interleave(heads * size // len(rows), dim=0).flatten())


def _linear(projection: Projection) -> Linear:
    return read_linear([projection.source], [projection.output])


def read_feed_forward(part: FeedForward, choices: Choices) -> FeedForwardLayer:
    assert part.down is not None
    ups, down = [_linear(up) for up in part.ups], _linear(part.down)
    hidden = down.index.shape[1]
    if len(ups) == 1 and len(ups[0].index) == 2 * hidden:
        ups = [ups[0].rows(slice(hidden)), ups[0].rows(slice(hidden, None))]
    if len(ups) > 2 or any(len(up.index) != hidden for up in ups):
        raise Unbound("Its feed-forward is neither two layers nor a gated pair, and headcheck has no formula for it.")
    if len(ups) == 1:
        return FeedForwardLayer(ups[0], down, choices.activation)
    return FeedForwardLayer(ups[choices.gate], down, choices.activation, ups[1 - choices.gate])


def read_norm(part: Norm) -> NormLayer:
    """The norm that it is or, if it is none, the one that it is nearest to."""
    if part.library:
        return _library_norm(part)
    layer = NormLayer(centred=any(op.name == "sub" for op in part.ops))
    for op in part.ops:
        for value in op.inputs:
            if value.learned and (weights := weights_in([op])) and op.name in ("mul", "add"):
                weight = as_tensor(weights[0].data)
                if op.name == "add":
                    layer.bias = weight
                else:
                    layer.gain, layer.gain_offset = weight, round(float(tensor(value.data).mean() - weight.mean()))
    return _with_statistics(part, layer)


def _library_norm(part: Norm) -> NormLayer:
    op = part.ops[0]
    if op.name not in ("layer_norm", "rms_norm"):
        return NormLayer()
    centred = op.name == "layer_norm"
    gain, bias = op.argument(2, "weight"), op.argument(3, "bias") if centred else None
    eps = op.argument(4, "eps", 1e-5) if centred else op.argument(3, "eps")
    eps = torch.finfo(part.source.data.dtype).eps if eps is None else eps
    return NormLayer(centred, eps if eps <= LARGEST_EPS else 1e-5, gain and gain.data, bias and bias.data)


def _with_statistics(part: Norm, layer: NormLayer) -> NormLayer:
    """Replay the norm, with no gain and no bias, on rows of three sizes: the smallest shows its epsilon."""
    is_gain = [layer.gain is not None and as_tensor(w.data).data_ptr() == layer.gain.data_ptr() for w in part.weights]
    neutral = [w.data * 0 + gain * (1 - layer.gain_offset) for w, gain in zip(part.weights, is_gain, strict=True)]
    replay = Replay([part.source, *part.weights], [part.output])
    row = torch.arange(1, part.source.size + 1, dtype=torch.float64).square().sin() + 0.7
    rows = row * torch.tensor([[1.0], [1e-3], [1e-6]], dtype=torch.float64)
    results = torch.stack([tensor(replay(like(x, part.source.data), *neutral)[0]).flatten() for x in rows]).double()
    for centred, unbiased, outside in product((layer.centred, not layer.centred), (False, True), (False, True)):
        smallest = rows[-1] - rows[-1].mean() * centred
        variance = float(smallest.square().sum()) / max(len(row) - unbiased, 1)
        divisor = float(smallest.norm() / results[-1].norm())
        eps = max(divisor - variance**0.5 if outside else divisor**2 - variance, 0.0)
        found = NormLayer(centred, eps, layer.gain, layer.bias, layer.gain_offset, unbiased and centred, outside)
        if eps <= LARGEST_EPS and agree(found.standardise(rows), results, 2e-5):
            return found
    return layer


def valid_scale(scale: float, width: int) -> float:
    return next((valid for valid in (width**0.5, width**-0.5) if abs(scale / valid - 1) < 1e-5), 1.0)


def _embedding(anatomy: Anatomy, chain: Chain, is_source: bool, choices: Choices) -> EmbeddingLayer | None:
    stream = "memory" if is_source else "x"
    part = next((part for part in anatomy.embeddings if stream in part.output.origins), None)
    if part is None:
        return None
    width = part.output.data.shape[-1]
    layer = EmbeddingLayer(_by_rows(part.weights[0], width), valid_scale(chain.entry.get(part.output, 1.0), width))
    for term, times in chain.entry.items():
        if not term.live:
            _add_table(layer, term, times, choices)
    return layer


def _by_rows(weight: Value, width: int) -> Tensor:
    """A table that multiplies one-hot vectors may keep its entries in columns."""
    table = as_tensor(weight.data)
    return table.T if table.ndim == 2 and table.shape[0] == width != table.shape[1] else table


def _add_table(layer: EmbeddingLayer, term: Value, times: float, choices: Choices) -> None:
    width = layer.table.shape[-1]
    tables = [_by_rows(w, width) for w in (weights_in([term.op]) if term.op else [term] if term.learned else [])]
    layer.segments += [table for table in tables if table.numel() < FEWEST_POSITIONS * width]
    learned = [table for table in tables if table.numel() >= FEWEST_POSITIONS * width]
    if learned:
        layer.positions = LearnedPositions(learned[0], _first_row(learned[0], tensor(term.data)))
    elif not tables:
        layer.positions = choices.sinusoid
    if layer.positions is not None and len(tables) < 2:
        plain = layer.positions(torch.zeros(1, dtype=torch.long), width).norm()
        times *= float(tensor(term.data).flatten()[:width].norm() / plain)
    layer.position_scale = valid_scale(times, width)


def _first_row(table: Tensor, added: Tensor) -> int:
    """Position 0 may be kept in row 1 or 2, if the table has that many rows to spare."""
    rows = table.reshape(-1, table.shape[-1])
    spare = [len(rows) - context for context in CONTEXTS if len(rows) - context in (1, 2)]
    return next((row for row in spare if torch.equal(rows[row].cpu(), added.flatten()[: rows.shape[1]])), 0)


def read_additive(anatomy: Anatomy) -> AdditiveLayer:
    """Both halves of the scoring network are affine, so replaying unit vectors through one pair gives them."""
    bend = next((op for op in anatomy.ops if op.name == "tanh"), None)
    later = [op for op in anatomy.ops if bend and op.index > bend.index]
    shift = next((op for op in later if op.name in EXPONENTIALS | {"max", "amax"}), None)
    if bend is None or shift is None or bend.inputs[0].origins != {"x", "memory"}:
        raise Unbound("It is neither dot-product attention nor additive attention in a form that headcheck knows.")
    pair = [anatomy.trace.inputs["x"], anatomy.trace.inputs["memory"]]
    return AdditiveLayer(*_affine(pair, bend.inputs[0]), _affine(bend.outputs, shift.inputs[0])[0][0])


def _affine(sources: list[Value], target: Value) -> tuple[Tensor, Tensor]:
    replay, sizes = Replay(sources, [target]), [source.size for source in sources]

    def run(x: Tensor) -> Tensor:
        pieces = (like(piece, source.data) for piece, source in zip(x.split(sizes), sources, strict=True))
        return tensor(replay(*pieces)[0]).flatten().double()

    bias = run(torch.zeros(sum(sizes)))
    return torch.stack([run(unit) - bias for unit in torch.eye(sum(sizes))], dim=1), bias
