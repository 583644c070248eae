"""Turns the parts found in a trace of one token into the oracle's layers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..forms.embed import FEWEST_POSITIONS
from ..forms.norm import Statistics, statistics_of
from ..forms.waves import Sinusoid
from ..harness.case import CONTEXTS
from ..harness.errors import Unbound
from ..harness.weights import as_tensor
from ..stages import Anatomy, Attention, Chain, FeedForward, Norm, Projection, Site, Wiring
from ..stages.ops import is_projection
from ..stages.parts import weights_in
from ..tracing import Value, tensor
from .attention import AttentionLayer, Style
from .layers import FeedForwardLayer, Linear, NormLayer
from .matrices import read_linear
from .network import EmbeddingLayer, Network, Stack, Sublayer
from .positions import LearnedPositions


@dataclass
class Choices:
    """The valid choices that take more than one token to see. They are found once, and hold at every size."""

    styles: dict[str, Style] = field(default_factory=dict)  # by role
    activation: str = "gelu"
    gate: int = 0  # of the two halves of a gated feed-forward, the one that is activated
    sinusoid: Sinusoid = field(default_factory=Sinusoid)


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
        role = wiring.role_of(step.part)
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
        return site.scores.outputs[0].size // max(site.keys[0].size // site.queries[0].size, 1)  # keys may be padded
    return site.queries[0].size // int(site.queries[0].data.shape[-1])


def read_attention(part: Attention) -> AttentionLayer:
    if not all(part.projections[role] for role in part.sources):
        raise Unbound("Its queries, keys and values do not each come from a projection.")
    heads = sum(map(heads_at, part.sites))
    mixed = [site.mix.outputs[0] for site in part.sites]
    linears = {role: _read_role(part, role) for role in part.sources}
    key = _for_every_head(linears["key"], heads, len(linears["query"].index) // heads)
    value = _for_every_head(linears["value"], heads, sum(output.size for output in mixed) // heads)
    out = read_linear(mixed, [part.output]) if part.projections["out"] else None
    return AttentionLayer(heads, linears["query"], key, value, out)


def _read_role(part: Attention, role: str) -> Linear:
    """A second linear layer may stand before a role's own, as one does before `nn.MultiheadAttention`."""
    source, operands = part.sources[role], [site.operands(role)[0] for site in part.sites]
    if all(op in part.projections[role] for op in part.making(role) if is_projection(op)):
        return read_linear([source], operands)
    middle = part.projections[role][0].live_inputs[0]
    linear = read_linear([middle], operands)
    linear.first = read_linear([source], [middle])
    return linear


def _for_every_head(linear: Linear, heads: int, size: int) -> Linear:
    """Drop the empty slots of a fixed-size cache, and repeat grouped heads that the product would broadcast."""
    rows = linear.index.any(dim=1).nonzero()[:, 0]
    if not size or not len(rows) or len(rows) % size or heads % (len(rows) // size):
        raise Unbound("Its keys or values do not divide into the same heads as its queries.")
    return linear.rows(rows.view(-1, size).repeat_interleave(heads * size // len(rows), dim=0).flatten())


def _linear(projection: Projection) -> Linear:
    return read_linear([projection.source], [projection.output])


def read_feed_forward(part: FeedForward, choices: Choices) -> FeedForwardLayer:
    if part.down is None:
        raise Unbound("Its feed-forward is neither two layers nor a gated pair.")
    ups, down = [_linear(up) for up in part.ups], _linear(part.down)
    hidden = down.index.shape[1]
    if len(ups) == 1 and len(ups[0].index) == 2 * hidden:
        ups = [ups[0].rows(slice(hidden)), ups[0].rows(slice(hidden, None))]
    if len(ups) > 2 or any(len(up.index) != hidden for up in ups):
        raise Unbound("Its feed-forward is neither two layers nor a gated pair.")
    if len(ups) == 1:
        return FeedForwardLayer(ups[0], down, choices.activation)
    return FeedForwardLayer(ups[choices.gate], down, choices.activation, ups[1 - choices.gate])


def read_norm(part: Norm) -> NormLayer:
    """The norm that it is or, if it is none, the one that it is nearest to."""
    found = statistics_of(part) or Statistics(centred=part.library or any(op.name == "sub" for op in part.ops))
    layer = NormLayer(found.centred, found.eps, unbiased=found.unbiased, eps_outside=found.eps_outside)
    for op in part.ops:
        for at, value in enumerate(value for value in op.inputs if value.learned):
            weight = as_tensor((weights_in([value.op]) if value.op else [value])[0].data)
            if op.name == "add" or at:
                layer.bias = weight
            else:
                layer.gain, layer.gain_offset = (
                    weight,
                    round(float((tensor(value.data).mean() - weight.mean()).detach())),
                )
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
