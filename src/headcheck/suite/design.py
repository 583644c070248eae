"""The design that the judge found in a component: in words, and in values that an assignment can pin."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from ..forms.embed import tables_in
from ..forms.norm import statistics_of
from ..forms.token_map import activation_of, is_gated
from ..harness import Harness
from ..harness.calling.masks import WORDS
from ..harness.errors import RUN_FAILURES
from ..judge import Judgement
from ..kinds import BLOCKS, ROWS, WHOLE
from ..stages import Wiring
from .projections import groups_of, has_bias

ACTIVATION_NAMES = {
    "relu": "ReLU",
    "gelu": "GELU",
    "gelu-tanh": "tanh GELU",
    "silu": "SiLU",
    "relu-squared": "squared ReLU",
}
PLACEMENTS = {
    "pre": "pre-norm",
    "post": "post-norm",
    "branch": "branch norm",
    "parallel": "parallel",
    "mixed": "mixed norms",
}
FEATURES = {
    "norms": "norms in attention", "cap": "soft cap", "sink": "sinks", "bias": "bias by distance",
    "gate": "gated attention", "own scale": "a scale of its own", "experts": "mixture of experts",
    "window": "sliding window",
}  # fmt: skip


@dataclass
class Design:
    values: dict[str, str | bool] = field(default_factory=dict)
    features: set[str] = field(default_factory=set)  # the valid extras of any of its layers, and "lawful"
    inline: list[str] = field(default_factory=list)  # the kinds of part that it holds
    summary: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether PyTorch's single operations can stand in for it."""
        return self.features <= {"rotary", "window"}

    @property
    def knows_order(self) -> bool:
        """Whether anything in it but a causal mask tells positions apart."""
        ordered = self.features & {"rotary", "window", "bias", "lawful"}
        return bool(ordered) or self.values.get("positions", "none") != "none"


def design_of(subject: Harness) -> Design:
    if "design" not in subject.memo.facts:
        design = Design()
        if ROWS[subject.kind].family != "part" and subject.causal:
            design.values["causal"] = "switch" if subject.causal == "switch" else subject.causal == "always"
            design.values["cache"] = bool(subject.cache)
        if subject.kind not in ("softmax", "positions", "rope", "additive"):
            with suppress(*RUN_FAILURES):  # the checks will meet this again, and report it
                _read(design, subject, subject.build(subject.probe).judged())
        design.summary = ", ".join(filter(None, _words(design, subject))) if subject.causal else ""
        subject.memo.facts["design"] = design
    return subject.memo.facts["design"]  # type: ignore[no-any-return]


def _read(design: Design, subject: Harness, judged: Judgement) -> None:
    anatomy, values = judged.anatomy, design.values
    design.features = {feature for layer in judged.layers for feature in layer.features}
    design.features |= {"lawful" for verdict in judged.verdicts if not verdict.fails}
    if subject.weightless or anatomy is None:
        return
    maps = anatomy.feed_forwards
    design.features |= {"experts" for part in maps if part.ranking and subject.kind != "moe"}
    for norm in anatomy.stream_norms[:1]:
        found = statistics_of(norm, subject.tolerance)
        values["norm"] = "layer" if (found.centred if found else any(op.name == "sub" for op in norm.ops)) else "rms"
    if subject.kind in (*BLOCKS, *WHOLE) and judged.wiring.main.complete:
        values["norm_placement"] = judged.wiring.main.placement
    if maps:
        values["activation"], values["gated"] = (activation_of(maps[0]) or ("own activation",))[0], is_gated(maps[0])
    if anatomy.sublayers:
        values["bias"] = has_bias(anatomy)
    for layer in judged.layers[:1]:
        values["grouped"] = len(set(groups_of(layer.core.key))) < layer.core.heads
    if judged.whole:
        values["positions"], values["tied"] = _positions(design, judged.wiring), is_tied(judged)
    held = {"norm": anatomy.stream_norms, "feed_forward": maps, "multi_head": anatomy.attentions}
    design.inline = [kind for kind, parts in held.items() if parts and kind != subject.kind]


def _positions(design: Design, wiring: Wiring) -> str:
    for table in tables_in(wiring.main):
        return "learned" if table.learned else "sinusoidal"
    return "rotary" if "rotary" in design.features else "none"


def is_tied(judged: Judgement) -> bool:
    head, embeddings = judged.wiring.head, judged.anatomy.embeddings if judged.anatomy else []
    tables = {id(table.data) for part in embeddings if "x" in part.output.origins for table in part.weights}
    return head is not None and any(id(weight.data) in tables for weight in head.weights)


def _words(design: Design, subject: Harness) -> list[str]:
    values, signature, limits = design.values, subject.signature, subject.limits
    activation = str(values.get("activation", ""))
    causal = {"always": "causal", "switch": "causal or not", "never": "not causal"}.get(subject.causal, "")
    positions = values.get("positions", "")
    return [
        "NumPy" * signature.numpy,
        "additive" * (subject.kind == "additive"),
        PLACEMENTS.get(str(values.get("norm_placement")), ""),
        {"rms": "RMSNorm", "layer": "LayerNorm" * (subject.kind == "norm")}.get(str(values.get("norm")), ""),
        "gated " * bool(values.get("gated")) + ACTIVATION_NAMES.get(activation, activation),
        "tied" * bool(values.get("tied")),
        causal * ("causal" in values and not (subject.causal == "switch" and subject.causal_by_mask)),
        f"{positions} positions".replace("none", "no") * (positions != "none" or "bias" not in design.features)
        if positions
        else "rotary" * ("rotary" in design.features),
        "grouped heads" * bool(values.get("grouped")),
        *(words for feature, words in FEATURES.items() if feature in design.features),
        "cache" * bool(subject.cache),
        *(f"{form.argument or 'padding'}: {WORDS[form.encoding]}" for form in subject.masks),
        signature.layout * (signature.layout in ("sequence first", "unbatched", "one vector")),
        "checked up to its last block" * subject.tapped,
        f"checked at its one size, width {limits.heads * limits.head_size}"
        if limits.heads and limits.head_size
        else "",
    ]
