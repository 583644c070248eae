import pytest

PARTS = """\
import ctypes, os, subprocess, sys
import torch
from torch import nn


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.down(torch.relu(self.up(x)))


def softmax(x):
    if os.environ.get("ARMED"):
        MISHAP
    e = torch.exp(x - x.amax(-1, keepdim=True))
    return e / e.sum(-1, keepdim=True)
"""


@pytest.fixture
def parts(tmp_path):
    """Write two unrelated components. Line 17, in softmax, runs only while ARMED is in the environment."""

    def write(mishap="pass", name="mes pi\xe8ces.py"):
        (tmp_path / name).write_text(PARTS.replace("MISHAP", mishap), encoding="utf-8")
        return tmp_path / name

    return write
