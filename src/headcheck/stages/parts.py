"""The parts that a trace is cut into. Each reads `source` and makes `output`."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..tracing import Op, Trace, Value, ancestors
from .ops import flowing_into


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
    """A token map: a feed-forward of any shape, or a mixture of them."""

    ups: list[Projection] = field(default_factory=list)  # the layers that read its source
    downs: list[Projection] = field(default_factory=list)  # those that no other follows
    ranking: Op | None = None  # the step that picks experts
    spills: list[Value] = field(default_factory=list)  # further outputs, which are added to the stream one by one

    @property
    def down(self) -> Projection | None:
        """Of a plain or gated feed-forward."""
        return self.downs[0] if len(self.downs) == 1 and self.ranking is None else None


@dataclass(eq=False)
class Site:
    """One place where scores are made and values are mixed. For a fused call the two are one operation."""

    products: list[Op]  # several, where scores are summed or made piece by piece
    mix: Op
    queries: list[Value]  # one for each product
    keys: list[Value]
    value: Value
    weights: Value | None = None
    between: list[Op] = field(default_factory=list)  # from the scores to the weights

    @property
    def scores(self) -> Op:
        return self.products[0]

    @property
    def steps(self) -> list[Op]:
        """All that make the weights."""
        return [*self.products, *self.between]

    def operands(self, role: str) -> list[Value]:
        return {"query": self.queries, "key": self.keys, "value": [self.value]}[role]


@dataclass(eq=False)
class Attention(Part):
    """All the heads of one attention layer. `source` feeds the queries."""

    sites: list[Site] = field(default_factory=list)
    sources: dict[str, Value] = field(default_factory=dict)  # by role: query, key, value
    projections: dict[str, list[Op]] = field(default_factory=dict)  # by role, and "out"
    paths: dict[str, list[Op]] = field(default_factory=dict)  # from each projection to the product, and "merge"
    borrowed: dict[str, list[Value]] = field(default_factory=dict)  # what a role reads beside its source

    @property
    def steps(self) -> list[Op]:
        return [op for site in self.sites for op in site.steps]

    def operands(self, role: str) -> list[Value]:
        return list(dict.fromkeys(value for site in self.sites for value in site.operands(role)))

    def making(self, role: str) -> list[Op]:
        """All the steps from a role's source to its operands."""
        return flowing_into(self.operands(role), {self.sources[role], *self.borrowed[role]})


@dataclass(eq=False)
class Anatomy:
    trace: Trace
    output: Value
    ops: list[Op]  # only those that the output depends on
    norms: list[Norm]  # also those inside another part
    attentions: list[Attention]
    feed_forwards: list[FeedForward]
    embeddings: list[Embedding]
    projections: list[Projection]  # those that belong to no other part

    @property
    def parts(self) -> list[Part]:
        return [*self.norms, *self.attentions, *self.feed_forwards, *self.embeddings, *self.projections]

    @property
    def stream_norms(self) -> list[Norm]:
        inside = {op for part in self.sublayers for op in part.ops}
        return [norm for norm in self.norms if norm.ops[0] not in inside]

    @property
    def sublayers(self) -> list[Attention | FeedForward]:
        found: list[Attention | FeedForward] = [*self.attentions, *self.feed_forwards]
        return sorted(found, key=_turn)


def _turn(part: Attention | FeedForward) -> int:
    """Cross-attention's first step may be the last one of the encoder, long before its own turn."""
    crosses = isinstance(part, Attention) and part.sources["key"].origins != part.source.origins
    return part.ops[-1 if crosses else 0].index


def weights_in(ops: list[Op]) -> list[Value]:
    """The weights that some operations read, directly or after a transpose or a slice."""
    learned = [value for op in ops for value in op.inputs if value.learned]
    reached = [*learned, *(value for op in ancestors(learned) for value in op.inputs)]
    return list(dict.fromkeys(value for value in reached if value.learned and value.op is None))
