"""The verdicts on every stage of one run."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from ..forms import Frame, Layer, Sight, Verdict, embed, head, join, norm, token_map
from ..stages import Anatomy, Attention, Wiring, wire
from ..stages.dissect import calls_of
from .layers import judge_layer
from .measuring import is_finite, measured


class Judgement:
    """Each stage is judged once, when it is first asked for. One with no verdict is exactly a valid form."""

    def __init__(self, anatomy: Anatomy | None, frame: Frame, whole: bool = False, joined: bool = False) -> None:
        """`whole` is for a model, from its embedding to its head; `joined`, for what needs shortcuts and norms."""
        self.anatomy, self.frame, self.whole, self.joined = anatomy, frame, whole, joined

    @cached_property
    def wiring(self) -> Wiring:
        assert self.anatomy is not None
        return wire(self.anatomy)

    @cached_property
    def _layers(self) -> list[tuple[Layer | None, list[Verdict]]]:
        anatomy, frame = self.anatomy, self.frame
        if frame.bare is not None:
            return [judge_layer(self._only_attention, frame, "self", anatomy.norms if anatomy else [])]
        assert anatomy is not None
        found = []
        for part in filter(is_finite, anatomy.attentions):
            assert isinstance(part, Attention)
            role = self.wiring.role_of(part)
            whole = judge_layer(part, frame, role, anatomy.norms)
            pieces = calls_of(part, anatomy) if whole[0] is None and not frame.sights else []
            found += [whole] * (not pieces)
            found += [judge_layer(p, replace(frame, batch=len(p.source.data)), role, anatomy.norms) for p in pieces]
        return found

    def under(self, sight: Sight, role: str = "self") -> Judgement:
        """The same run, had it been asked for another pattern."""
        frame = replace(self.frame, sights={**self.frame.sights, role: sight})
        return Judgement(self.anatomy, frame, self.whole, self.joined)

    def masking(self, role: str, sight: Sight | None = None) -> tuple[Layer | None, list[Verdict]]:
        """The mask alone, of the first attention layer of a role."""
        frame, anatomy = self.frame if sight is None else self.under(sight, role).frame, self.anatomy
        if frame.bare is not None:
            return judge_layer(self._only_attention, frame, role, [], only_mask=True)
        part = next((p for p in anatomy.attentions if self.wiring.role_of(p) == role), None) if anatomy else None
        return judge_layer(part, frame, role, [], only_mask=True) if part else (None, [])

    @property
    def _only_attention(self) -> Attention | None:
        return self.anatomy.attentions[0] if self.anatomy and len(self.anatomy.attentions) == 1 else None

    @property
    def layers(self) -> list[Layer]:
        """The attention layers that could be measured."""
        return [layer for layer, _ in self._layers if layer is not None]

    @property
    def of_attention(self) -> list[Verdict]:
        return [verdict for _, verdicts in self._layers for verdict in verdicts]

    @cached_property
    def of_parts(self) -> list[Verdict]:
        """On its norms and token maps."""
        anatomy, found = self.anatomy, []
        if anatomy is None:
            return []
        on_stream = anatomy.stream_norms
        for one in filter(is_finite, anatomy.norms):
            found += measured("norm", one, norm.judge(one, self.frame, one in on_stream), one.ops)
        for part in filter(is_finite, anatomy.feed_forwards):
            found += measured("token map", part, token_map.judge(part, self.frame), part.ops)
        return found

    @cached_property
    def of_joins(self) -> list[Verdict]:
        if self.anatomy is None or self.frame.bare is not None or not self.anatomy.sublayers:
            return []
        return measured("join", None, join.judge(self.anatomy, self.wiring, self.joined), [])

    @cached_property
    def of_ends(self) -> list[Verdict]:
        """On a model's embeddings and its head."""
        if self.anatomy is None or not self.whole:
            return []
        starts = (v for chain in self.wiring.chains for v in embed.judge(self.anatomy, chain, self.frame))
        return measured("embed", None, starts, []) + measured("head", None, head.judge(self.wiring, self.frame), [])

    @property
    def verdicts(self) -> list[Verdict]:
        return [*self.of_ends, *self.of_parts, *self.of_attention, *self.of_joins]
