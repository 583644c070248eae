"""The sizes that are timed: a sweep over length, and at one length a change of each other setting in turn."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from headcheck.bench.settings import Settings

QUICK_LENGTHS = (128, 256, 512, 1024)
CPU_LENGTHS = (*QUICK_LENGTHS, 2048, 4096)
GPU_LENGTHS = (*CPU_LENGTHS, 8192, 16384)


@dataclass(frozen=True)
class Shape:
    length: int
    heads: int
    head_size: int
    causal: bool = True
    dtype: str = "float32"
    backward: bool = False
    kv_heads: int | None = None  # where the code lets groups of heads share their keys and values
    decoding: bool = False  # only the output at the last position is wanted

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def score_bytes(self) -> int:
        """The size of one whole table of scores, for every head."""
        return self.heads * self.length**2 * (4 if self.dtype == "float32" else 2)

    @property
    def cache_bytes(self) -> int:
        """The size of one layer's keys and values."""
        numbers = 2 * (self.kv_heads or self.heads) * self.length * self.head_size
        return numbers * (4 if self.dtype == "float32" else 2)

    @property
    def id(self) -> str:
        size = f"{self.heads}x{self.head_size}" + f"-kv{self.kv_heads}" * bool(self.kv_heads)
        passes = "decoding" if self.decoding else "backward" if self.backward else "forward"
        return f"L{self.length}-{size}-{'causal' if self.causal else 'full'}-{self.dtype}-{passes}"

    def but(self, **changes: Any) -> Shape:
        return replace(self, **changes)


def sweep(settings: Settings, level: str) -> list[Shape]:
    """Shortest first, so that the cost of each shape can be foreseen from those before it."""
    usual = QUICK_LENGTHS if settings.quick else CPU_LENGTHS if settings.device == "cpu" else GPU_LENGTHS
    groupings = [{"kv_heads": settings.heads}, {"kv_heads": 1}]
    if level == "decoding":  # each timed step waits for a whole pass, so the longest lengths are left out
        lengths = settings.lengths or usual[: -1 if settings.quick else -2]
        shapes = [Shape(length, settings.heads, settings.head_size, decoding=True) for length in lengths]
        return [*shapes, *(shapes[-1].but(**change) for change in groupings)]
    lengths = settings.lengths or (usual[:-1] if level == "block" else usual)
    base = Shape(lengths[(len(lengths) - 1) // 2], settings.heads, settings.head_size)
    changes: list[dict[str, Any]] = [{"dtype": "bfloat16"}, {"backward": True}]
    if level == "layer":
        changes += groupings
    if level == "attention" or not settings.quick:
        changes += [{"causal": False}, {"heads": max(base.heads // 3, 1)}, {"head_size": max(base.head_size // 2, 1)}]
    if level == "attention" and not settings.quick:
        changes += [{"heads": 2 * base.heads}, {"head_size": 2 * base.head_size}]
        changes += [{"dtype": "bfloat16", "backward": True}]
    shapes = [base.but(length=length) for length in lengths]
    if settings.device.startswith("cuda"):  # its flash and cuDNN kernels take no float32
        shapes += [shape.but(dtype="bfloat16") for shape in shapes]
    return list(dict.fromkeys([*shapes, *(base.but(**change) for change in changes)]))
