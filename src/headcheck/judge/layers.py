"""Takes one attention layer through its stages, in the order in which each needs what the last has measured."""

from __future__ import annotations

from collections.abc import Iterator

from ..forms import Frame, Layer, Verdict, mask, mix, operands, scores, turn, weights
from ..forms.verdict import broken, lawful, new_in, slip
from ..stages import Attention, Norm
from ..stages.core import Core, Piecewise, Unpaired, read_core
from ..stages.opaque import measure, read_opaque
from ..stages.products import Unreadable
from .measuring import measured


def judge_layer(
    part: Attention | None, frame: Frame, role: str, norms: list[Norm], only_mask: bool = False
) -> tuple[Layer | None, list[Verdict]]:
    """The layer is None where it could not be measured, and the verdicts then say why."""
    found: list[Layer] = []

    def stages() -> Iterator[Verdict]:
        try:
            core = _core(part, frame)
        except Unreadable as reason:
            assert part is not None
            yield _unreadable(part, reason)
            return
        if refusal := _out_of_frame(part, core, frame, role):
            yield refusal
            return
        layer = Layer(part, core, frame, role, [norm for norm in norms if part and norm.ops[0] in part.ops])
        found.append(layer)
        yield from _transposed(layer, list(_masking(layer) if only_mask else _stages(layer)))

    verdicts = measured("attention", part, stages(), part.steps if part else [])
    return next(iter(found), None), verdicts


def _stages(layer: Layer) -> Iterator[Verdict]:
    yield from operands.judge(layer)
    yield from turn.judge(layer)
    yield from _masking(layer)
    yield from scores.judge(layer)
    yield from weights.judge(layer)
    yield from mix.judge(layer)


def _masking(layer: Layer) -> Iterator[Verdict]:
    yield from mask.measure(layer)
    yield from mask.judge(layer)


def _core(part: Attention | None, frame: Frame) -> Core:
    try:
        if part is not None:
            return read_core(part, frame.batch, frame.time_first, frame.bare is not None)
    except Unpaired:
        raise
    except Unreadable as reason:
        if frame.bare is None and part is not None:
            if not isinstance(reason, Piecewise):
                raise
            return read_opaque(part, frame.batch, frame.time_first)
    bare = frame.bare
    assert bare is not None
    return measure(bare.attend, bare.query, bare.key, bare.value, bare.query.shape[1])


def _unreadable(part: Attention, reason: Unreadable) -> Verdict:
    """A product over the wrong axes is broken, unless the layer holds something that may explain it."""
    if isinstance(reason, Unpaired) and not new_in(part.ops, scores.KNOWN | operands.KNOWN):
        return broken("scores" if reason.op is part.sites[0].scores else "mix", str(reason), reason.op)
    return lawful("attention", "Its attention is laid out in a way of its own", [part.sites[0].scores])


def _out_of_frame(part: Attention | None, core: Core, frame: Frame, role: str) -> Verdict | None:
    """Its sequences must be the caller's, for the caller's masks to say anything about them."""
    op, sight = part.sites[0].scores if part else None, frame.sights.get(role)
    if sight is None:
        return None
    if len(core.query) != frame.batch:
        if core.query.shape[2] == frame.batch and part and part.source.data.ndim == 3:
            return slip("scores", "samples-mixed", "Its attention runs across the samples, not along the tokens.", op)
        return lawful("attention", "It attends within parts of the sequence", [op])
    if frame.bare and core.query.shape != frame.bare.query.shape:
        if core.query.shape[2] == frame.bare.query.shape[2] and core.query.numel() == frame.bare.query.numel():
            return lawful("attention", "It splits its heads in a way of its own", [op])
        return broken("scores", "This product does not run over the tokens of its queries and keys.", op)
    keys = core.tokens["key"].length if core.tokens else core.key.shape[2]
    fits = sight.mask is None or (sight.mask.shape[-1] == keys and sight.mask.shape[1] in (1, core.query.shape[2]))
    if core.key.shape[2] != keys or not fits:
        return lawful("attention", "It has more or fewer keys than tokens", [op])
    return None


def _transposed(layer: Layer, verdicts: list[Verdict]) -> list[Verdict]:
    """Weights that are used the other way round look like an inverted mask with a softmax over the queries."""
    pair = [v for v in verdicts if {"causal-inverted", "softmax-wrong-axis"}.intersection(v.faults)]
    if len(pair) == 2 and layer.core.swapped:
        return [slip("mix", "weights-transposed", pair[1].message), *(v for v in verdicts if v not in pair)]
    return verdicts
