"""What else must be as in the solution, once the results agree: gradients, dropout, the weights and the edge cases."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torch import Tensor, nn

from headcheck.grading.questions import likeness
from headcheck.grading.questions.bouts import Bout
from headcheck.grading.questions.pairing import Pairing
from headcheck.harness.weights import Weight

_SETS_A_START = re.compile(r"(?i)initiali[sz]|\binit\b|_init_?w|reset_param|\bstd\b|xavier|kaiming")

Slip = tuple[str, str]  # a kind of loss, and its words


def slips(bout: Bout, brief: str) -> Iterator[Slip]:
    """`brief` is what students were told of the question."""
    mine, theirs = bout.outcome, bout.expected
    if bout.call.demand == "refusal":
        yield from [("accepts", "It accepts this call, which it should refuse with an error.")] * (not mine.crash)
    elif bout.call.demand == "finite":
        if mine.crash or not likeness.is_finite(mine.result) or _infinities(mine.result) > _infinities(theirs.result):
            yield "overflow", "On large inputs its result is not finite."
    else:
        if bout.gap > likeness.SAME:
            yield "nearly", f"Its numbers are slightly off. {likeness.in_words(mine.result, theirs.result)}"
        if mine.changed_input and not theirs.changed_input:
            yield "input-changed", "It changes its input, which the caller may still need."
        for pairing in bout.pairings:
            yield from _of_weights(pairing, bool(_SETS_A_START.search(brief)))
        if any(array.dtype.kind in "fc" for array in likeness.arrays(theirs.result)):
            yield from _in_training(bout)


def _infinities(result: likeness.Plain) -> int:
    return sum(int((abs(array) == float("inf")).sum()) for array in likeness.arrays(result) if array.dtype.kind == "f")


def _of_weights(pairing: Pairing, start_is_set: bool) -> Iterator[Slip]:
    if "sizes" in pairing.notes:
        yield "sizes", "A layer in it has another size than the one that was set."
    if "bias" in pairing.notes:
        yield "bias", "A layer in it has a bias where none was set, or lacks one that was."
    if _unregistered(pairing.mine, pairing.own_weights) > _unregistered(pairing.theirs, pairing.weights):
        yield "unregistered", "Some of its weights are not among its parameters(), so no optimiser would train them."
    if pairing.ties == [True, False] or (pairing.ties[1] and _keeps_apart(pairing)):
        yield "tied", "Its layers do not share their weights in the way that was set."
    for own, other, by_hand in pairing.fresh():
        if own.shape == other.shape and (by_hand or start_is_set) and _starts_apart(own, other, start_is_set):
            yield "start", "Its weights do not start at the values that were set."


def _unregistered(layer: object, weights: list[Weight]) -> int:
    known = set(map(id, layer.parameters())) if isinstance(layer, nn.Module) else None
    return 0 if known is None else sum(id(weight.array) not in known for weight in weights)


def _keeps_apart(pairing: Pairing) -> bool:
    """Whether the student keeps apart two weights that are one in the solution."""
    pairs = {(id(own.arrays[0]), id(other.arrays[0])) for own, other in pairing.pairs if other.arrays[0] is not None}
    return len(pairs) > len({other for _, other in pairs})


def _starts_apart(own: Tensor, other: Tensor, by_scale: bool) -> bool:
    even = [bool((weight == weight.flatten()[0]).all()) for weight in (own, other)]
    if any(even):
        return not own.allclose(other.to(own)) and (by_scale or all(even) or even[0] or own.ndim == 1)
    return by_scale and own.numel() >= 48 and not 1 / 3 < float(own.std() / other.std()) < 3


def _in_training(bout: Bout) -> Iterator[Slip]:
    theirs = bout.theirs.run(learning=True)
    if theirs.crash:
        return
    mine = bout.mine.run(learning=True)
    if mine.crash:
        if not bout.outcome.changed_input:  # PyTorch refuses that of a tensor that takes a gradient
            yield "gradient", f"In training, with gradients, it stops with {mine.crash}."
        return
    drops = likeness.gap(theirs.result, bout.expected.result) > likeness.NEARLY
    if mine.noisy or theirs.noisy:  # then only whether there is any dropout can be told
        if drops != (likeness.gap(mine.result, bout.outcome.result) > likeness.NEARLY) and not bout.expected.noisy:
            yield (
                "dropout",
                "In training it has no dropout." if drops else "In training it has dropout, and should not.",
            )
    elif likeness.gap(bout.outcome.result, bout.expected.result) > likeness.NEARLY:
        return  # it draws at random in a way of its own
    elif likeness.gap(mine.result, theirs.result) > likeness.NEARLY:
        yield "dropout", "In training its dropout is missing, extra, in another place or at another rate."
    elif theirs.gradients is not None and likeness.gap(mine.gradients, theirs.gradients) > 10 * likeness.NEARLY:
        yield "gradient", "Its result is right, and its gradient is not. Look for a detach, .data or .item()."
    elif any(_starved(pairing) for pairing in bout.pairings):
        yield "gradient", "Some of its weights get no gradient."


def _starved(pairing: Pairing) -> bool:
    pairs = (pair for own, other in pairing.pairs for pair in zip(own.arrays, other.arrays, strict=True))
    return any(
        isinstance(own, nn.Parameter) and own.grad is None and getattr(other, "grad", None) is not None
        for own, other in pairs
    )
