"""Positions without parameters. Each pair of channels is a clock hand, and each hand turns at its own speed."""

import torch
from torch import Tensor, nn


def clock_angles(x: Tensor, start: int = 0) -> Tensor:  # (..., length, size) -> (length, size / 2)
    """Pair i at position p stands at the angle p / 10000^(2i / size). The size must be even."""
    length, size = x.shape[-2:]
    exact = torch.promote_types(x.dtype, torch.float32)  # bfloat16 cannot count past 256
    positions = torch.arange(start, start + length, dtype=exact, device=x.device)
    speeds = 10000 ** (-torch.arange(0, size, 2, dtype=exact, device=x.device) / size)
    return positions[:, None] * speeds


class SinusoidalPositions(nn.Module):
    """The 2017 way: add each hand's sine and cosine to the token's embedding."""

    def forward(self, x: Tensor) -> Tensor:  # (batch, length, width) -> (batch, length, width)
        angles = clock_angles(x)
        table = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)  # (length, width): sin, cos, sin, ...
        return x + table.to(x.dtype)


def rotary(x: Tensor, start: int = 0) -> Tensor:  # (..., length, head size) -> the same
    """Llama's way: turn each pair of a query or key by its angle. Their dot product then sees only the distance."""
    angles = clock_angles(x, start)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    a, b = x.chunk(2, dim=-1)  # channel i is paired with channel i + head size / 2
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1)
