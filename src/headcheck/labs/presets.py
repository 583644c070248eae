"""The sizes of some published models."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    vocabulary: int
    context: int
    width: int
    heads: int
    layers: int
    kind: str = "gpt"
    published: int | None = None  # parameters
    remark: str = ""  # what that figure takes for granted


_GPT2 = "a tied head, learned positions, and a bias in every other layer"
PRESETS = {
    "tiny": Preset(14, 16, 32, 4, 2),
    "gpt2-small": Preset(50257, 1024, 768, 12, 12, "gpt", 124_439_808, _GPT2),
    "gpt2-medium": Preset(50257, 1024, 1024, 16, 24, "gpt", 354_823_168, _GPT2),
    "gpt2-large": Preset(50257, 1024, 1280, 20, 36, "gpt", 774_030_080, _GPT2),
    "gpt2-xl": Preset(50257, 1024, 1600, 25, 48, "gpt", 1_557_611_200, _GPT2),
    "bert-base": Preset(30522, 512, 768, 12, 12, "encoder", 109_482_240, "two segment embeddings and a pooler"),
}
