import shutil
import subprocess
import sys

import pytest

from headcheck import folders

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
def project(tmp_path):
    """A learner's copy of the project, as far as pytest cares."""
    (tmp_path / "implementations").mkdir()
    for name in ("conftest.py", "pyproject.toml"):
        shutil.copy(folders.PROPERTIES.parent / name, tmp_path)
    shutil.copytree(folders.PROPERTIES, tmp_path / "properties", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


@pytest.fixture
def drop_in(project):
    def drop_in(*sources):
        for source in sources:
            (project / "implementations" / f"{source}.py").write_text(SOURCES[source], encoding="utf-8")

    return drop_in


@pytest.fixture
def run_pytest(project):
    """Run pytest there. Gives its exit status and all that it printed."""

    def run(*words):
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *words], cwd=project, capture_output=True, text=True, timeout=600
        )
        return done.returncode, done.stdout + done.stderr

    return run
