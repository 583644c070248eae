"""The parts that a trace is cut into. Each reads `source` and makes `output`."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..tracing import Op, Trace, Value, ancestors


@dataclass(eq=False)
class Part:
    source: Value
    output: Value
    ops: list[Op]

    @property
    def weights(self) -> list[Value]:
        return weights_in(self.ops)


@dataclass(eq=False)
class Norm(Part):
    library: bool = False  # PyTorch's own


@dataclass(eq=False)
class Embedding(Part):
    pass


@dataclass(eq=False)
class Projection(Part):
    """One linear layer with its bias."""


@dataclass(eq=False)
class FeedForward(Part):
    ups: list[Projection] = field(default_factory=list)
    down: Projection | None = None


@dataclass(eq=False)
class Site:
    """One place where scores are made and values are mixed. For a fused call the two are one operation."""

    scores: Op
    mix: Op
    query: Value
    key: Value
    value: Value
    weights: Value | None = None
    between: list[Op] = field(default_factory=list)  # from the scores to the weights

    def operand(self, role: str) -> Value:
        return {"query": self.query, "key": self.key, "value": self.value}[role]


@dataclass(eq=False)
class Attention(Part):
    """All the heads of one attention layer. `source` feeds the queries."""

    sites: list[Site] = field(default_factory=list)
    sources: dict[str, Value] = field(default_factory=dict)  # by role: query, key, value
    projections: dict[str, list[Op]] = field(default_factory=dict)  # by role, and "out"
    feeders: dict[str, Projection] = field(default_factory=dict)  # a second linear layer before a role's own
    paths: dict[str, list[Op]] = field(default_factory=dict)  # from each projection to the product, and "merge"


@dataclass(eq=False)
class Anatomy:
    trace: Trace
    output: Value
    ops: list[Op]  # only those that the output depends on
    norms: list[Norm]
    attentions: list[Attention]
    feed_forwards: list[FeedForward]
    embeddings: list[Embedding]
    projections: list[Projection]  # those that belong to no other part

    @property
    def parts(self) -> list[Part]:
        return [*self.norms, *self.attentions, *self.feed_forwards, *self.embeddings, *self.projections]

    @property
    def sublayers(self) -> list[Attention | FeedForward]:
        found: list[Attention | FeedForward] = [*self.attentions, *self.feed_forwards]
        return sorted(found, key=lambda part: part.ops[0].index)


def weights_in(ops: list[Op]) -> list[Value]:
    """The weights that some operations read, directly or after a transpose or a slice."""
    learned = [value for op in ops for value in op.inputs if value.learned]
    reached = [*learned, *(value for op in ancestors(learned) for value in op.inputs)]
    return list(dict.fromkeys(value for value in reached if value.learned and value.op is None))
