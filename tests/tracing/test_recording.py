"""A trace holds each operation with its line and its values, and any part of it can be run again."""

import inspect

import numpy as np
import torch
from torch import nn

from headcheck.tracing import Replay, Traced, ancestors, record


def traced(function, x, weights=()):
    trace = record(lambda: function(x), {"x": x}, weights, lambda file: file == __file__)
    return trace, trace.value_of(trace.result)


def test_each_step_has_its_name_and_its_line():
    def two_steps(x):
        y = x @ x.mT
        return y.softmax(-1)

    first = inspect.getsourcelines(two_steps)[1]
    trace, _ = traced(two_steps, torch.randn(2, 3))
    assert [(op.name, op.spot[1] - first) for op in trace.ops] == [("mT", 1), ("matmul", 1), ("softmax", 2)]


def test_inputs_weights_and_constants_are_told_apart():
    weight = nn.Parameter(torch.ones(3))
    trace, output = traced(lambda x: x * (2 * weight) + torch.arange(3), torch.randn(3), [weight])
    marks = {op.name: (op.outputs[0].live, op.outputs[0].learned) for op in trace.ops[:1] + trace.ops[2:3]}
    assert marks == {"mul": (False, True), "arange": (False, False)}
    assert output.origins == {"x"}


def test_a_change_in_place_keeps_the_value_before_it():
    def doubled(x):
        y = x + 1
        return y.mul_(2)

    trace, output = traced(doubled, torch.zeros(2))
    assert [op.outputs[0].data.tolist() for op in trace.ops] == [[1, 1], [2, 2]]
    assert output.op.in_place


def test_a_result_that_is_thrown_away_is_no_ancestor():
    def forgetful(x):
        x.exp()
        return x.neg()

    trace, output = traced(forgetful, torch.randn(2))
    assert len(trace.ops) == 2 and [op.name for op in ancestors([output])] == ["neg"]


def test_a_replay_starts_in_the_middle_and_changes_nothing():
    trace, output = traced(lambda x: x.exp().add_(1).log(), torch.zeros(2))
    middle = trace.ops[0].outputs[0]
    assert Replay([middle], [output])(torch.zeros(2))[0].tolist() == [0, 0]
    assert middle.data.tolist() == [1, 1]


def test_a_replay_keeps_the_recorded_ranking():
    trace, output = traced(lambda x: x[x.argmax()], torch.tensor([1.0, 5.0]))
    assert Replay([trace.inputs["x"]], [output])(torch.tensor([9.0, 2.0]))[0] == 2


def test_numpy_gets_the_same_names_as_torch():
    trace, _ = traced(lambda x: np.exp(x @ x), np.eye(2).view(Traced))
    assert [op.name for op in trace.ops] == ["matmul", "exp"]


def test_a_crash_keeps_the_steps_before_it():
    x = torch.randn(2, 3)
    trace = record(lambda: x.exp() @ x, {"x": x}, [], lambda file: file == __file__)
    assert isinstance(trace.error, RuntimeError) and [op.name for op in trace.ops] == ["exp"]
