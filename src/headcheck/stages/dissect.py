"""Cuts a trace into norms, attention layers, token maps, embeddings and lone projections."""

from __future__ import annotations

from ..tracing import Trace, Value
from .attention import find_attentions, find_sites
from .norms import find_norms
from .ops import flowing_into, is_lookup, is_projection
from .parts import Anatomy, Attention, Embedding
from .token_maps import Finder


def dissect(trace: Trace, output: Value) -> Anatomy:
    ops = flowing_into([output])
    sites = find_sites(ops)
    norms = find_norms(trace, ops, {op for site in sites for op in site.between})
    embeddings = [Embedding(op.live_inputs[0], op.outputs[0], [op]) for op in ops if is_lookup(op)]
    stop = {part.output for part in (*norms, *embeddings)}
    attentions = find_attentions(sites, ops, norms, stop)
    token_maps, lone = Finder(trace, ops, norms, attentions, stop).find()
    return Anatomy(trace, output, ops, norms, attentions, token_maps, embeddings, lone)


def calls_of(part: Attention, anatomy: Anatomy) -> list[Attention]:
    """One layer that is called on several pieces of a sequence, as a layer for each call. Empty if it is not that."""
    calls = list(dict.fromkeys(site.mix.call for site in part.sites))
    pieces = [[op for op in part.ops if call.holds(op)] for call in calls]
    if len(calls) < 2 or not all(any(map(is_projection, ops)) for ops in pieces):
        return []
    stop = {value for call in calls for value in call.values.values()}
    return [one for ops in pieces for one in find_attentions(find_sites(ops), ops, anatomy.norms, stop)]
