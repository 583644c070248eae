"""What an assignment can ask for."""

from __future__ import annotations

from typing import NamedTuple

from headcheck.kinds import BLOCKS, MODELS, ROWS, TRAINING_TITLES

# Small parts first: a kind can hold only kinds that stand above it.
KINDS = {
    **{"linear": "linear layer", "embedding": "embedding", "activation": "activation", "dropout": "dropout"},
    **TRAINING_TITLES,
    **{kind: row.title for kind, row in ROWS.items()},
    "rope": "rotary position encoding",  # these three stand alone in a rubric, so their titles say more
    "attention": "attention function",
    "block": "transformer block",
}
ATTENTIONS = ("multi_head", "head", "attention")
FEEDBACK = ("verdict", "hint", "full")
HAND_WRITTEN = "rules.hand_written"  # `Finding.check` of a use of ready-made code


class Pin(NamedTuple):
    """A design choice that can be pinned."""

    values: tuple[str | bool, ...]
    read_from: tuple[str, ...]  # the first of these kinds whose design has the key decides


_YES_OR_NO = (True, False)
PINS = {
    "causal": Pin(_YES_OR_NO, ("gpt", "encoder", "block", *ATTENTIONS)),
    "norm_placement": Pin(("pre", "post", "branch", "parallel"), (*BLOCKS, *MODELS)),
    "norm": Pin(("layer", "rms"), ("norm", *BLOCKS, *MODELS)),
    "activation": Pin(("relu", "gelu", "gelu-tanh", "silu"), ("feed_forward", *BLOCKS, *MODELS)),
    "gated": Pin(_YES_OR_NO, ("feed_forward", *BLOCKS, *MODELS)),
    "tied": Pin(_YES_OR_NO, MODELS),
    "bias": Pin(_YES_OR_NO, ("multi_head", "head", "feed_forward", *BLOCKS, *MODELS)),
    "grouped": Pin(_YES_OR_NO, ("multi_head", *BLOCKS, *MODELS)),
    "cache": Pin(_YES_OR_NO, ("gpt", "block", "multi_head")),
    "positions": Pin(("learned", "sinusoidal", "rotary", "none"), (*MODELS, "block", "multi_head")),
}


def spelled(*values: object) -> str:
    """Values as they are written in TOML."""
    return ", ".join(str(value).lower() if isinstance(value, bool) else f'"{value}"' for value in values)
