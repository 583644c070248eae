"""Two small tasks that only attention can solve, and the loop that trains on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..harness import Case, Harness, Unit
from ..harness.case import FIRST_TOKEN
from .gradients import has_gradients
from .sized import Lacks, build, looks, output_for

LENGTH, WIDTH, HEADS = 8, 32, 4
BATCH, TEST_ROWS, RATE = 64, 2000, 3e-3
SYMBOLS = 20  # in the lookup task
# The order task's tokens: two marks, the question, its two answers, and six that mean nothing.
A, B, QUESTION, A_FIRST, B_FIRST, FIRST_FILLER = range(FIRST_TOKEN, FIRST_TOKEN + 6)
ORDER_VOCABULARY = FIRST_FILLER + 6


class Task(Protocol):
    def weights(self) -> list[Tensor]: ...

    def draw(self, rows: int) -> tuple[Tensor, Tensor]:
        """Rows of tokens, and the right answer for each."""

    def answer(self, tokens: Tensor) -> Tensor:  # (rows, length) -> logits (rows, answers)
        ...


class Lookup:
    """Name the symbol that stood at one position. The last token answers, with one head between it and the rest."""

    def __init__(self, subject: Harness, target: int, seed: int = 0) -> None:
        _require_gradients(subject)
        case = Case(length=LENGTH, keys=LENGTH, heads=1, head_size=WIDTH, causal=True)
        self.unit, self.target = build(subject, case, ("length",)), target
        widths = self.unit.instance.widths
        torch.manual_seed(seed)
        self.symbols, self.places = nn.Embedding(SYMBOLS, widths["x"]), nn.Embedding(LENGTH, widths["x"])
        # A bare attention function has no projections, so it borrows three.
        lent = widths.values() if subject.weightless else ()
        self.projections = [nn.Linear(widths["x"], width, bias=False) for width in lent]
        mixed = output_for(self.unit, *self._streams(self.draw(1)[0]))
        self.readout = nn.Linear(mixed.shape[-1], SYMBOLS)

    def weights(self) -> list[Tensor]:
        ours = nn.ModuleList([self.symbols, self.places, self.readout, *self.projections])
        return [*ours.parameters(), *_weights(self.unit)]

    def draw(self, rows: int) -> tuple[Tensor, Tensor]:
        tokens = torch.randint(SYMBOLS, (rows, LENGTH))
        return tokens, tokens[:, self.target]

    def answer(self, tokens: Tensor) -> Tensor:
        return self.readout(output_for(self.unit, *self._streams(tokens))[:, -1].float())

    @torch.no_grad()
    def gaze(self) -> Tensor:  # (length,)
        """Where the last token looks, on average."""
        streams = self._streams(self.draw(4 * BATCH)[0])
        return looks(self.unit, *(stream.double() for stream in streams))[:, -1].mean(0)

    def _streams(self, tokens: Tensor) -> list[Tensor]:
        x = self.symbols(tokens) + self.places.weight
        return [project(x) for project in self.projections] or [x]


@dataclass
class Order:
    """Say whether A or B came first. Every row holds each once, so a bag of tokens gives no clue."""

    unit: Unit

    def __post_init__(self) -> None:
        _require_gradients(self.unit.subject)
        if self.unit.subject.limits.vocabulary < ORDER_VOCABULARY:
            raise Lacks(f"has a fixed vocabulary of fewer than {ORDER_VOCABULARY} tokens")

    @staticmethod
    def case(layers: int, causal: bool = True) -> Case:
        return Case(length=LENGTH + 1, heads=HEADS, head_size=WIDTH // HEADS, layers=layers, causal=causal)

    def weights(self) -> list[Tensor]:
        return _weights(self.unit)

    def draw(self, rows: int) -> tuple[Tensor, Tensor]:
        places = torch.rand(rows, LENGTH).argsort(-1)[:, :2]
        tokens = torch.randint(FIRST_FILLER, ORDER_VOCABULARY, (rows, LENGTH))
        tokens = tokens.scatter(1, places, torch.tensor([A, B]).expand(rows, -1))
        return F.pad(tokens, (0, 1), value=QUESTION), torch.where(places[:, 0] < places[:, 1], A_FIRST, B_FIRST)

    def answer(self, tokens: Tensor) -> Tensor:
        return output_for(self.unit, tokens)[:, -1]  # with no head, the output's channels stand for the tokens


def train(task: Task, steps: Iterable[int], seed: int = 0, done: Callable[[int], bool] | None = None) -> list[float]:
    """The loss at each step. `done` is asked after every step, and may end the training."""
    torch.manual_seed(seed)
    optimiser = torch.optim.AdamW(task.weights(), lr=RATE)
    losses = []
    for step in steps:
        tokens, answers = task.draw(BATCH)
        with torch.enable_grad():
            loss = F.cross_entropy(task.answer(tokens), answers)
        if not loss.requires_grad:
            raise Lacks("passes no gradient to its weights")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if done is not None and done(step):
            break
    return losses


@torch.no_grad()
def accuracy(task: Task, rows: int = TEST_ROWS) -> float:
    """On rows that it has not seen."""
    tokens, answers = task.draw(rows)
    return float((task.answer(tokens).argmax(-1) == answers).double().mean())


def best_accuracy(task: Task, goal: float, most_steps: int) -> float:
    """Train until the goal is reached, or the steps run out."""
    scores = [0.0]

    def reached(step: int) -> bool:
        if step % 50 == 0:
            scores.append(accuracy(task))
        return scores[-1] >= goal

    train(task, range(1, most_steps + 1), done=reached)
    return max(scores)


def _weights(unit: Unit) -> list[Tensor]:
    return [weight.tensor for weight in unit.instance.weights if weight.tensor.requires_grad]


def _require_gradients(subject: Harness) -> None:
    if not has_gradients(subject):
        raise Lacks("has no gradients to train with")
