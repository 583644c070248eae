"""Finds attention: a product of two inputs whose result weights a third."""

from __future__ import annotations

from collections.abc import Collection

from ..tracing import Op, Value
from .ops import EXPONENTIALS, LAYOUT, before_layout, is_bias, is_product, is_projection
from .parts import Attention, Site

ROLES = ("query", "key", "value")


def find_sites(ops: list[Op]) -> list[Site]:
    sites = []
    scored: dict[Value, Op] = {}  # the values that come from scores and have not met the values yet
    for op in ops:
        if op.name == "sdpa" and op.outputs[0].size:
            sites.append(Site(op, op, *op.args))
        carriers = [value for value in op.inputs if value in scored]
        if is_product(op) and carriers:
            weights, scores = carriers[0], scored[carriers[0]]
            value = next((other for other in op.live_inputs if other is not weights), weights)
            between = [step for step in ops if scores.index < step.index < op.index and _reads(step, scored, scores)]
            sites.append(Site(scores, op, scores.live_inputs[0], scores.live_inputs[1], value, weights, between))
        elif is_product(op):
            scored[op.outputs[0]] = op
        elif carriers and not is_projection(op):
            newest = max((scored[value] for value in carriers), key=lambda scores: scores.index)
            scored.update(dict.fromkeys(op.outputs, newest))
    return sites


def _reads(op: Op, scored: dict[Value, Op], scores: Op) -> bool:
    return any(scored.get(value) is scores for value in op.inputs)


def walk_back(value: Value, stop: Collection[Value] = ()) -> tuple[list[Op], list[Op], list[Value]]:
    """The projections that a value comes from, the steps since, and what it reads without any projection."""
    projections: set[Op] = set()
    steps: set[Op] = set()
    unprojected = []
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if value.op is None or value in stop:
            unprojected.append(value)
        elif is_projection(value.op):
            projections.add(value.op)
        elif value.op not in steps:
            steps.add(value.op)
            waiting += value.op.live_inputs
    return _in_order(projections), _in_order(steps), unprojected


def _in_order(ops: Collection[Op]) -> list[Op]:
    return sorted(ops, key=lambda op: op.index)


def find_attentions(sites: list[Site], ops: list[Op], in_norms: set[Op], stop: set[Value]) -> list[Attention]:
    """Group the sites that work side by side on one input. Each layer's output is added to `stop`."""
    groups: list[list[Site]] = []
    for site in sites:
        if groups and _origin(site.query) is _origin(groups[-1][0].query):
            groups[-1].append(site)
        else:
            groups.append([site])
    found = []
    for group in groups:
        found.append(_attention(group, ops, in_norms, stop))
        stop.add(found[-1].output)
    return found


def _origin(operand: Value, stop: Collection[Value] = ()) -> Value:
    if not operand.live:  # keys and values that are the same for every input
        return operand
    projections, _, unprojected = walk_back(operand)
    return before_layout(projections[0].live_inputs[0] if projections else unprojected[0], stop)


def _attention(sites: list[Site], ops: list[Op], in_norms: set[Op], stop: set[Value]) -> Attention:
    projections, paths = {}, {}
    for role in ROLES:
        walks = [walk_back(site.operand(role)) for site in sites]
        projections[role] = _in_order({op for walk in walks for op in walk[0]})
        paths[role] = _in_order({op for walk in walks for op in walk[1]})
    core = [op for site in sites for op in (site.scores, *site.between, site.mix)]
    after = _after_mixing(core, ops, in_norms)
    projections["out"] = [op for op in after if is_projection(op)]
    paths["merge"] = [op for op in after if not projections["out"] or op.index < projections["out"][-1].index]
    inside = _in_order({*core, *after, *(op for found in (*projections.values(), *paths.values()) for op in found)})
    sources = {role: _origin(sites[0].operand(role), stop) for role in ROLES}
    output = (after or [sites[-1].mix])[-1].outputs[0]
    return Attention(sources["query"], output, inside, sites, sources, projections, paths=paths)


def _after_mixing(core: list[Op], ops: list[Op], in_norms: set[Op]) -> list[Op]:
    """The steps that join the heads and project them: those that read nothing but this attention."""
    mixed = {value for op in core for value in op.outputs}
    projected: set[Value] = set()
    after = []
    start = min(op.index for op in core)
    for op in ops:
        reads = {value for value in op.live_inputs if value.size}
        if op.index <= start or not reads or op in in_norms or op in core:
            continue
        if reads <= mixed and not is_projection(op):
            mixed.update(op.outputs)
        elif (reads <= mixed and not _is_activated(op, ops)) or (
            reads <= projected and (op.name in LAYOUT or op.name in ("add", "sum"))
        ):
            projected.update(op.outputs)
        else:
            continue
        after.append(op)
    return after


def _is_activated(projection: Op, ops: list[Op]) -> bool:
    """Whether this is the first layer of a feed-forward, and so no output projection."""
    linear, bent = set(projection.outputs), set[Value]()
    for op in ops:
        reads = set(op.live_inputs)
        if op.index <= projection.index or not reads or not reads <= linear | bent:
            continue
        if is_projection(op):
            return reads <= bent
        if op.name in EXPONENTIALS or op.name.endswith("norm") or op.name in ("mean", "var", "std"):
            return False
        (linear if reads <= linear and (op.name in LAYOUT or is_bias(op)) else bent).update(op.outputs)
    return False
