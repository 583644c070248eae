"""Names the slips in a key-value cache, by comparing the first layer's queries, keys and weights across runs.

No formula is needed, so a cache's slip is named whatever else is wrong. With random weights, numbers are fingerprints:
it is enough to ask whether one run's are among another's, in any layout.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from ..harness import Inputs, Unit
from ..harness.text import names
from ..harness.using.caching import emptied, empty_cache, next_cache, piece_of
from ..stages import Anatomy, Attention
from ..stages.ops import COMPARISONS, TRIANGLES, constants
from ..tracing import Replay, Spot, ancestors, tensor
from .attention_lines import turning_steps
from .cause import Cause, Scene

CHECK = "cached_outputs_equal_a_full_pass"
RESTARTS, TOP_LEFT, TURNED_AGAIN = "cache-position-restarts", "cache-causal-top-left", "cache-keys-rerotated"
OLD = 3  # tokens in the cache


def explain(scene: Scene) -> Iterator[Cause]:
    if not scene.failed(CHECK) or scene.failed("runs"):
        return
    unit = scene.subject.build(scene.subject.probe.but(causal=True))
    inputs, length = unit.input(), unit.case.length
    second = _piece(unit, inputs, OLD, length)
    whole, first = _piece(unit, inputs, 0, length), _piece(unit, inputs, 0, OLD)
    alone = _piece(unit, inputs.between(OLD, length), 0, length - OLD)
    faults = list(_slips(length - OLD, *(run.attentions[0] for run in (whole, first, second, alone))))
    yield from (Cause(fault, _line(scene, fault, second), checks=(CHECK,)) for fault in faults)
    narrow = None if TOP_LEFT in faults else _other_window(whole, second, length - OLD)
    if narrow is not None:
        yield Cause("cache-window-wrong", _window_line(scene, narrow, first), checks=(CHECK,))
    elif not faults and not scene.failed("matches_pytorch", "matches_sdpa"):
        joining = next((op.spot for op in second.ops if op.name in ("cat", "setitem") and constants(op)), None)
        yield Cause(None, joining or scene.own_spot, "A full pass is right; a pass through the cache is not.", (CHECK,))


def _piece(unit: Unit, inputs: Inputs, start: int, stop: int) -> Anatomy:
    """A run on some of the tokens, with all before them in the cache."""
    with emptied(unit):
        cache = empty_cache(unit)
        if start:
            cache = next_cache(unit.run(piece_of(unit, inputs, 0, start, cache))[0], cache)
        return unit.dissect(piece_of(unit, inputs, start, stop, cache))


def _slips(new: int, whole: Attention, first: Attention, second: Attention, alone: Attention) -> Iterator[str]:
    """`alone` ran on the second piece's tokens with an empty cache, so it gave them the first positions."""
    if not all(_among(first, whole, role) for role in ("query", "key")):  # the tokens are mixed even with no cache
        return
    if any(_among(alone, second, role) and not _among(alone, whole, role) for role in ("query", "key")):
        yield RESTARTS
    as_long = torch.isclose(_numbers(second, "key").norm(), _numbers(whole, "key").norm(), rtol=1e-3)
    if not _among(first, second, "key") and turning_steps(second, "key") and as_long:
        yield TURNED_AGAIN
    if _sees_only_the_first_keys(second, new) and not _sees_only_the_first_keys(whole, new):
        yield TOP_LEFT


def _numbers(part: Attention, role: str) -> Tensor:
    numbers = torch.cat([tensor(value.data).detach().double().flatten() for value in part.operands(role)])
    return numbers[numbers != 0]  # a cache of a fixed size has empty slots


def _among(part: Attention, other: Attention, role: str) -> bool:
    return bool(((_numbers(part, role)[:, None] - _numbers(other, role)).abs().amin(1) < 1e-4).all())


def _weights(part: Attention) -> Tensor:
    site = part.sites[0]
    if site.weights is not None:
        return tensor(site.weights.data)
    values = site.value.data  # a fused call: give each key a channel of its own
    marks = torch.eye(values.shape[-2]).to(values).expand(*values.shape[:-1], -1)
    return tensor(Replay([site.value], site.mix.outputs)(marks)[0])


def _other_window(whole: Anatomy, second: Anatomy, new: int) -> Attention | None:
    """The first layer with a window in which the new tokens see another number of keys through the cache."""
    for full, cached in zip(whole.attentions, second.attentions, strict=False):
        seen = [(_weights(part)[..., -new:, :] != 0).flatten(0, -3).any(0).sum(-1) for part in (full, cached)]
        if seen[0][-1] < OLD + new and seen[0].shape == seen[1].shape and not torch.equal(*seen):
            return cached
    return None


def _window_line(scene: Scene, part: Attention, first: Anatomy) -> Spot | None:
    """Where the mask is made or, if that hides no key from the last token, where the first run cut its cache."""
    settings = scene.unit.judged().frame.settings
    steps = [*ancestors(table for op in part.steps for table in constants(op)), *part.making("key")]
    if _weights(part)[..., -1, :].all():
        steps = [op for op in first.trace.ops if op.name == "getitem" and op.live_inputs] + steps
    return next(
        (op.spot for op in steps if any(names.setting_role(s.name) == "window" for s in settings(op))),
        part.sites[0].scores.spot,
    )


def _sees_only_the_first_keys(part: Attention, new: int) -> bool:
    """Whether the last queries put all their weight where the first ones should."""
    weights = _weights(part)[..., -new:, :]
    return bool(weights.tril().any()) and not weights.triu(1).any()


def _line(scene: Scene, fault: str, anatomy: Anatomy) -> Spot | None:
    part = anatomy.attentions[0]
    if fault == TOP_LEFT:
        steps = [op for op in (part.sites[0].scores, *part.sites[0].between) if constants(op)]
        makers = ancestors(constants(steps[0])) if steps else []
        cuts = [op for op in makers if op.name in {"getitem", *TRIANGLES, *COMPARISONS}]
        return (cuts or makers or steps or [part.sites[0].scores])[0].spot
    if fault == TURNED_AGAIN:
        return scene.beside_projections(turning_steps(part, "key")[-1], part)
    return _positions_line(scene, anatomy)


def _positions_line(scene: Scene, anatomy: Anatomy) -> Spot | None:
    """Where the positions are counted or their rows are picked; or the call to a helper that was told no offset."""
    part = anatomy.attentions[0]
    turning = turning_steps(part, "query", "key")
    makers = ancestors(constants(turning[0])) if turning else anatomy.trace.ops
    picking = [op for op in makers if op.name == "arange" or (op.name == "getitem" and not op.live_inputs)]
    shifting = [op for op in makers if turning and op.name == "sub" and "int" in str(op.outputs[0].data.dtype)]
    for op in (*shifting, *picking, *turning):
        was_told = any(type(given) is int and given == OLD for given in op.call.arguments.values())
        in_helper = turning and op.index > part.ops[0].index and not was_told
        return scene.beside_projections(op, part) if in_helper else op.spot
    return None
