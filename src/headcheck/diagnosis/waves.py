"""The line to edit in a table of sines and cosines, or in a rotation by one.

A stored table was made before the run, so its lines are found in the text.
"""

from __future__ import annotations

import ast

import torch
from torch import Tensor

from ..forms.turn import tables_of
from ..harness.text.syntax import nodes, word, words
from ..stages.ops import JOINS, flowing_into
from ..tracing import Op, Spot, tensor
from .cause import Scene

OTHER = {"sin": "cos", "cos": "sin"}


def rotation_line(scene: Scene, steps: list[Op]) -> Spot | None:
    """For a rotation that is broken, from its products with the tables. None if those products are what is wrong."""
    turns = _turns([tensor(table.data).detach() for op in steps for table in tables_of(op)])
    if turns is None:
        return None
    if not torch.allclose(turns.abs(), turns.abs().mean(), rtol=2e-2):
        return repeated_wave(scene) or next((spot for _, spot in _calls(scene)), None)
    if not any(_turns_evenly(turns.movedim(axis, 0)) for axis in range(turns.ndim)):
        return angles_line(scene)
    swaps = [op for op in flowing_into(steps[1].live_inputs) if op.index > steps[0].index] if steps[1:] else []
    return next((op.spot for op in swaps if op.name in JOINS), None)


def _turns(tables: list[Tensor]) -> Tensor | None:
    """The first two that differ, or the first two, as complex numbers."""
    if tables and tables[0].is_complex():
        return tables[0].to(torch.complex128)
    alike = [table.double() for table in tables if table.shape == tables[0].shape]
    if len(alike) < 2:
        return None
    return torch.complex(alike[0], next((table for table in alike if not table.equal(alike[0])), alike[1]))


def _turns_evenly(turns: Tensor) -> bool:
    """By the same angle from each row to the next, and with the first row not turned at all."""
    if len(turns) < 3:
        return False
    steps, first = turns[1:] / turns[:-1], turns[0]
    is_even = torch.allclose(steps, steps[:1].expand_as(steps), atol=2e-2)
    return is_even and bool((first.real * first.imag).abs().max() < 2e-2)


def _calls(scene: Scene) -> list[tuple[ast.Call, Spot]]:
    """Those that make waves: in the subject itself or, if it is handed its tables, in its model."""

    def makes_waves(node: ast.AST) -> bool:
        return isinstance(node, ast.Call) and word(node) in (*OTHER, "polar")

    owners = [scene.subject, scene.subject.root or scene.subject]
    makers = [d for owner in owners for d in (owner.definition, owner.recipe.factory) if d is not None]
    found = (list(scene.outline.find(scene.outline.closure(maker), makes_waves)) for maker in makers)
    return next(filter(None, found), [])


def repeated_wave(scene: Scene) -> Spot | None:
    """A sine where a cosine was meant, or the reverse. Of two that are alike, the sine is taken to come first."""
    calls = _calls(scene)
    for call, spot in calls:
        holder = scene.outline.holding(spot)
        named = (name for node in nodes(holder.node if holder else call) for name in _names_for(call, node))
        if any(OTHER.get(word(call), "-") in name.lower() and word(call) not in name.lower() for name in named):
            return spot
    kinds = {word(call) for call, _ in calls}
    if len(calls) < 2 or len(kinds) > 1 or not kinds <= OTHER.keys():
        return None
    return calls[kinds == {"sin"}][1]


def _names_for(call: ast.Call, node: ast.AST) -> list[str]:
    """What an assignment or a `register_buffer` calls the result of this call."""
    if isinstance(node, ast.Assign):
        several = isinstance(node.value, ast.Tuple) and isinstance(node.targets[0], ast.Tuple)
        pairs = zip(node.targets[0].elts, node.value.elts, strict=False) if several else [(node.targets[0], node.value)]  # type: ignore[attr-defined]
        return [word(target) for target, value in pairs if call in nodes(value) and len(words(value) & {*OTHER}) == 1]
    is_stored = isinstance(node, ast.Call) and word(node) == "register_buffer" and call in nodes(node)
    return [str(getattr(node.args[0], "value", ""))] if is_stored and node.args else []  # type: ignore[attr-defined]


def angles_line(scene: Scene) -> Spot | None:
    """Where the positions meet the frequencies: the last arithmetic on the way to the first sine or cosine."""

    def computes(node: ast.AST) -> bool:
        return isinstance(node, ast.BinOp) or (isinstance(node, ast.Call) and word(node) in ("outer", "einsum", "ger"))

    for call, spot in _calls(scene)[:1]:
        wanted, holder = set(words(call)), scene.outline.holding(spot)
        found = scene.outline.find(filter(None, [holder]), lambda node: isinstance(node, ast.Assign))
        earlier = [(node, place) for node, place in found if place < spot]
        for node, place in [] if any(map(computes, nodes(call))) else reversed(earlier):
            if word(node.targets[0]) in wanted:
                if any(map(computes, nodes(node.value))):
                    return place
                wanted |= words(node.value)
        return spot
    return None
