import gc
import os

import pytest

# The tensors are tiny and the tests run side by side. With more threads each spends its time waiting for the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")

HEAD = """\
import torch
from torch import nn


class CausalHead(nn.Module):
    def __init__(self, width, head_size):
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(width, head_size) for _ in range(3))

    def forward(self, x):
        q, k, v = self.query(x), self.key(x), self.value(x)
        scores = q @ k.transpose(-2, -1) / k.shape[-1] ** 0.5
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        return scores.masked_fill(future, float("-inf")).softmax(-1) @ v
"""
HEADS = {
    "right": HEAD,
    "unscaled": HEAD.replace(" / k.shape[-1] ** 0.5", ""),
    "weak": HEAD.replace('float("-inf")', "-1e4"),
    "stub": HEAD.replace("        q, k, v =", "        raise NotImplementedError\n        q, k, v ="),
    "syntax": HEAD.replace("def forward(self, x):", "def forward(self, x)"),
    "nothing": "print('hello')\n",
}


@pytest.fixture
def heads():
    """The source of one attention head, in each state that a learner may save it in."""
    return HEADS


def pytest_collection_finish():
    gc.freeze()  # or each collection walks through all of torch again
    gc.set_threshold(50_000)  # as in the command's own child process
