"""What is known of the forward passes since the last backward pass."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import torch

from headcheck.loop.code import Stack
from headcheck.loop.record import Evaluation, Trail


@dataclass(eq=False)
class Lookup:
    """Ids that were looked up in a learned table: what the model was given."""

    ids: torch.Tensor
    output: torch.Tensor
    rows: int
    trail: Trail | None
    handed_twice: Stack


@dataclass(eq=False)
class Loss:
    """An operation that is, or may be a piece of, a loss."""

    stack: Stack
    node: int  # by number, so that an unused graph is not kept alive
    source: int | None  # the node of the output that it was worked out from
    evaluation: Evaluation  # what it is, if no backward pass uses it
    criterion: Stack = ()
    scores: torch.Tensor | None = None  # the operands of a stock cross-entropy
    targets: torch.Tensor | None = None
    takes_logits: bool = False


@dataclass
class Forward:
    lookups: dict[int, deque[Lookup]] = field(default_factory=lambda: defaultdict(lambda: deque(maxlen=3)))  # by table
    maps: deque[torch.Tensor] = field(default_factory=lambda: deque(maxlen=6))  # the latest outputs of learned maps
    losses: deque[Loss] = field(default_factory=lambda: deque(maxlen=8))
    output: Evaluation | None = None  # a log-softmax in the model, which is a loss only if targets then pick from it
    targets: Trail | None = None  # of the ids that last picked from the model's output
    latest: int | None = None  # the node of the latest learned map, or None if it was made without a graph
    ungraphed: bool = False  # whether the latest one was made under `no_grad`
    dropping: bool | None = None  # whether the latest dropout was on


def notes_on(node: Any) -> dict[str, bool]:
    """They last as long as the graph does, and do not keep it alive."""
    return node.metadata


def number_of(node: Any) -> int:
    return node._sequence_nr()


def graph_of(roots: list[torch.Tensor]) -> tuple[set[int], list[torch.Tensor], bool]:
    """The nodes that a backward pass would visit, the tensors that it reaches, and whether checkpoints hide more."""
    waiting = [root.grad_fn for root in roots if root.grad_fn is not None]
    nodes, leaves = set(waiting), []
    while waiting:
        node = waiting.pop()
        if not (following := node.next_functions) and hasattr(node, "variable"):
            leaves.append(node.variable)
        for earlier, _ in following:
            if earlier is not None and earlier not in nodes:
                nodes.add(earlier)
                waiting.append(earlier)
    return set(map(number_of, nodes)), leaves, any("Checkpoint" in kind.__name__ for kind in set(map(type, nodes)))
