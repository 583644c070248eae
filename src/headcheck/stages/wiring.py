"""Reads how the parts are joined, one sublayer at a time: where its norms stand, and what its shortcut carries."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..tracing import Op, Value
from .ops import ACTIVATIONS, LAYOUT, before_layout, factor, is_gain, reads_of
from .parts import Anatomy, Attention, FeedForward, Norm, Projection
from .sums import Sum, Sums, plus

Sublayer = Attention | FeedForward


@dataclass
class Break:
    """A place where the stream is not what the parts before it left. With `new`, something unknown takes part."""

    op: Op | None
    new: bool
    reader: Sublayer | None = None  # in place of a step: the sublayer that reads the wrong value


@dataclass
class Step:
    """One sublayer with its norms: post(shortcut + branch(sublayer(pre(input))))."""

    part: Sublayer
    pre: Norm | None = None
    branch: Norm | None = None
    post: Norm | None = None
    # "stream", "none", "normed" (the output of `pre`), "stale" (the stream a step or two earlier) or "other"
    shortcut: str = "stream"
    parallel: bool = False  # it reads what the step before it read
    cross: bool = False  # it should take its keys and values from the memory
    memory_norm: Norm | None = None
    wrong_source: bool = False
    gained: bool = False  # its branch has a learned gain

    @property
    def placement(self) -> str:
        return "pre" if self.pre else "branch" if self.branch else "post" if self.post else "none"

    @property
    def norms(self) -> list[Norm]:
        return [norm for norm in (self.pre, self.branch, self.post) if norm is not None]

    @property
    def norm_weights(self) -> list[Value]:
        return [weight for norm in self.norms for weight in norm.weights]


@dataclass
class Chain:
    """A stack of sublayers, from its first input to its last output."""

    entry: Sum  # with its factors, and its tables
    lead: Norm | None = None
    steps: list[Step] = field(default_factory=list)
    final: Norm | None = None
    breaks: list[Break] = field(default_factory=list)
    start: Value | None = None  # the value that `entry` describes

    @property
    def complete(self) -> bool:
        return not self.breaks

    @property
    def placement(self) -> str:
        placements = {step.placement for step in self.steps}
        if any(step.parallel for step in self.steps):
            return "parallel"
        return placements.pop() if len(placements) == 1 else "mixed"


@dataclass
class Wiring:
    main: Chain
    encoder: Chain | None = None
    head: Projection | None = None
    head_steps: list[Op] = field(default_factory=list)  # all others between the last norm and the output

    @property
    def head_scale(self) -> float:
        scale = 1.0
        for times in filter(None, map(factor, self.head_steps)):
            scale *= times
        return scale

    @property
    def squashed(self) -> str:
        """ "softmax" or "log_softmax", if one follows the head."""
        return next((op.name for op in self.head_steps if op.name in ("softmax", "log_softmax")), "")

    @property
    def chains(self) -> list[Chain]:
        return [self.main] if self.encoder is None else [self.encoder, self.main]

    @property
    def steps(self) -> list[Step]:
        return [step for chain in self.chains for step in chain.steps]

    @property
    def blocks(self) -> list[list[Step]]:
        """The steps, cut after each feed-forward."""
        blocks: list[list[Step]] = [[]]
        for step in self.steps:
            blocks[-1].append(step)
            blocks += [[]] * isinstance(step.part, FeedForward)
        return [block for block in blocks if block]

    def role_of(self, part: Sublayer) -> str:
        """Which masks are meant for it: "self", "cross" or "encoder"."""
        if self.encoder is not None and "x" not in part.output.origins:
            return "encoder"
        return "cross" if len(self.steps) > 1 and any(s.part is part and s.cross for s in self.steps) else "self"


def wire(anatomy: Anatomy) -> Wiring:
    """The trace's inputs are called "x" and, if there is one, "memory"."""
    sums, sublayers = Sums(anatomy), anatomy.sublayers
    encoding = [part for part in sublayers if anatomy.embeddings and "x" not in part.output.origins]
    decoding = [part for part in sublayers if part not in encoding]
    wiring = Wiring(Chain({}))
    if encoding:
        keys = [part.sources["key"] for part in anatomy.attentions if part in decoding]
        remote = [value for value in keys if "x" not in value.origins]
        wiring.encoder = _Reader(anatomy, sums, encoding).read(remote[-1] if remote else None)
    end = _read_head(anatomy, sums, wiring) if anatomy.embeddings else anatomy.output
    wiring.main = _Reader(anatomy, sums, decoding).read(end)
    return wiring


def _read_head(anatomy: Anatomy, sums: Sums, wiring: Wiring) -> Value:
    """Note the layer that scores the vocabulary, and return the value that it reads."""
    steps: list[Op] = []
    value = before_layout(anatomy.output, sums.parts)
    while value not in sums.parts and value.op is not None and len(reads_of(value.op)) == 1:
        steps.append(value.op)
        value = before_layout(value.op.live_inputs[0], sums.parts)
    head = sums.parts.get(value)
    if not isinstance(head, Projection):
        return anatomy.output
    value = head.source
    while value not in sums.parts and value.op is not None and factor(value.op) is not None:
        steps.append(value.op)
        value = before_layout(value.op.live_inputs[0], sums.parts)
    wiring.head, wiring.head_steps = head, steps[::-1]
    return value


class _Reader:
    def __init__(self, anatomy: Anatomy, sums: Sums, parts: list[Sublayer]) -> None:
        self.anatomy, self.sums, self.parts = anatomy, sums, parts
        self.in_model = bool(anatomy.embeddings) or anatomy.trace.inputs["x"].data.ndim > 3
        self.norms = [(norm, sums.of(norm.source)) for norm in anatomy.stream_norms]
        inside = {op for part in anatomy.parts for op in part.ops}
        strange = [op for op in anatomy.ops if op not in inside and op.outputs[0] in sums.of(op.outputs[0])]
        # Each sum that something reads, and whether that something is unknown.
        self.uses = [(value, False) for part in (*anatomy.stream_norms, *anatomy.sublayers) for value in _sources(part)]
        self.uses += [(part.source, True) for part in anatomy.projections] + [(anatomy.output, False)]
        self.uses += [(value, op.name not in ACTIVATIONS) for op in strange for value in reads_of(op)]
        self.chain = Chain({})
        self.may_lead = self.in_model  # a norm before the first sublayer may belong to no sublayer
        self.stream: Sum = {}
        self.past: list[Sum] = []

    def read(self, end: Value | None) -> Chain:
        start, scaled = self.anatomy.trace.inputs["x"], Sums(self.anatomy, scaled=True)
        tables: Sum = {}  # positions may be added after the embedding's norm
        if self.in_model and self.parts:
            start = self.parts[0].source
            while isinstance(norm := self.sums.only(self.sums.of(start)), Norm):
                tables |= {term: times for term, times in scaled.of(start).items() if not term.live}
                start = norm.source
        self.chain.start, self.chain.entry = start, scaled.of(start) | tables
        self.stream = self.sums.of(start)
        if end is not None:
            self.uses.insert(0, (end, False))
            self.may_lead = self.in_model or isinstance(self.sums.only(self.sums.of(end)), Norm)
        if self.parts and not any(self.parts[-1].output in terms for _, terms in self.norms):
            self.may_lead = False  # a post-norm stack ends in a norm
        for part in self.parts:
            step = self._enter(part)
            self._leave(step)
            self.chain.steps.append(step)
        if end is not None:
            norms = self._reach(end)
            self.chain.final = norms[-1] if norms else None
        return self.chain

    def _peel(self, value: Value, stream: Sum) -> list[Norm] | None:
        """The norms that lead from a stream to a value, or None if it comes from something else."""
        terms, norms = self.sums.of(value), list[Norm]()
        while terms != stream:
            norm = self.sums.only(terms)
            if not isinstance(norm, Norm):
                return None
            terms, norms = self.sums.of(norm.source), [norm, *norms]
        return norms

    def _reach(self, value: Value) -> list[Norm]:
        """As `_peel`. A value that comes from something else is noted, and is the stream from here on."""
        norms = self._peel(value, self.stream)
        if norms is None:
            norm = self.sums.only(self.sums.of(value))
            norms = [norm] if isinstance(norm, Norm) else []
            value = norms[0].source if norms else value
            self._note(value, self.sums.of(value))
            self.stream = self.sums.of(value)
        return norms

    def _enter(self, part: Sublayer) -> Step:
        step, steps, reads = Step(part), self.chain.steps, _sources(part)
        if isinstance(part, Attention) and "memory" in self.anatomy.trace.inputs and "x" in self._origins():
            remote = ["x" not in value.origins for value in reads]
            step.cross = any(remote) or (bool(steps) and isinstance(steps[-1].part, Attention))
            step.wrong_source = step.cross and remote != [False, True, True]
            norm = self.sums.only(self.sums.of(reads[-1]))
            step.memory_norm = norm if remote[-1] and isinstance(norm, Norm) and not self.in_model else None
            reads = [value for value, away in zip(reads, remote, strict=True) if not away]
        if not reads:
            return step
        beside = bool(steps) and not steps[-1].parallel and type(steps[-1].part) is not type(part)
        norms = self._peel(reads[0], self.past[0]) if beside and self._peel(reads[0], self.stream) is None else None
        step.parallel = norms is not None
        known = len(self.chain.breaks)
        norms = self._reach(reads[0]) if norms is None else norms
        for found in self.chain.breaks[known:]:
            if not found.new and any(found.op in earlier.part.ops for earlier in steps):
                found.op, found.reader = None, part
        step.pre = norms[-1] if norms else None
        if len(norms) > 1 and not step.parallel:  # one on the stream itself, and then the sublayer's own
            self.stream = {norms[-2].output: 1.0}
            self.chain.lead = self.chain.lead if steps else norms[0]
        other = next((value for value in reads if self.sums.of(value) != self.sums.of(reads[0])), None)
        if other is not None and not step.wrong_source:
            peeled = self._peel(other, self.stream)  # None where it reads what an earlier layer left
            reader = next(op for op in part.ops if other in op.inputs)
            self.chain.breaks.append(Break(reader, new=peeled is None or bool(peeled and step.pre)))
        return step

    def _origins(self) -> frozenset[str]:
        return frozenset().union(*(part.output.origins for part in self.parts))

    def _leave(self, step: Step) -> None:
        output = step.part.output
        branch = next((norm for norm, terms in self.norms if terms == {output: 1.0}), None)
        if (
            branch
            and len(self._using(output)) == 1
            and any(len(terms) > 1 for terms, _, _ in self._using(branch.output))
        ):
            step.branch, output = branch, branch.output
        if product := self._multiplied(output):
            self.chain.breaks.append(Break(product, new=False))
            self.past, self.stream = [self.stream, *self.past[:1]], {product.outputs[0]: 1.0}
            return
        uses = [(self._before(terms, output), value, new) for terms, value, new in self._using(output)]
        whole = plus(self.stream, {output: 1.0})
        joined, value, new = next((use for use in uses if use[0] == whole), uses[0] if uses else (whole, output, True))
        carried = plus(joined, {output: 1.0}, last=-1.0)
        step.shortcut = self._shortcut(step, carried)
        if step.shortcut == "normed" and self.chain.steps and self.chain.steps[-1].post:  # one more norm on the stream
            step.pre, step.shortcut = None, "stream"
        ending = (op for op in self.anatomy.ops if step.part.ops[-1].index <= op.index <= value.age)
        step.gained = any(map(is_gain, ending))
        if step.shortcut == "other" or (step.shortcut == "none" and new and value is not self.anatomy.output):
            step.shortcut = "other"
            self._note(value, joined, new)
        self.past, self.stream = [self.stream, *self.past[:1]], joined
        post = next((norm for norm, terms in self.norms if terms == joined), None)
        if post is None or any(terms != joined for terms, _, _ in self._using(output)):
            return
        if step.shortcut == "normed" and self.may_lead and not self.chain.steps:
            self.chain.lead, step.pre, step.shortcut = step.pre, None, "stream"
        # In a post-norm stack, a sublayer may bring one more norm of its own.
        amid_post = bool(self.chain.steps) and self.chain.steps[-1].post and step.part is not self.parts[-1]
        if not step.norms or amid_post:
            step.post, self.stream = post, {post.output: 1.0}

    def _multiplied(self, output: Value) -> Op | None:
        """A bare product of the stream and a branch, which then stands in for their sum."""
        for op in (op for op in self.anatomy.ops if op.name in ("mul", "div", "remainder", "pow")):
            if [self.sums.of(value) for value in op.live_inputs] == [self.stream, {output: 1.0}]:
                uses = self._using(op.outputs[0])
                is_stream = any(terms == {op.outputs[0]: 1.0} and not new for terms, _, new in uses)
                return op if is_stream and len(self._using(output)) == 1 else None
        return None

    def _using(self, term: Value) -> list[tuple[Sum, Value, bool]]:
        found = [(self.sums.of(value), value, new) for value, new in self.uses if term in self.sums.of(value)]
        return sorted({id(use[1]): use for use in reversed(found)}.values(), key=lambda use: use[1].age)

    def _before(self, terms: Sum, output: Value) -> Sum:
        """Without the branches that were computed later, such as the other half of a parallel block."""
        later = {part.output for part in (*self.parts, *self.anatomy.norms) if part.output.age > output.age}
        return {term: times for term, times in terms.items() if term not in later}

    def _shortcut(self, step: Step, carried: Sum) -> str:
        known = [("stream", self.stream), ("none", {}), *(("stale", earlier) for earlier in self.past)]
        known += [("normed", {step.pre.output: 1.0})] if step.pre else []
        return next((name for name, terms in known if terms == carried), "other")

    def _note(self, value: Value, terms: Sum, new: bool = False) -> None:
        """Blame the step that is no sum, or else the sum itself."""
        odd = [term.op for term in terms if term.op and term not in self.stream and not self._is_known(term)]
        if odd:
            self.chain.breaks.append(Break(odd[0], new or not all(map(self._only_squashes, odd))))
            return
        since = self.chain.steps[-1].part.ops[0].index if self.chain.steps else 0
        weighed = any(since < op.index <= value.age and op.name != "neg" for op in self.sums.weighing)
        normed = next(({n.output: 1.0} for n, read in self.norms if read == self.stream and n.output in terms), None)
        extra = plus(terms, normed or self.stream, last=-1.0)
        skips = bool(extra) and min(extra.values()) > 0 and self._is_long_skip(extra)
        op = value.op
        while op is not None and op.name in LAYOUT and reads_of(op):
            op = reads_of(op)[0].op
        self.chain.breaks.append(Break(op, new or weighed or skips))

    def _only_squashes(self, op: Op) -> bool:
        """An activation on the stream brings nothing new with it."""
        return op.name in ACTIVATIONS and all(t.op is None or self._is_known(t) for t in self.sums.of(op.inputs[0]))

    def _is_long_skip(self, extra: Sum) -> bool:
        """An earlier layer's stream, as in a U-Net. A block's own input, added again, is a doubled shortcut."""
        latest = self.parts[len(self.chain.steps)].output if len(self.chain.steps) < len(self.parts) else None
        extra = {term: times for term, times in extra.items() if term is not latest}
        return bool(extra) and extra not in (self.stream, *self.past) and len(self.chain.steps) > 2

    def _is_known(self, term: Value) -> bool:
        return term in self.sums.parts and not isinstance(self.sums.parts[term], Projection)


def _sources(part: Norm | Sublayer) -> list[Value]:
    return list(part.sources.values()) if isinstance(part, Attention) else [part.source]
