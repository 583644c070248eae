"""Correct answers that are laid out in a way of their own, and calls that must be drawn for a fair mark."""

import numpy as np
import pytest

from headcheck.grading.questions import likeness
from headcheck.grading.setting import assigning

STACK = """\
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        ### BEGIN SOLUTION
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)
        ### END SOLUTION

    def forward(self, x):
        ### BEGIN SOLUTION
        return x + self.second(self.first(x).tanh())
        ### END SOLUTION


class Stack(nn.Module):
    def __init__(self, width, n_layers):
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(n_layers))
        self.register_buffer("keep", torch.arange(width) > 0)

    def forward(self, x):
        ### BEGIN SOLUTION
        for block in self.blocks:
            x = block(x)
        return x * self.keep
        ### END SOLUTION
"""
ARGUMENTS = '''\
import numpy as np
import torch


def pick(logits, temperature=1.0, do_sample=False):
    """logits: (B, V)"""
    logits = logits / temperature
    return torch.multinomial(logits.softmax(-1), 1)[:, 0] if do_sample else logits.argmax(-1)


def squash(x):
    """x: (n, d)"""
    gate = np.tanh(x)
    return x * gate, gate


def squash_backward(dout, x, gate):
    """dout, x, gate: (n, d)"""
    return dout * (gate + x * (1 - gate**2))
'''
BACKWARDS = ("self.first, self.second =", "self.second, self.first =")
RENAMED = ("self.blocks", "self.layers")
INVERTED = [("arange(width) > 0", "arange(width) == 0"), ("* self.keep", "* ~self.keep")]
INLINE = [
    ("Block(width) for _ in range(n_layers)", "nn.Linear(width, width) for _ in range(2 * n_layers)"),
    ("block in self.blocks", "second, first in zip(self.blocks[::2], self.blocks[1::2])"),
    ("block(x)", "x + second(first(x).tanh())"),
]


@pytest.fixture(scope="module")
def lost(tmp_path_factory, marked):
    """The questions on which a solution loses points after some edits."""
    folders = {}

    def lost(solution, *edits):
        if solution not in folders:
            folder = folders[solution] = tmp_path_factory.mktemp("own")
            (folder / "solution.py").write_text(solution, "utf-8")
            for file, content in assigning.draft(folder / "solution.py", None, "hw").files.items():
                (folder / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        text = solution
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        return [mark.question for mark in marked(folders[solution], text).marks if mark.earned != mark.points]

    return lost


@pytest.mark.parametrize("edits", [[BACKWARDS, RENAMED], INVERTED, INLINE], ids=["renamed", "inverted", "inline"])
def test_a_student_may_rewrite_the_constructor_that_was_handed_out(edits, lost):
    assert lost(STACK, *edits) == []


def test_the_answer_must_still_fit_that_constructor(lost):
    assert lost(STACK, BACKWARDS, RENAMED, INVERTED[0]) == ["Stack"]


def test_an_argument_is_tried_beside_the_one_that_makes_it_matter(lost):
    assert lost(ARGUMENTS, ("logits / temperature", "logits")) == ["pick"]


def test_a_backward_pass_is_given_what_the_forward_pass_returned(lost):
    assert lost(ARGUMENTS, ("(1 - gate**2)", "np.cosh(x) ** -2")) == []
    assert lost(ARGUMENTS, ("(1 - gate**2)", "(1 - gate)")) == ["squash_backward"]


def test_only_the_item_of_another_shape_is_told():
    said = likeness.in_words([np.zeros(3), None], [np.zeros(3), np.array(1.0)])
    assert said == "At [1] of its result it returns None, where a number is expected."
