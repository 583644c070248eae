"""Fixing a fault never lowers a mark, and neither adding a fault nor deleting code raises one."""

import ast
import os
from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

# Slips that can stand together, by homework and question. Each is (old text, new text).
SLIPS = {
    ("gpt", "attention"): [
        ("/ math.sqrt(q.shape[-1])", "/ q.shape[-1]"),
        ("~mask", "mask"),
        ("scores, dim=-1", "scores, dim=-2"),
        ("weights @ v", "weights @ k"),
        ("k.transpose", "k.tranpose"),
        ("if mask is not None:", "if mask is not None"),
    ],
    ("gpt", "LayerNorm"): [
        ("x.mean(-1", "x.mean(0"),
        ("unbiased=False", "unbiased=True"),
        ("variance + self.eps", "variance"),
        (" + self.shift", " - self.shift"),
        ("self.gain * normed", "self.gian * normed"),
        ("torch.ones(dim)", "torch.zeros(dim)"),
    ],
    ("layers", "softmax"): [
        ("x.max(axis=axis", "x.min(axis=axis"),
        ("np.exp(x)", "np.exp(-x)"),
        ("e.sum(axis=axis", "e.mean(axis=axis"),
        ("return e /", "return ee /"),
    ],
    ("layers", "learning_rate"): [
        ("max_lr * step", "min_lr * step"),
        ("        return min_lr\n", "        return 0.0\n"),
        ("(step - warmup_steps)", "step"),
        ("math.pi * progress", "progress"),
    ],
    ("layers", "Gate"): [("np.exp(-(", "np.exp(("), ("np.tanh", "np.sin"), ("(1 - share)", "(1 + share)")],
}
EXAMPLES = settings(
    max_examples=int(os.environ.get("HEADCHECK_FAIRNESS_EXAMPLES", "12")),
    phases=[Phase.generate],  # three slips are few enough to read, and shrinking them takes minutes
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def mark(assigned, marked):
    return cache(lambda name, question, text: marked(assigned(name), text, only=[question]).marks[0].earned)


@st.composite
def submissions(draw):
    name, question = draw(st.sampled_from(list(SLIPS)))
    return name, question, draw(st.lists(st.sampled_from(SLIPS[name, question]), max_size=3, unique=True))


@EXAMPLES
@given(submissions().filter(lambda drawn: drawn[2]))
def test_fixing_a_fault_never_lowers_a_mark_and_adding_one_never_raises_it(mark, edited, drawn):
    name, question, slips = drawn
    assert mark(name, question, edited(name, *slips)) <= mark(name, question, edited(name, *slips[1:]))


@EXAMPLES
@given(submissions(), st.data())
def test_deleting_code_never_raises_a_mark(mark, edited, solutions, drawn, data):
    name, question, slips = drawn
    [node] = (node for node in ast.parse(solutions[name]).body if getattr(node, "name", "") == question)
    simple = [part for part in ast.walk(node) if isinstance(part, ast.Assign | ast.Return)]
    gone = data.draw(st.sampled_from(simple))
    lines = edited(name, *slips).split("\n")
    shorter = [" " * gone.col_offset + "pass" if at == gone.lineno else line for at, line in enumerate(lines, 1)]
    assert mark(name, question, "\n".join(shorter)) <= mark(name, question, "\n".join(lines))
