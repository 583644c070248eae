"""Two heads whose weights are set by hand, on a sentence short enough to read the whole table."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..reports.words import listed
from ..suite import design_of
from ..suite.sized import Lacks, require_mask
from .showing import page, paragraph, table
from .specimens import Specimen
from .workshop import ATTENTION, Refused, Workshop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLE = "Order was blocked, credit limit overdrawn, resend it."
MOST_WORDS = 12

# A word's vector has one channel for each role. A word with two roles has a half in each.
ROLES = {
    "thing": "order parcel letter ticket payment account train flight bike car door laptop phone file cake match",
    "state": "blocked late broken cancelled closed stuck lost wet flat slow ruined overdrawn flooded frozen",
    "cause": "credit limit rain snow storm fog strike traffic nail virus fire debt overdrawn flooded frozen",
    "pronoun": "it them this that they",
    "action": "resend send fix check open cancel find move pay replace restart",
    "other": "a an the my our your is are was were by in of to and but so because since then now please",
}
# For each head: how loudly each role asks, and which role answers.
HEADS = {"what": ({"pronoun": 3.0, "action": 2.0}, "thing"), "why": ({"state": 3.0}, "cause")}
ANSWER = 2.0


@dataclass
class Reading:
    words: list[str]
    unknown: list[str]
    weights: dict[str, Tensor]  # by head: (queries, keys)
    causal: bool
    scaled: bool
    by: str


def measure(
    workshop: Workshop,
    text: str = EXAMPLE,
    causal: bool | None = None,
    scaled: bool = True,
    roles: Mapping[str, str] | None = None,
) -> Reading:
    """With `causal` left open, there is no mask unless the code always has one. `roles` are further words."""
    words = re.findall(r"\w+(?:['-]\w+)*", text.lower())
    if not 2 <= len(words) <= MOST_WORDS:
        raise Refused(f"The sentence needs 2 to {MOST_WORDS} words, so that its table fits. This has {len(words)}.")
    known = {word: [role for role, some in ROLES.items() if word in some.split()] for word in words}
    for word, role in (roles or {}).items():
        if role not in ROLES:
            raise Refused(f"There is no role called {role!r}. The roles are {listed(ROLES)}.")
        if word.lower() not in known:
            raise Refused(f"{word!r} is not a word of the sentence. Give your sentence with --text.")
        known[word.lower()] = [role]
    x = torch.stack([_vector(dict.fromkeys(known[word] or ["other"], 1.0)) for word in words])
    x = x / x.sum(-1, keepdim=True)

    def work(specimen: Specimen) -> tuple[dict[str, Tensor], bool]:
        subject = specimen.subject
        masked = subject.causal == "always" if causal is None else causal
        require_mask(subject, masked)
        if "rotary" in design_of(subject).features:
            raise Lacks("turns its queries and keys by their positions")
        return {
            name: specimen.head(*_projections(asking, answering), len(words), masked, scaled)(x[None])[0]
            for name, (asking, answering) in HEADS.items()
        }, masked

    made = workshop.run(ATTENTION, work)
    return Reading(words, [word for word in known if not known[word]], *made.value, scaled, made.by)


def _vector(amounts: Mapping[str, float]) -> Tensor:
    return torch.tensor([amounts.get(role, 0.0) for role in ROLES], dtype=torch.float64)


def _projections(asking: Mapping[str, float], answering: str) -> tuple[Tensor, Tensor]:
    """The question and its answer meet in the head's first channel. The others stay empty."""
    asks, offers = torch.zeros(2, len(ROLES), len(ROLES), dtype=torch.float64)
    asks[0], offers[0] = _vector(asking), _vector({answering: ANSWER})
    return asks, offers


def _setting(reading: Reading) -> str:
    return f"{'causal' if reading.causal else 'no mask'}, {'scaled' if reading.scaled else 'unscaled'}"


def _purpose(head: str) -> str:
    asking, answering = HEADS[head]
    return f'The "{head}" head: {listed(f"{role}s" for role in asking)} look for a {answering}'


def describe(reading: Reading) -> str:
    words = reading.words
    pieces = [
        paragraph(
            f"Two heads with weights set by hand, run by {reading.by} ({_setting(reading)}).",
            "Each row shows how one word shares its attention among the words of the sentence.",
        )
    ]
    for head, weights in reading.weights.items():
        rows = [
            [word, *(f"{weight:.2f}" if weight else "." for weight in row), _favourites(words, row)]
            for word, row in zip(words, weights.tolist(), strict=True)
        ]
        pieces += [_purpose(head) + ".\n" + table(["", *words, "most"], rows, f"l{'r' * len(words)}l")]
    if reading.unknown:
        advice = f"To give one a role, add --word {reading.unknown[0]}=ROLE. The roles are {listed(ROLES)}."
        pieces += [paragraph(f"These words are new, and count as other: {', '.join(reading.unknown)}.", advice)]
    return page(*pieces)


def _favourites(words: list[str], row: list[float]) -> str:
    """Nothing, for a word that spreads its attention evenly."""
    best = [word for word, weight in zip(words, row, strict=True) if weight > max(row) - 1e-6]
    return ", ".join(best) if len(best) < sum(weight > 1e-9 for weight in row) else ""


def draw(reading: Reading, figure: Figure) -> None:
    figure.suptitle(f"Attention weights from {reading.by} ({_setting(reading)})")
    places = range(len(reading.words))
    for axes, (head, weights) in zip(figure.subplots(1, 2), reading.weights.items(), strict=True):
        axes.imshow(weights.numpy(), cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_title(_purpose(head), fontsize=10)
        axes.set_xticks(places, reading.words, rotation=40, ha="right")
        axes.set_yticks(places, reading.words)
        axes.set(xlabel="is looked at", ylabel="looks")
        for query, key in weights.nonzero().tolist():
            weight = float(weights[query, key])
            axes.text(key, query, f"{weight:.2f}", ha="center", va="center", size=8, c="w" if weight > 0.55 else "k")
