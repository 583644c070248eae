"""Queries, keys and values are different views of a token, and each head has its own."""

from headcheck.oracle import Linear
from headcheck.suite import ATTENTIONS, BLOCKS, MODELS, Case, Subject, cases, invariant, require

WITH_ATTENTION = [*ATTENTIONS, *BLOCKS, *MODELS]


def has_projections(subject: Subject) -> bool:
    return not subject.weightless


def reuses_weights(linear: Linear) -> bool:
    used = linear.index[linear.index > 0]
    return len(used.unique()) < len(used)


def groups(linear: Linear, heads: int) -> list[int]:
    """For each head, the first head that has the same weights."""
    rows = linear.index.view(heads, -1).tolist()
    return [rows.index(row) for row in rows]


@invariant(of=WITH_ATTENTION, when=has_projections, fault="qkv-projection-reused")
def test_projections_are_distinct(subject: Subject, case: Case) -> None:
    """Queries, keys and values each have a projection of their own.

    What a token looks for, what it is found by and what it hands over are three different things.
    """
    for layer in subject.build(case).attentions:
        query, key, value = layer.projections
        for name, first, second in (
            ("queries and keys", query, key),
            ("keys and values", key, value),
            ("queries and values", query, value),
        ):
            require(not first.shares_with(second), f"The {name} come from the same weights.")


@invariant(of=["multi_head", *BLOCKS], cases=cases(min_heads=2), needs="projections_are_distinct")
def test_heads_cover_their_projections(subject: Subject, case: Case) -> None:
    """Every channel that the projections compute goes to some head.

    Slices that overlap or repeat give several heads the same channels, and leave the others unread.
    """
    linears = subject.build(case).attentions[0].projections
    if not reuses_weights(linears[0]):
        return
    used = set().union(*(linear.addresses(linear.index) for linear in linears))
    matrices = {weight.data_ptr(): weight for linear in linears for weight in linear.weights if weight.ndim > 1}
    total = sum(weight.numel() for weight in matrices.values())
    require(len(used) >= total, f"The heads read {len(used)} of the projections' {total} weights.")


@invariant(
    of=["multi_head", *BLOCKS],
    cases=cases(min_heads=2),
    needs=["projections_are_distinct", "heads_cover_their_projections"],
    fault="heads-share-projection",
)
def test_each_head_has_its_own_queries(subject: Subject, case: Case) -> None:
    """Each head learns its own query projection, from the whole width.

    Heads that share one small matrix cannot learn to look for different things.
    """
    for layer in subject.build(case).attentions:
        require(not reuses_weights(layer.projections[0]), "The heads use the same query weights.")


@invariant(
    of=["multi_head", *BLOCKS, *MODELS],
    when=lambda s: s.design.get("grouped"),
    cases=cases(min_heads=4),
    fault="gqa-groups-mismatched",
)
def test_groups_agree(subject: Subject, case: Case) -> None:
    """Heads that share their keys also share their values.

    Otherwise a head finds a token by one group's key and takes another group's value.
    """
    for layer in subject.build(case).attentions:
        keys, values = (groups(linear, layer.heads) for linear in layer.projections[1:])
        require(keys == values, f"The heads use the key groups {keys}, and the value groups {values}.")


@invariant(
    of=["multi_head", *BLOCKS, *MODELS], when=lambda subject: subject.varies("heads") or subject.varies("layers")
)
def test_uses_the_sizes_it_is_given(subject: Subject, case: Case) -> None:
    """It has as many heads, and as many layers, as it was asked for."""
    unit = subject.build(case)
    splits = subject.kind == "multi_head" or subject.build(subject.probe).attentions[0].heads > 1
    for layer in unit.attentions if subject.varies("heads") and splits else []:
        require(layer.heads == case.heads, f"Yours has {layer.heads} heads, expected {case.heads}.")
    for chain in unit.wiring.chains if subject.is_model and subject.varies("layers") else []:
        found = len(unit.anatomy.feed_forwards) // len(unit.wiring.chains)
        require(found == case.layers or not chain.complete, f"{found} of its {case.layers} layers reach the output.")
