"""What a script was seen to do, in plain values. `watching` writes it, and `judging` reads it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from headcheck.loop.code import Spot, Stack

CONVINCING = 10  # positions, over all the batches that were read
Action = Literal["backward", "read", "clip", "scale", "unscale", "update", "clear"]


@dataclass(frozen=True)
class Trail:
    """Where a tensor of ids came from. Copies and reshapes share one trail, and a cut or a stack starts another."""

    cuts: tuple[Spot, ...] = ()  # the latest lines that made it or sliced it
    drawn: bool = False  # at random, and so no text
    predicted: bool = False  # the likeliest of some scores


@dataclass
class Batch:
    """What the loss asked of the model, in one backward pass."""

    loss: Stack  # where it was worked out
    criterion: Stack = ()  # where the loss module was built, if there is one
    value: float | None = None  # the mean cross-entropy of a target, however the script scales or sums it
    classes: int = 0
    shift: int | None = None  # how far ahead of its input each target is, where the targets are the inputs at all
    telling: int = 0  # positions that show it
    drawn: bool = False  # the inputs are random numbers
    wrong_axis: bool = False  # the softmax is over positions or samples
    causal: bool | None = None  # measured only when the shift is wrong
    cuts: tuple[Spot, ...] = ()  # that made the targets and not the inputs
    handed_twice: Stack = ()  # the call that gave the model one tensor as both inputs and targets
    scrambled: bool = False  # the targets are right, until they are paired with the logits
    probabilities: bool = False  # were given to a loss that takes logits
    padding: tuple[int, int, int] | None = None  # its id, how many such targets count, and how many count in all


@dataclass
class Backward:
    stack: Stack
    finite: bool = True  # the loss
    batch: Batch | None = None
    dropout_off: bool = False
    elsewhere: Stack = ()  # a line that then looked for gradients on weights that it had not reached
    switched: Stack = ()  # the latest call that put a model in eval mode
    cleared: Stack | None = None  # set if all its gradients were cleared unused; empty if no line was seen to do it

    @property
    def is_wasted(self) -> bool:
        return self.cleared is not None or bool(self.elsewhere)


@dataclass
class Step:
    """All the updates between one backward pass and the next."""

    stack: Stack
    passes: int  # backward passes since the step before
    fed: bool = False  # some weight that it was to update had a gradient
    stale: Stack | None = None  # the update that applied gradients which an earlier step had applied
    rates: list[float] = field(default_factory=list)  # those applied
    computed: dict[tuple[Spot, str], float] = field(default_factory=dict)  # variables that hold a rate


@dataclass(frozen=True)
class Mark:
    """One entry in the order of things that are done to gradients."""

    kind: Action
    stack: Stack


@dataclass
class Evaluation:
    """Losses from one line that no backward pass used."""

    stack: Stack
    stock: bool  # one of PyTorch's losses, or an accuracy. Anything else may be no loss at all
    dropout_on: bool
    with_graph: bool
    count: int = 0


@dataclass
class Weight:
    name: str = ""
    model: int | None = None  # which of the script's models holds it
    order: int = 0  # its place among the weights of the models
    passes: int = 0  # that reached it
    has_gradient: bool = False  # ever, other than zeros
    updated: bool = False
    moved: bool = False
    gradients: dict[int, float] = field(default_factory=dict)  # norms, by step
    changes: dict[int, float] = field(default_factory=dict)
    size: float = 0.0  # its norm


@dataclass
class Optimiser:
    kind: str
    built: Stack
    weights: list[Weight] = field(default_factory=list)  # those it holds that a backward pass reached
    steps: list[Stack] = field(default_factory=list)
    rates: list[tuple[float, ...]] = field(default_factory=list)
    has_state: bool = False
    scheduler: Stack | None = None  # where one was built on it
    scheduler_stepped: bool = False
    scheduler_name: str = ""  # of the variable that holds a hand-written one


@dataclass
class Ending:
    kind: Literal["stopped", "finished", "crashed", "prevented", "timeout"]
    message: str = ""
    stack: Stack = ()


@dataclass
class Record:
    backwards: list[Backward] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    evaluations: dict[tuple[Stack, bool], Evaluation] = field(default_factory=dict)
    weights: list[Weight] = field(default_factory=list)
    optimisers: list[Optimiser] = field(default_factory=list)
    scheduled: set[Spot] = field(default_factory=set)  # lines that stepped a scheduler
    resting: set[int] = field(default_factory=set)  # the models that were in eval mode at the end
    has_dropout: bool = False
    attends: bool = False  # a model multiplied two tensors of which neither is a weight
    evaluated_at: int | None = None  # how many steps had been taken when a loss was first only reported
    replayed: int = 0  # calls of a long evaluation that were answered with an earlier result
    left_the_gpu: bool = False
    ending: Ending = field(default_factory=lambda: Ending("stopped"))

    @property
    def batches(self) -> list[Batch]:
        return [backward.batch for backward in self.backwards if backward.batch]

    @property
    def shift(self) -> int | None:
        """The one that most batches show, if enough positions do."""
        for shift in {batch.shift for batch in self.batches}:
            showing = [batch.telling for batch in self.batches if batch.shift == shift]
            if 2 * len(showing) > len(self.batches) and sum(showing) >= CONVINCING:
                return shift
        return None

    def is_evaluation(self, seen: Evaluation) -> bool:
        """Whether it is a loss that is only reported, and not a try of the model or a logarithm for some other end."""
        trained = [batch.loss for batch in self.batches]
        if seen.with_graph and (seen.count < 3 or not trained or seen.stack in trained):
            return False
        return seen.stock or any(seen.stack[-1:] == stack[-1:] for stack in trained)

    def mark(self, kind: Action, stack: Stack) -> None:
        if self.marks[-1:] != [Mark(kind, stack)]:
            self.marks.append(Mark(kind, stack))
