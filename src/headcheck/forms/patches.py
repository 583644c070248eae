"""Patches: each token of an image is made from one rectangle of it, with all its channels."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from ..stages import Anatomy
from ..stages.ops import LAYOUT, RESHAPES, flowing_into
from ..tracing import Replay, Value, like, numbers
from .frame import Frame
from .verdict import Verdict, slip


def judge(anatomy: Anatomy, start: Value, frame: Frame) -> Iterator[Verdict]:
    """Number the pixels, and see which numbers each patch gets. A convolution cuts its own patches."""
    image, steps = anatomy.trace.inputs["x"], flowing_into([start])
    cutting = next((at for at, op in enumerate(steps) if op.name not in LAYOUT), 0)
    reshapes = [op for op in steps[:cutting] if op.name in RESHAPES]
    if not reshapes or not frame.patches or steps[cutting].name == "conv2d":
        return
    patches = steps[cutting].live_inputs[0]
    pixels = like(torch.arange(image.size), image.data)
    first = numbers(Replay([image], [patches])(pixels)[0]).reshape(-1, patches.data.shape[-1])[0].long()
    samples, channels, rows, columns = (axis.unique() for axis in torch.unravel_index(first, tuple(image.data.shape)))
    spans = [int(axis.max() - axis.min()) + 1 for axis in (rows, columns)]
    whole = (
        len(samples) == 1 and len(channels) == image.data.shape[1] and len(channels) * spans[0] * spans[1] == len(first)
    )
    if not whole or (spans[1] == image.data.shape[3] and spans[0] != image.data.shape[2]):
        evidence = f"The first patch covers {spans[0]} by {spans[1]} pixels, in {len(channels)} of the channels."
        yield slip("embed", "patches-scrambled", evidence, reshapes[-1])
