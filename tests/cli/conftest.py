import pytest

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
SOURCES = {
    "right": HEAD,
    "unscaled": HEAD.replace(" / k.shape[-1] ** 0.5", ""),
    "weak": HEAD.replace('float("-inf")', "-1e4"),
    "stub": HEAD.replace("        q, k, v =", "        raise NotImplementedError\n        q, k, v ="),
    "syntax": HEAD.replace("def forward(self, x):", "def forward(self, x)"),
    "nothing": "print('hello')\n",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Work in an empty folder, and write one of SOURCES there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.with_name(tmp_path.name + "-cache")))

    def write(source, name=None):
        name = name or f"{source}.py"
        (tmp_path / name).write_text(SOURCES[source], encoding="utf-8")
        return name

    return write
