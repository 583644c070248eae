"""Reads what a loss asks for from its gradient, so that it does not matter how the loss is written.

However cross-entropy is shifted, flattened, masked or smoothed, its gradient at one position's logits is lowest at that
position's target, and zero where the position does not count.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch.autograd.graph import Node

from headcheck.loop.record import Batch

from .forward import Forward, Lookup, Loss, notes_on, number_of
from .padding import counted_padding

UNCOUNTED = -1
SHIFTS = (1, 0, 2, -1)  # in the order of trying
AGREEMENT = 0.95  # of the targets, since one that is already predicted well can hide in the gradient
FEWEST = 3  # positions that show anything
_TURNS = (torch.Tensor.contiguous, torch.t)  # time may be either axis
_SOFTMAX = ("Softmax", "Logsumexp", "ExpBackward")


def read(loss: torch.Tensor, forward: Forward, nodes: set[int]) -> Batch | None:
    """None if the loss is no cross-entropy."""
    heads = _heads(loss, forward)
    used = [each for each in forward.losses if each.node in nodes]
    if not heads or not used:
        return None
    gradients = torch.autograd.grad(loss, heads, retain_graph=True)
    if not all(gradient.isfinite().all() for gradient in gradients):  # as when a scaler starts too high
        return None
    wanted = [torch.where(each.amin(-1) < 0, each.argmin(-1), UNCOUNTED).cpu() for each in gradients]
    main = max(used, key=lambda each: 0 if each.scores is None else each.scores.numel())
    batch = Batch(main.stack, main.criterion, _value(main, heads[0].detach(), wanted[0]), heads[0].shape[-1])
    batch.probabilities = main.takes_logits and _are_probabilities(main.scores)
    lookups = [each for table in forward.lookups.values() for each in table if _holds_tokens(each, nodes)]
    pairs = [(lookup, targets) for each in wanted for lookup in lookups for targets in _laid_like(lookup.ids, each)]
    batch.shift, batch.telling, sources = _shift(pairs)
    if sources and batch.shift != 1:
        causal = {source: _is_causal(heads[0], source) for source in sources}
        source = max(sources, key=lambda each: causal[each] is not False)  # a decoder's input, before its encoder's
        batch.causal, batch.handed_twice = causal[source], source.handed_twice
        batch.drawn = bool(source.trail and source.trail.drawn)
        own = source.trail.cuts if source.trail else ()
        cuts = forward.targets.cuts if forward.targets and forward.targets is not source.trail else ()
        batch.cuts = tuple(cut for cut in cuts if cut not in own) or cuts[-1:]
    if not sources and main.targets is not None and heads[0].ndim == 3 and pairs:
        given = [(lookup, targets) for lookup in lookups for targets in _laid_like(lookup.ids, main.targets.cpu())]
        batch.scrambled = _shift(given)[0] == 1
    batch.wrong_axis = bool(sources) and _is_normalised_elsewhere(gradients[0].float())
    batch.padding = next(filter(None, (counted_padding(lookup, targets, lookups) for lookup, targets in pairs)), None)
    return batch


def _heads(loss: torch.Tensor, forward: Forward) -> list[torch.Tensor]:
    """The last learned maps before a softmax on the way to the loss, largest first."""
    maps = {output.grad_fn: output for output in forward.maps}
    heads, seen = {}, set()
    waiting: list[tuple[Node | None, bool]] = [(loss.grad_fn, False)]
    while waiting:
        node, normalised = visit = waiting.pop()
        if node is None or visit in seen or "learned" in notes_on(node):
            if normalised and node in maps:
                heads[node] = maps[node]
            continue
        seen.add(visit)
        normalised = normalised or any(word in node.name() for word in _SOFTMAX)
        waiting += [(earlier, normalised) for earlier, _ in node.next_functions]
    return sorted((head for head in heads.values() if head.ndim > 1), key=torch.Tensor.numel, reverse=True)


def _value(loss: Loss, logits: torch.Tensor, wanted: torch.Tensor) -> float | None:
    if loss.scores is not None and loss.targets is not None and loss.scores.ndim == loss.targets.ndim + 1:
        counted = loss.targets >= 0
        if int(counted.sum()) == int((wanted >= 0).sum()):  # the same targets, and logits as the loss got them
            logits, wanted = loss.scores.movedim(min(loss.scores.ndim - 1, 1), -1), loss.targets
    value = F.cross_entropy(logits[wanted >= 0].float(), wanted[wanted >= 0].to(logits.device).long())
    return float(value) if value.isfinite() else None


def _are_probabilities(scores: torch.Tensor | None) -> bool:
    if scores is None or scores.ndim < 2 or scores.min() < 0:
        return False
    return bool(((scores.float().sum(1) - 1).abs() < 0.02).all())


def _holds_tokens(lookup: Lookup, nodes: set[int]) -> bool:
    """And not positions, nor the ids of another pass."""
    ids = lookup.ids
    if (lookup.output.requires_grad and number_of(lookup.output.grad_fn) not in nodes) or ids.ndim != 2:
        return False
    return not any(ids.shape[axis] > 1 and (ids.diff(dim=axis) == 1).all() and ids.min() == 0 for axis in (0, 1))


def _laid_like(ids: torch.Tensor, targets: torch.Tensor) -> Iterator[torch.Tensor]:
    """The targets in each layout in which they could line up with the ids."""
    targets = torch.atleast_2d(targets)
    is_flat = targets.numel() == ids.numel() == targets.shape[-1]
    if is_flat or targets.shape == ids.shape:
        yield targets.reshape(ids.shape)
    if is_flat or targets.shape == ids.T.shape:
        yield targets.reshape(ids.T.shape).T


def _shift(pairs: list[tuple[Lookup, torch.Tensor]]) -> tuple[int | None, int, list[Lookup]]:
    """How far ahead the targets are, how many positions show it, and the inputs that they are ahead of."""
    for shift in SHIFTS:
        showing = [
            (lookup, _agreeing(turn(targets), turn(lookup.ids), shift)) for lookup, targets in pairs for turn in _TURNS
        ]
        if any(count for _, count in showing):
            return shift, max(count for _, count in showing), [lookup for lookup, count in showing if count]
    return None, 0, []


def _agreeing(targets: torch.Tensor, ids: torch.Tensor, shift: int) -> int:
    """Where the data repeats itself, as padding does, a right shift and a wrong one look alike and do not count."""
    if ids.shape[1] <= max(abs(shift), 1):
        return 0
    at = torch.arange(max(-shift, 0), ids.shape[1] - max(shift, 1))
    telling = (targets[:, at] >= 0) & (ids[:, at + shift] != ids[:, at + (shift != 1)])
    agrees = (targets[:, at] == ids[:, at + shift])[telling]
    return len(agrees) if len(agrees) >= FEWEST and agrees.float().mean() >= AGREEMENT else 0


def _is_normalised_elsewhere(gradient: torch.Tensor) -> bool:
    """The gradient sums to zero along the axis of a softmax, since adding to all its inputs changes nothing."""
    left = [float(gradient.sum(axis).abs().sum() / gradient.abs().sum()) for axis in range(gradient.ndim)]
    return left[-1] > 0.01 and min(left[:-1]) < 1e-4


def _is_causal(head: torch.Tensor, lookup: Lookup) -> bool | None:
    """Whether the first position's logits depend on no other token."""
    first = head[(0,) * (head.ndim - 1)].float()
    try:
        [reach] = torch.autograd.grad(first.sin().sum(), lookup.output, retain_graph=True)
    except RuntimeError:  # the table is frozen, or the blocks are checkpointed
        return None
    return not reach.flatten(0, -2)[1:].any()
