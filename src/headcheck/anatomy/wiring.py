"""Reads how the parts are joined: where each norm stands, and what each shortcut carries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ..tracing import Op, Value
from .ops import before_layout
from .parts import Anatomy, Attention, FeedForward, Norm, Projection
from .sums import Sum, Sums, plus

Sublayer = Attention | FeedForward


@dataclass
class Step:
    """One sublayer with its norms: post(shortcut + branch(sublayer(pre(input))))."""

    part: Sublayer
    pre: Norm | None = None
    branch: Norm | None = None
    post: Norm | None = None
    shortcut: str = "stream"  # or "none", "normed" (the output of `pre`), "stale" (the stream a step or two earlier)
    parallel: bool = False  # it reads what the step before it read
    cross: bool = False  # it should take its keys and values from the memory
    memory_norm: Norm | None = None
    wrong_source: bool = False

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

    entry: Sum
    lead: Norm | None = None
    steps: list[Step] = field(default_factory=list)
    final: Norm | None = None
    end: Sum = field(default_factory=dict)
    complete: bool = False  # if not, `steps` is as far as it could be followed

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
    head_scale: float = 1.0
    squashed: str = ""  # "softmax" or "log_softmax", if one follows the head
    lost_at: Op | None = None  # the first step that fits no known wiring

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


def wire(anatomy: Anatomy) -> Wiring:
    """The reading with the fewest slips. The trace's inputs are called "x" and, if there is one, "memory"."""
    sums, inputs = Sums(anatomy), anatomy.trace.inputs
    sublayers = anatomy.sublayers
    encoding = [part for part in sublayers if anatomy.embeddings and "x" not in part.output.origins]
    wiring = Wiring(Chain({}))
    memory = {inputs["memory"]: 1.0} if "memory" in inputs else None
    if encoding:
        reader = _Reader(anatomy, sums, encoding, None)
        wanted = [sums.of(part.sources["key"]) for part in anatomy.attentions if part not in encoding]
        wiring.encoder = reader.read([terms for terms in wanted if all("x" not in v.origins for v in terms)][:1])
        wiring.lost_at, memory = reader.lost_at, wiring.encoder.end
    end = _read_head(anatomy, sums, wiring) if anatomy.embeddings else anatomy.output
    reader = _Reader(anatomy, sums, [part for part in sublayers if part not in encoding], memory)
    wiring.main = reader.read([sums.of(end)], end)
    wiring.lost_at = wiring.lost_at or reader.lost_at
    return wiring


def _read_head(anatomy: Anatomy, sums: Sums, wiring: Wiring) -> Value:
    """Note the layer that scores the vocabulary, and return the value that it reads."""
    value = before_layout(anatomy.output, sums.parts)
    if value.op is not None and value.op.name in ("softmax", "log_softmax"):
        wiring.squashed, value = value.op.name, value.op.inputs[0]
    (term, times), *others = sums.of(value).items()
    head = sums.parts.get(term)
    if others or not isinstance(head, Projection):
        return anatomy.output
    wiring.head, wiring.head_scale = head, times
    (inner, times), *others = sums.of(head.source).items()
    if not others and times != 1.0:  # scaled before the head, not after it
        wiring.head_scale *= times
        return inner
    return head.source


class _Reader:
    """Tries every way in which a sublayer may sit in the stream, and keeps those that the next one agrees with."""

    def __init__(self, anatomy: Anatomy, sums: Sums, parts: list[Sublayer], memory: Sum | None) -> None:
        self.sums, self.parts, self.memory = sums, parts, memory
        self.norms = [(norm, sums.of(norm.source)) for norm in anatomy.norms]
        self.in_model = bool(anatomy.embeddings)
        self.input = anatomy.trace.inputs["x"]
        self.furthest: list[Step] = []
        self.lost_at: Op | None = None

    def read(self, ends: list[Sum], end: Value | None = None) -> Chain:
        entry = self._entry() if self.in_model and self.parts else {self.input: 1.0}
        readings = []
        for lead in [None, *self._norms_of(entry)] if self.in_model else [None]:
            for steps, stream in self._follow([], {lead.output: 1.0} if lead else entry, ()):
                for final in [None, *self._norms_of(stream)]:
                    last = {final.output: 1.0} if final else stream
                    if (
                        last in ends
                        or any(self._norm_of_that(terms, last) for terms in ends if end is None)
                        or not ends
                    ):
                        readings.append(Chain(entry, lead, steps, final, last, complete=True))
        if readings:
            return min(readings, key=self._oddness)
        stuck = self.parts[len(self.furthest)].source if len(self.furthest) < len(self.parts) else end
        self.lost_at = self._blame(stuck or self.parts[-1].output)
        return Chain(entry, steps=self.furthest, end=ends[0] if ends else {})

    def _oddness(self, chain: Chain) -> int:
        slips = sum(step.shortcut != "stream" or step.wrong_source for step in chain.steps)
        bare = sum(step.placement == "none" for step in chain.steps)
        stray = chain.final is not None and not self.in_model
        return 10 * slips + 11 * bare + 3 * (chain.placement == "mixed") + bool(chain.lead) + 2 * stray

    def _entry(self) -> Sum:
        terms = self.sums.of(self.parts[0].source)
        while isinstance(norm := self.sums.only(terms), Norm):
            terms = self.sums.of(norm.source)
        return terms

    def _norms_of(self, terms: Sum) -> list[Norm]:
        return [norm for norm, reads in self.norms if reads == terms]

    def _norm_of_that(self, terms: Sum, source: Sum | None) -> Norm | None:
        norm = self.sums.only(terms)
        return norm if isinstance(norm, Norm) and self.sums.of(norm.source) == source else None

    def _follow(self, steps: list[Step], stream: Sum, past: tuple[Sum, ...]) -> Iterator[tuple[list[Step], Sum]]:
        if len(steps) > len(self.furthest):
            self.furthest = steps
        if len(steps) == len(self.parts):
            yield steps, stream
            return
        part = self.parts[len(steps)]
        step = self._entered(part, steps, stream, past[0] if past else None)
        if step is None:
            return
        normed = {step.pre.output: 1.0} if step.pre else None
        shortcuts = [("stream", stream), ("none", {}), *(("stale", earlier) for earlier in past), ("normed", normed)]
        for branch in [None, *self._norms_of({part.output: 1.0})]:
            for name, carried in shortcuts:
                if carried is None or (branch and name == "none"):
                    continue
                joined = plus(carried, {(branch or part).output: 1.0})
                for post in [None] if step.pre or branch else [*self._norms_of(joined), None]:
                    taken = replace(step, branch=branch, post=post, shortcut=name)
                    yield from self._follow(
                        [*steps, taken], {post.output: 1.0} if post else joined, (stream, *past[:1])
                    )

    def _entered(self, part: Sublayer, steps: list[Step], stream: Sum, earlier: Sum | None) -> Step | None:
        """How a sublayer reads the stream, or None if it reads something else."""
        step = Step(part)
        reads = [self.sums.of(part.source)]
        if isinstance(part, Attention):
            reads = [self.sums.of(source) for source in part.sources.values()]
            norms = [self._norm_of_that(terms, self.memory) for terms in reads]
            remote = [terms == self.memory or norm is not None for terms, norm in zip(reads, norms, strict=True)]
            second = bool(steps) and isinstance(steps[-1].part, Attention)
            step.cross = self.memory is not None and (second or any(remote))
            step.wrong_source = step.cross and remote != [False, True, True]
            step.memory_norm = norms[-1]
            reads = [terms for terms, away in zip(reads, remote, strict=True) if not away] or [stream]
        may_be_parallel = bool(steps) and not steps[-1].parallel and type(steps[-1].part) is not type(part)
        for source in [stream, earlier] if may_be_parallel else [stream]:
            step.parallel, step.pre = source is not stream, self._norm_of_that(reads[0], source)
            if all(terms == (reads[0] if step.pre else source) for terms in reads):
                return step
        return None

    def _blame(self, value: Value) -> Op | None:
        """The step that made a value which fits no wiring: something that is no sum, or else the sum itself."""
        terms = self.sums.of(value)
        while isinstance(norm := self.sums.only(terms), Norm):
            value, terms = norm.source, self.sums.of(norm.source)
        odd = [term.op for term in terms if term.live and term.op and term not in self.sums.parts]
        return odd[0] if odd else value.op or self.parts[0].ops[0] if self.parts else value.op
