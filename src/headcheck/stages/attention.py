"""Finds attention: a product of two inputs whose result weights a third, with all that serves only that product."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ..tracing import Call, Op, Value
from .ops import (
    EXPONENTIALS,
    LAYOUT,
    before_layout,
    factor,
    flowing_into,
    in_order,
    is_bias,
    is_lookup,
    is_product,
    is_projection,
    reads_of,
)
from .parts import Attention, Norm, Site

ROLES = ("query", "key", "value")


def find_sites(ops: list[Op]) -> list[Site]:
    sites = []
    scored: dict[Value, frozenset[Op]] = {}  # the values that come from scores and have not met the values yet
    for op in ops:
        carriers = [value for value in op.inputs if value in scored]
        if op.name == "sdpa" and op.outputs[0].size and all(value.live for value in op.args[:3]):
            sites.append(Site([op], op, [op.args[0]], [op.args[1]], op.args[2]))
        elif is_product(op) and (weights := next((v for v in factors_of(op) if v in scored), None)):
            sites.append(_site(op, weights, scored))
        elif is_product(op):
            scored[op.outputs[0]] = frozenset([op]).union(*(scored[value] for value in carriers))
        elif carriers and (not is_projection(op) or _mixes_heads(op)):
            scored.update(dict.fromkeys(op.outputs, frozenset().union(*(scored[value] for value in carriers))))
    return sites


def factors_of(product: Op) -> list[Value]:
    """The two that are multiplied. `baddbmm` takes a term to add before them."""
    return product.live_inputs[-2:]


def _mixes_heads(op: Op) -> bool:
    """A layer over the scores of all heads keeps a table of queries by keys in each."""
    before, after = op.live_inputs[0].data, op.outputs[0].data
    return bool(before.ndim == after.ndim == 4 and before.shape == after.shape)


def _site(mix: Op, weights: Value, scored: dict[Value, frozenset[Op]]) -> Site:
    products = in_order(scored[weights])
    value = next((other for other in factors_of(mix) if other is not weights), weights)
    queries, keys = (list(side) for side in zip(*map(factors_of, products), strict=True))
    if queries[0].origins == value.origins != keys[0].origins:  # the keys stand first in the product
        queries, keys = keys, queries
    between: set[Op] = set()
    waiting = [weights]
    while waiting:
        op = waiting.pop().op
        if op is not None and op not in between:
            between.add(op)
            waiting += [read for read in op.inputs if read in scored]
    return Site(products, mix, queries, keys, value, weights, in_order(between - set(products)))


@dataclass
class _Search:
    ops: list[Op]
    norms: list[Norm]
    stop: set[Value]  # the outputs of parts, where a source ends
    taken: set[Op] = field(default_factory=set)  # by earlier attention layers


def find_attentions(sites: list[Site], ops: list[Op], norms: list[Norm], stop: set[Value]) -> list[Attention]:
    """Group the sites that work side by side on one input. Each layer's output is added to `stop`."""
    groups: list[list[Site]] = []
    for site in sites:
        if groups and _origin(site) is _origin(groups[-1][0]) and not _follows(site, groups[-1][0]):
            groups[-1].append(site)
        else:
            groups.append([site])
    found, search = [], _Search(ops, norms, stop)
    for group in groups:
        found.append(_attention(group, search))
        stop.add(found[-1].output)
        search.taken.update(found[-1].ops)
    return found


def _follows(site: Site, earlier: Site) -> bool:
    return earlier.mix in flowing_into(site.keys, {_origin(earlier)})


def _origin(site: Site) -> Value:
    """What the first projection on the way to its queries reads."""
    value = site.queries[0]
    while value.op is not None and reads_of(value.op) and not is_projection(value.op):
        value = reads_of(value.op)[0]
    return before_layout(value.op.live_inputs[0]) if value.op and is_projection(value.op) else value


def _attention(sites: list[Site], search: _Search) -> Attention:
    core = in_order(op for site in sites for op in (*site.steps, site.mix))
    operands = {role: [value for site in sites for value in site.operands(role)] for role in ROLES}
    made = {value for op in core for value in op.outputs}
    needed = [value for op in core for value in reads_of(op) if value not in made]
    nearest, inputs = _nearest_projections(needed, search)
    home = _home([*nearest, *core])
    inputs = _common_inputs(inputs, home, search)
    ends = inputs | {value for op in search.taken for value in op.outputs}
    ends |= {op.outputs[0] for op in flowing_into(needed, ends) if is_lookup(op)}
    before = flowing_into(needed, ends)
    part = Attention(needed[0], needed[0], [], sites)
    for role, values in operands.items():
        _read_role(part, role, values, inputs, ends)
    after = _after_mixing(core, before, inputs, home, search)
    mixed = _descendants([site.mix for site in sites], after)
    part.projections["out"] = [op for op in mixed if is_projection(op)]
    projected = {*part.projections["out"], *_descendants(part.projections["out"], mixed)}
    part.paths["merge"] = [op for op in mixed if op not in projected]
    part.source, part.output = part.sources["query"], (mixed or [sites[-1].mix])[-1].outputs[0]
    part.ops = in_order([*before, *core, *after])
    return part


def _nearest_projections(needed: list[Value], search: _Search) -> tuple[list[Op], set[Value]]:
    """Walk back, the latest step first, so that what one role projects ends the walk for the others too."""
    projections: list[Op] = []
    inputs: set[Value] = set()
    waiting = {value for value in needed if value.live}
    while waiting:
        value = max(waiting, key=lambda value: value.age)
        waiting.remove(value)
        op = value.op
        if value in inputs or op is None or op in search.taken or is_lookup(op):
            continue
        if is_projection(op):
            projections.append(op)
            inputs.add(before_layout(op.live_inputs[0], search.stop))
        else:
            waiting.update(reads_of(op))
    return projections, inputs


def _home(ops: list[Op]) -> Call:
    """The innermost call that holds all these steps."""
    calls = [*ops[-1].call.outwards()]
    return next((call for call in calls if all(map(call.holds, ops))), calls[-1] if calls else ops[-1].call)


def _common_inputs(inputs: set[Value], home: Call, search: _Search) -> set[Value]:
    """Latents and adapters come from the layer's one input by steps of their own. Go back to the fewest inputs."""
    best, frontier = inputs, set(inputs)
    normed = {norm.ops[0]: before_layout(norm.source, search.stop) for norm in search.norms}
    passed: set[Op] = set()
    while len(frontier) > 1:
        value = max(frontier, key=lambda value: value.age)
        op = value.op
        if op is None or op in search.taken or is_lookup(op) or op.index < home.start:
            break
        frontier = frontier - {value} | set(reads_of(op))
        passed.add(op)
        roots = {before_layout(value, search.stop) for value in frontier}
        if len(roots) < len(best) and not any(normed.get(step) in roots for step in passed):
            best = roots
    return best


def _read_role(part: Attention, role: str, operands: list[Value], inputs: set[Value], ends: set[Value]) -> None:
    steps = flowing_into(operands, ends)
    made = {value for op in steps for value in op.outputs}
    reads = [value for value in (*operands, *(v for op in steps for v in reads_of(op))) if value not in made]
    reads = sorted(dict.fromkeys(reads), key=lambda value: (value not in inputs, -value.age))
    part.sources[role], part.borrowed[role] = reads[0], reads[1:]
    projected = {value for op in steps if is_projection(op) for value in op.outputs}
    part.paths[role] = flowing_into(operands, ends | projected)
    used = {*operands, *(value for op in part.paths[role] for value in op.inputs)}
    part.projections[role] = [op for op in steps if is_projection(op) and op.outputs[0] in used]


def _descendants(starts: list[Op], ops: Iterable[Op]) -> list[Op]:
    reached, found = {value for op in starts for value in op.outputs}, []
    for op in ops:
        if not reached.isdisjoint(op.inputs):
            reached.update(op.outputs)
            found.append(op)
    return found


def _after_mixing(core: list[Op], before: list[Op], inputs: set[Value], home: Call, search: _Search) -> list[Op]:
    """The steps that join the heads, gate them and project them. A norm counts only before an output projection."""
    in_norms = {op for norm in search.norms for op in norm.ops}
    own = {op for op in in_norms if home.holds(op)}
    after = _Onwards(core, before, inputs, search).follow(in_norms - own)
    if own.intersection(after) and not any(map(is_projection, after)):
        after = _Onwards(core, before, inputs, search).follow(in_norms)
    return after


class _Onwards:
    def __init__(self, core: list[Op], before: list[Op], inputs: set[Value], search: _Search) -> None:
        self.core, self.inputs, self.taken = set(core), inputs, search.taken
        self.later = [op for op in search.ops if op.index > core[0].index]
        made = (value for op in before for value in op.outputs)
        self.known = {value for value in made if before_layout(value, inputs) not in inputs}  # such as the values
        self.mixed = {value for op in core for value in op.outputs}
        self.projected: set[Value] = set()

    def follow(self, barred: set[Op]) -> list[Op]:
        after: list[Op] = []
        for op in self.later:
            reads = set(reads_of(op))
            own = reads & self.mixed | reads & self.projected
            if not own or op in barred or op in self.core:
                continue
            gate = self._gate(op, reads - own - self.known)
            if gate is None:
                continue
            if reads & self.projected:
                stays = op.name in LAYOUT or op.name in ("add", "sum") or bool(gate) or self._rejoins(op)
                self.projected.update(op.outputs if stays else ())
            elif is_projection(op):
                stays = not _is_activated(op, self.later)
                self.projected.update(op.outputs if stays else ())
            else:
                stays = True
                self.mixed.update(op.outputs)
            after += [*gate, op] * stays
        return in_order(after)

    def _gate(self, op: Op, others: set[Value]) -> list[Op] | None:
        """The steps that make what else it reads from the layer's input, or None if it joins the stream."""
        if not others:
            return []
        steps = flowing_into(others, self.inputs | self.known)
        plain = any(before_layout(value, self.inputs) in self.inputs for value in others)
        foreign = any(step in self.taken or step in self.core or is_lookup(step) for step in steps)
        return steps if op.name == "mul" and steps and not plain and not foreign else None

    def _rejoins(self, start: Op) -> bool:
        """Whether it is a step of a low-rank adapter, whose result is added to the output projection's."""
        if not is_projection(start) and factor(start) is None:
            return False
        side = set(start.outputs)
        for op in self.later:
            reads = set(reads_of(op))
            if op.index > start.index and reads & side:
                if op.name == "add" and reads - side:
                    return all(self._is_projected(value) for value in reads - side)
                if not (op.name in LAYOUT or is_projection(op) or factor(op) is not None):
                    return False
                side.update(op.outputs)
        return False

    def _is_projected(self, value: Value) -> bool:
        op = before_layout(value).op
        return value in self.projected or (op is not None and is_projection(op) and op.live_inputs[0] in self.mixed)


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
        straight = op.name in LAYOUT or is_bias(op) or (op.name in ("mul", "div") and len(op.live_inputs) == 1)
        (linear if reads <= linear and straight else bent).update(op.outputs)
    return False
