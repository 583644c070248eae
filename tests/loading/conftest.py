import json
import textwrap

import pytest

from headcheck.loading import load


@pytest.fixture
def write(tmp_path):
    """Write files from {relative path: text} and return the path of the first."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return tmp_path / next(iter(files))

    return write


@pytest.fixture
def script(write):
    """Load pieces of text as model.py. Line 1 imports torch, so the first piece starts on line 2."""

    def script(*pieces, **options):
        text = "\n".join(["import torch; from torch import nn", *(textwrap.dedent(p).strip("\n") for p in pieces)])
        return load(write({"model.py": text + "\n"}), **options)

    return script


@pytest.fixture
def notebook(write):
    """Load texts as the cells of a notebook, after a markdown cell 1 and a cell 2 that imports torch."""

    def notebook(*texts):
        code = ["import torch\nfrom torch import nn", *(textwrap.dedent(text).strip("\n") for text in texts)]
        cells = [{"cell_type": "markdown", "metadata": {}, "source": ["class Prose: is not code"]}] + [
            {"cell_type": "code", "metadata": {}, "outputs": [], "source": text.splitlines(True)} for text in code
        ]
        return load(
            write({"nb.ipynb": json.dumps({"nbformat": 4, "nbformat_minor": 2, "metadata": {}, "cells": cells})})
        )

    return notebook


@pytest.fixture
def part():
    """Two lines that define a module whose forward pass returns an expression."""
    return lambda expression, name="Part": f"class {name}(nn.Module):\n    def forward(self): return {expression}\n"


@pytest.fixture
def get():
    """Run a program's slice with some globals chosen, and return one definition."""

    def get(program, name="Part", **chosen):
        assert program.problems == []
        (key,) = [definition.key for definition in program.definitions if definition.name == name]
        return program.instantiate(lambda name, value, derived: chosen.get(name, value)).get(key)

    return get
