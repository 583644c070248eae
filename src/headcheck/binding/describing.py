"""Puts a subject's design into words, and into values that an assignment can pin."""

from __future__ import annotations

from contextlib import suppress

from ..oracle import LearnedPositions, Network
from .errors import Blocked, Crash, Hollow, NotApplicable
from .masks import WORDS
from .subject import ATTENTIONS, BLOCKS, MODELS, Subject
from .unit import Unit

ACTIVATION_NAMES = {"relu": "ReLU", "gelu": "GELU", "gelu-tanh": "tanh GELU", "silu": "SiLU"}
PLACEMENTS = {
    "pre": "pre-norm",
    "post": "post-norm",
    "branch": "branch norm",
    "parallel": "parallel",
    "mixed": "mixed norms",
}


def describe(subject: Subject) -> None:
    design = subject.design
    if subject.kind in (*ATTENTIONS, *MODELS, *BLOCKS):
        design["causal"] = "switch" if subject.causal == "switch" else subject.causal == "always"
        design["cache"] = bool(subject.cache)
    if not subject.weightless and subject.kind != "additive":
        with suppress(Crash, Hollow, Blocked, NotApplicable):  # the checks will meet this again, and report it
            _read_design(subject.try_out(subject.probe))
    subject.summary = ", ".join(_words(subject))


def _read_design(unit: Unit) -> None:
    subject, network = unit.subject, unit.network
    design = subject.design
    if network.norms:
        design["norm"] = "layer" if network.norms[0].centred else "rms"
    if subject.kind in (*BLOCKS, *MODELS) and unit.wiring.main.complete:
        design["norm_placement"] = unit.wiring.main.placement
    if network.feed_forwards:
        design["activation"] = subject.choices.activation
        design["gated"] = network.feed_forwards[0].multiplier is not None
    linears = [p for layer in network.attentions for p in layer.projections] or [f.up for f in network.feed_forwards]
    if linears:
        design["bias"] = any(linear.has_bias for linear in linears)
    if network.attentions and (key := network.attentions[0].key):
        design["grouped"] = len(key.index.unique(dim=0)) < len(key.index)
    if subject.kind in MODELS:
        design["positions"] = _positions(network)
        design["tied"] = is_tied(network)
    held = {
        "norm": unit.anatomy.norms,
        "feed_forward": unit.anatomy.feed_forwards,
        "multi_head": unit.anatomy.attentions,
    }
    subject.inline = [kind for kind, parts in held.items() if parts and kind != subject.kind]


def _positions(network: Network) -> str:
    positions = network.main.embedding.positions if network.main.embedding else None
    if positions is not None:
        return "learned" if isinstance(positions, LearnedPositions) else "sinusoidal"
    return "rotary" if any(layer.style.rope for layer in network.attentions) else "none"


def is_tied(network: Network) -> bool:
    table = network.main.embedding.table if network.main.embedding else None
    return (
        table is not None
        and network.head is not None
        and any(w.data_ptr() == table.data_ptr() for w in network.head.weights)
    )


def _words(subject: Subject) -> list[str]:
    design, signature, style = subject.design, subject.signature, subject.choices.styles.get("self")
    activation = str(design.get("activation", ""))
    causal = {"always": "causal", "switch": "causal or not", "never": "not causal"}.get(subject.causal, "")
    limits = subject.limits
    words = [
        "NumPy" * signature.numpy,
        "additive" * (subject.kind == "additive"),
        PLACEMENTS.get(str(design.get("norm_placement")), ""),
        {"rms": "RMSNorm", "layer": "LayerNorm" * (subject.kind == "norm")}.get(str(design.get("norm")), ""),
        "gated " * bool(design.get("gated")) + ACTIVATION_NAMES.get(activation, activation),
        "tied" * bool(design.get("tied")),
        causal * ("causal" in design and not (subject.causal == "switch" and subject.causal_by_mask)),
        f"{design['positions']} positions".replace("none", "no")
        if "positions" in design
        else "rotary" * bool(style and style.rope),
        "grouped heads" * bool(design.get("grouped")),
        "sliding window" * bool(style and style.window),
        "cache" * bool(subject.cache),
        *(f"{form.argument or 'padding'}: {WORDS[form.encoding]}" for form in subject.masks),
        signature.layout * (signature.layout in ("sequence first", "unbatched", "one vector")),
        "checked up to its last block" * subject.tapped,
        f"checked at its one size, width {limits.heads * limits.head_size}"
        if limits.heads and limits.head_size
        else "",
    ]
    return [word for word in words if word]
