"""Queries, keys and values are different views of a token, and each head has its own."""

from headcheck.suite import (
    ATTENTIONS,
    BLOCKS,
    WHOLE,
    Case,
    Layer,
    NotApplicable,
    Subject,
    Unit,
    cases,
    design_of,
    invariant,
    known_layers,
    require,
    some,
)
from headcheck.suite.projections import (
    fingerprints,
    groups_of,
    has_spare_channels,
    heads_repeat,
    is_folded,
    projects_each_head_alike,
    share_weights,
)

WITH_ATTENTION = [*ATTENTIONS, *BLOCKS, *WHOLE]


def layers_with_heads(unit: Unit) -> list[Layer]:
    """Those with several heads, whose queries can be followed back to a projection."""
    several = [layer for layer in known_layers(unit, "operands") if layer.core.heads > 1]
    followed = (layer for layer in several if layer.part and len(fingerprints(layer.part, layer.core.side("query"))))
    return some(followed, "it has one head, or queries that cannot be followed to a projection")


def has_projections(subject: Subject) -> bool:
    return not subject.weightless


@invariant(of=WITH_ATTENTION, when=has_projections, fault="qkv-projection-reused")
def test_projections_are_distinct(subject: Subject, case: Case) -> None:
    """Queries, keys and values each have a projection of their own.

    What a token looks for, what it is found by and what it hands over are three different things.
    """
    plain = (part for part in subject.build(case).anatomy.attentions if not is_folded(part))
    for part in some(plain, "its projections are folded into other steps"):
        for first, second in (("query", "key"), ("key", "value"), ("query", "value")):
            require(not share_weights(part, first, second), f"A {first} and a {second} come from the same weights.")


@invariant(of=["multi_head", *BLOCKS], cases=cases(min_heads=2), needs="projections_are_distinct")
def test_heads_cover_their_projections(subject: Subject, case: Case) -> None:
    """Every channel that the projections compute goes to some head.

    Slices that overlap or repeat give several heads the same channels, and leave the others unread.
    """
    unit = subject.build(case)
    for layer in layers_with_heads(unit):
        unread = heads_repeat(layer) and has_spare_channels(unit.anatomy, layer.part)
        require(not unread, "Several heads read the same channels, and other channels reach no head.")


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
    for layer in layers_with_heads(subject.build(case)):
        require(
            not heads_repeat(layer) and not projects_each_head_alike(layer), "The heads use the same query weights."
        )


@invariant(
    of=["multi_head", *BLOCKS, *WHOLE],
    when=lambda s: design_of(s).values.get("grouped"),
    cases=cases(min_heads=4, min_head_size=4),
    fault="gqa-groups-mismatched",
)
def test_groups_agree(subject: Subject, case: Case) -> None:
    """Heads that share their keys also share their values.

    Otherwise a head finds a token by one group's key and takes another group's value.
    """
    layers = known_layers(subject.build(case), "mix")
    groups = [(groups_of(layer.core.key), groups_of(layer.core.value)) for layer in layers]
    alike = ((keys, values) for keys, values in groups if len(set(keys)) == len(set(values)))
    for keys, values in some(alike, "its keys and values have different numbers of heads"):
        require(keys == values, f"The heads use the key groups {keys}, and the value groups {values}.")


@invariant(of=["multi_head", *BLOCKS, *WHOLE], when=lambda subject: subject.varies("heads") or subject.varies("layers"))
def test_uses_the_sizes_it_is_given(subject: Subject, case: Case) -> None:
    """It has as many heads, and as many layers, as it was asked for."""
    unit = subject.build(case)
    usual = subject.build(subject.probe).judged().layers
    splits = subject.kind == "multi_head" or any(layer.core.heads > 1 for layer in usual)
    if "lawful" in design_of(subject).features:
        raise NotApplicable("a new design may count its heads and layers in its own way")
    layers = unit.judged().layers if subject.varies("heads") and splits else []
    chains = [chain for chain in unit.wiring.chains if chain.complete] if subject.is_model else []
    chains = chains if subject.varies("layers") else []
    some([*layers, *chains], "neither its heads nor its layers can be counted")
    for layer in layers:
        require(layer.core.heads == case.heads, f"Yours has {layer.core.heads} heads, expected {case.heads}.")
    for chain in chains:
        maps = [step.part for step in chain.steps if step.part in unit.anatomy.feed_forwards]
        attentions = [step.part for step in chain.steps if step.part not in maps and not step.cross]
        counts = {len(maps), len(attentions), len({frozenset(part.weights) for part in attentions})}
        require(case.layers in counts, f"{len(maps)} of its {case.layers} layers reach the output.")
