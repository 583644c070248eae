"""How a learner's design differs from GPT-2's, read from a small build of it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...harness import Unit
from ...oracle import AttentionLayer, FeedForwardLayer, LearnedPositions, twin_of
from ...reports.words import listed
from ...suite import design_of
from ...suite.design import ACTIVATION_NAMES, FEATURES, PLACEMENTS
from ...suite.sized import switches
from ..steering import query_and_key
from .checkpoint import ACTIVATIONS
from .formula import Design


@dataclass(frozen=True)
class Difference:
    yours: str
    theirs: str
    change: dict[str, Any]  # to GPT-2's Design


def gpt2_design(config: Any) -> Design:
    return Design(ACTIVATIONS[config.activation_function], config.layer_norm_epsilon)


def obstacles(unit: Unit, config: Any) -> list[tuple[str, str]]:
    """The differences that leave some of GPT-2's weights with no place to go: (yours, GPT-2's)."""
    if extras := design_of(unit.subject).features - {"rotary", "window"}:
        return [(FEATURES.get(feature, "steps of its own"), "none") for feature in sorted(extras)]
    network, wiring, width = twin_of(unit).network, twin_of(unit).wiring, unit.case.width
    kinds = [type(step.layer) for step in network.sublayers]
    if not wiring.main.complete or kinds != [AttentionLayer, FeedForwardLayer] * unit.case.layers:
        return [("blocks joined in another way", "a chain of attention, then feed-forward")]
    attention, feed_forward, embedding = network.attentions[0], network.feed_forwards[0], network.main.embedding
    query, key, value = attention.projections
    placement = PLACEMENTS.get(wiring.main.placement, "no norms")
    positions = design_of(unit.subject).values.get("positions", "none")
    ratio, their_ratio = len(feed_forward.up.index) / width, (config.n_inner or 4 * config.n_embd) / config.n_embd
    shared = query.shares_with(key) or query.shares_with(value) or key.shares_with(value)
    repeated = any(len(linear.index.unique(dim=0)) < len(linear.index) for linear in (key, value))
    ups = [layer.up for layer in network.feed_forwards]
    rows = [
        (placement != "pre-norm", placement, "pre-norm"),
        (any(step.shortcut != "stream" for step in wiring.steps), "a missing or misplaced shortcut", "two a block"),
        (any(step.pre and step.branch for step in network.sublayers), "a norm after each branch", "none there"),
        (network.main.lead is not None, "a norm on the embeddings", "none there"),
        (
            embedding is None or not isinstance(embedding.positions, LearnedPositions),
            f"{positions} positions".replace("none", "no"),
            "a learned table",
        ),
        (attention.style.rope is not None and positions != "rotary", "rotary positions too", "only a learned table"),
        (shared, "one projection in two roles", "one each for queries, keys and values"),
        (repeated, "heads that share keys or values", "its own for each head"),
        (not all(linear.index.all() for linear in attention.projections), "heads that read a slice", "the whole token"),
        (any(len(p.index) != width for p in attention.projections), "heads of another size", "width / heads"),
        (attention.out is None, "no output projection", "one after the heads"),
        (feed_forward.multiplier is not None, "a gated feed-forward", "two layers"),
        (ratio != their_ratio, f"a feed-forward {ratio:.3g} times the width", f"{their_ratio:.3g} times"),
        (len(ups) > 1 and ups[0].shares_with(ups[1]), "one block, repeated", "other weights in each block"),
        (network.head is None, "no head that gives logits", "one linear layer"),
        (
            design_of(unit.subject).values.get("tied") and not config.tie_word_embeddings,
            "a tied head",
            "a head of its own",
        ),
    ]
    return [(yours, theirs) for differs, yours, theirs in rows if differs]


def differences(unit: Unit, config: Any) -> list[Difference]:
    """Those that change the numbers, in a design with no obstacles."""
    return [*_in_layers(unit, gpt2_design(config)), *_in_norms(unit, gpt2_design(config)), *_at_the_ends(unit, config)]


def _in_layers(unit: Unit, gpt2: Design) -> Iterator[Difference]:
    attention, feed_forward = twin_of(unit).network.attentions[0], twin_of(unit).network.feed_forwards[0]
    if feed_forward.activation != gpt2.activation:
        named = ACTIVATION_NAMES | {"gelu": "exact GELU"}
        yours, theirs = (named.get(name, name) for name in (feed_forward.activation, gpt2.activation))
        yield Difference(yours, theirs, {"activation": feed_forward.activation})
    has = tuple(linear.has_bias for linear in (*query_and_key(attention), attention.projections[2]))
    if not all(has):
        lacking = listed(role for role, there in zip(("query", "key", "value"), has, strict=True) if not there)
        yield Difference(f"no {lacking if any(has) else 'qkv'} bias", "a bias", {"qkv_bias": has})
    if attention.out is not None and not attention.out.has_bias:
        yield Difference("no bias in the output projection", "a bias", {"out_bias": False})
    biases = {"up_bias": feed_forward.up.has_bias, "down_bias": feed_forward.down.has_bias}
    if not all(biases.values()):
        yield Difference("no bias in the feed-forward", "a bias in both layers", biases)
    if attention.style.window and not unit.subject.varies("window"):
        yield Difference("a sliding window", "the whole past", {"window": attention.style.window})


def _in_norms(unit: Unit, gpt2: Design) -> Iterator[Difference]:
    norm = twin_of(unit).network.norms[0]
    rows: list[tuple[bool, str, str, dict[str, Any]]] = [
        (not norm.centred, "RMSNorm", "LayerNorm", {"centred": False}),
        (norm.unbiased, "variance over n - 1", "over n", {"unbiased": True}),
        (norm.eps_outside, "epsilon outside the root", "inside", {"eps_outside": True}),
        (
            not math.isclose(norm.eps, gpt2.eps, rel_tol=0.01),
            f"epsilon {norm.eps:.2g}",
            f"{gpt2.eps:g}",
            {"eps": norm.eps},
        ),
        (norm.gain is None, "no gain in the norms", "a gain", {"norm_gain": False}),
        (norm.bias is None, "no bias in the norms", "a bias", {"norm_bias": False}),
        (twin_of(unit).network.main.final is None, "no final norm", "one before the head", {"final_norm": False}),
    ]
    return (Difference(*difference) for differs, *difference in rows if differs)  # type: ignore[arg-type]


def _at_the_ends(unit: Unit, config: Any) -> Iterator[Difference]:
    """A valid scale is the root of the width, or its inverse, so the small build's tells the full one's."""
    embedding = twin_of(unit).network.main.embedding
    assert embedding is not None
    for what, field, scale in (
        ("embeddings", "token_scale", embedding.scale),
        ("positions", "position_scale", embedding.position_scale),
        ("logits", "head_scale", twin_of(unit).network.head_scale),
    ):
        if scale != 1:
            yours = f"{what} {'times' if scale > 1 else 'over'} the root of the width"
            yield Difference(yours, "not scaled", {field: config.n_embd ** (0.5 if scale > 1 else -0.5)})


def bias_switches(unit: Unit) -> str:
    """The code's own settings that would give it biases. They are never changed for it."""
    return ", ".join(f"{name}={value}" for name, value in switches(unit.subject, "biases", on=True).items())
