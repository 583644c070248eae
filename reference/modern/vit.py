"""The vision transformer: cut an image into squares, and treat each square as a token."""

import torch
from torch import Tensor, nn

from ..block import Block, LayerNorm


def cut_patches(images: Tensor, size: int) -> Tensor:  # (batch, channels, height, width) -> (batch, patches, pixels)
    """A reshape alone would give strips of rows. A patch's own axes must be brought together first."""
    grid = images.unflatten(2, (-1, size)).unflatten(4, (-1, size))  # (batch, channels, down, size, across, size)
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)


class VisionTransformer(nn.Module):
    """No patch is hidden from any other. One more token, which belongs to no patch, gathers the answer."""

    def __init__(
        self, image_size: int, patch_size: int, channels: int, classes: int, width: int, heads: int, layers: int
    ) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.patch_embedding = nn.Linear(channels * patch_size**2, width)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embedding = nn.Parameter(0.02 * torch.randn(1 + (image_size // patch_size) ** 2, width))
        self.blocks = nn.Sequential(*(Block(width, heads, causal=False) for _ in range(layers)))
        self.final_norm = LayerNorm(width)
        self.head = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:  # (batch, channels, height, width) -> logits (batch, classes)
        x = self.patch_embedding(cut_patches(images, self.patch_size))  # (batch, patches, width)
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x], dim=1) + self.position_embedding
        return self.head(self.final_norm(self.blocks(x))[:, 0])
