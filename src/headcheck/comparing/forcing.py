"""Takes both runs through their stages together. Each of the learner's stages is given the trusted stage's input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..faults import FAULTS
from ..forms import Verdict
from ..stages import FeedForward, Norm
from ..stages.ops import RANKINGS, flowing_into
from ..tracing import Array, Replay, Value, tensor
from . import contrasts, lines
from .attention import PLURAL, of_attention
from .contrasts import Difference
from .lineup import Pair, Run, Stage, line_up
from .transfer import WeightMap

# A cap or a clip shows only on large inputs. For each kind: what they are multiplied by, and the tolerance with them.
LOUD = {"attention": (4.0, 16.0), "feed-forward": (10.0, 1.0), "head": (30.0, 1.0)}
UNDONE = 0.05


@dataclass(eq=False)
class Row:
    mine: Stage | None
    theirs: Stage | None
    alone: float | None = None  # the gap on the same input, as a share of the largest number
    so_far: float | None = None  # the gap when each model runs by itself
    differences: list[Difference] = field(default_factory=list)
    unsure: bool = False  # its numbers differ, and its weights were only guessed

    @property
    def title(self) -> str:
        stage = self.mine or self.theirs
        assert stage is not None
        return stage.title

    @property
    def differs(self) -> bool:
        return any(difference.weight in ("shown", "always") for difference in self.differences)


def gap(mine: Tensor, theirs: Tensor, keep: Tensor | None = None) -> float:
    """Of (batch, length, channels), as a share of the largest number. Either may hold the last position alone."""
    if mine.ndim == theirs.ndim == 3 and 1 in (mine.shape[1], theirs.shape[1]):
        mine, theirs = mine[:, -1:], theirs[:, -1:]
    if mine.shape != theirs.shape:
        return torch.inf
    if keep is not None and keep.shape == mine.shape[:2]:
        mine, theirs = mine[keep], theirs[keep]
    apart = (mine - theirs).masked_fill(mine == theirs, 0.0).abs().nan_to_num(torch.inf, torch.inf)
    return float(apart.max() / theirs.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)) if apart.numel() else 0.0


def as_logits(scores: Tensor, own: str, other: str) -> Tensor:
    """Where only one model ends in a softmax, both are read as log-probabilities."""
    return scores if own == other else scores.log() if own == "softmax" else scores.log_softmax(-1)


class Forcing:
    def __init__(self, mine: Run, theirs: Run, weights: WeightMap, tolerance: float) -> None:
        self.mine, self.theirs, self.weights, self.tolerance = mine, theirs, weights, tolerance
        self.real = mine.inputs.rows()
        self.known: dict[Value, Array] = {}  # of my values, those that now hold their numbers
        self.passed: set[Value] = set()  # the same places in their run

    def depth(self) -> list[Row]:
        """Only how the gap grows when each model runs by itself."""
        pairs = line_up(self.mine, self.theirs)
        return [Row(a, b, so_far=self._gap(a, a.result, b.result) if a and b else None) for a, b in pairs]

    def rows(self) -> list[Row]:
        pairs, found, blind = line_up(self.mine, self.theirs), [], 0
        rejoined: list[Row] = []
        for at, (mine, theirs) in enumerate(pairs):
            if mine is None or theirs is None:
                found.append(_lone(pairs, at))
                blind = 2  # until the stream has been set again, it differs for this reason
                continue
            row = Row(mine, theirs, so_far=self._gap(mine, mine.result, theirs.result))
            row.differences += [] if blind else self._way_in(mine, theirs)
            rejoined += [row] * bool(row.differences)
            self._compare(row, mine, theirs)
            self._force(mine, theirs)
            found.append(row)
            blind = max(blind - 1, 0)
        for row in found if (found[-1].so_far or 0.0) <= self.tolerance else ():
            # A large gap that is gone by the end was undone: a factor stands in one stage here, and in the next there.
            if (row.alone or 0.0) > UNDONE or row in rejoined:
                row.differences, row.unsure = [d for d in row.differences if d.weight != "shown"], False
        return found

    def _gap(self, stage: Stage, mine: Tensor, theirs: Tensor, keep: Tensor | None = None) -> float:
        if stage.kind == "head":
            ends = self.mine.wiring.squashed, self.theirs.wiring.squashed
            mine, theirs = as_logits(mine, *ends), as_logits(theirs, *ends[::-1])
        both = keep if self.real is None or keep is None or keep.shape != self.real.shape else keep & self.real
        return gap(mine, theirs, self.real if both is None else both)

    def _way_in(self, mine: Stage, theirs: Stage) -> list[Difference]:
        """The sums and shortcuts between the stages before it and this one."""
        for own, other in dict.fromkeys(zip(mine.sources, theirs.sources, strict=True)):
            reached = Replay(list(self.known), [own])(*self.known.values())[0]
            if gap(self.mine.rows(reached), self.theirs.rows(other.data), self.real) > self.tolerance:
                steps = mine, flowing_into([own], self.known), theirs, flowing_into([other], self.passed)
                said = "The stages before this one are joined in another way: other numbers reach it."
                if named := self._shortcuts(mine):
                    return [replace(contrasts.of_steps("", *steps), message=named)]
                return list(contrasts.of_factors("a branch", *steps)) or [contrasts.of_steps(said, *steps)]
        return []

    def _shortcuts(self, stage: Stage) -> str:
        words = {"stream": "its input", "none": "nothing", "normed": "its normed input", "stale": "an earlier input"}
        done = [step for step in self.mine.wiring.steps if step.part.output in self.known]
        for own, other in list(zip(done, self.theirs.wiring.steps, strict=False))[-1:]:
            if own.shortcut != other.shortcut and {own.shortcut, other.shortcut} <= words.keys():
                noun = next(s.noun for s in stage.run.stages if s.part is own.part)
                return f"The shortcut round your {noun} carries {words[own.shortcut]}; theirs, {words[other.shortcut]}."
        steps = zip(self.mine.wiring.steps, self.theirs.wiring.steps, strict=False)
        for own, other in steps:
            if own.parallel != other.parallel:
                yours, others = ["side by side", "one after the other"][:: 1 if own.parallel else -1]
                return f"Your attention and feed-forward run {yours}; theirs run {others}."
        return ""

    def _compare(self, row: Row, mine: Stage, theirs: Stage) -> None:
        row.alone = self._alone(mine, theirs, 1.0)
        times, slack = LOUD.get(mine.kind, (0.0, 0.0))
        differs = row.alone > self.tolerance
        if not differs and times and not (mine.kind == "head" and self.mine.wiring.squashed == "softmax"):
            differs = self._alone(mine, theirs, times) > slack * self.tolerance
        named = list(dict.fromkeys(self._named(mine, theirs)))
        named = [found for found in named if differs or found.weight != "shown"]
        if differs and not any(found.weight in ("shown", "always") for found in named):
            slips = self._slips(mine, theirs)
            row.unsure = not slips and mine.title in self.weights.guessed
            named += slips or ([] if row.unsure else [self._by_value(mine, theirs)])
        row.differences += named

    def _given(self, mine: Stage, theirs: Stage, times: float) -> dict[Value, Array]:
        pairs = zip(mine.sources, theirs.sources, strict=True)
        laid = {own: self.mine.laid(times * self.theirs.rows(other.data), own) for own, other in pairs}
        return {own: times * own.data if array is None else array for own, array in laid.items()}

    def _alone(self, mine: Stage, theirs: Stage, times: float) -> float:
        given, loud = self._given(mine, theirs, times), {value: times * value.data for value in theirs.sources}
        own = mine.total(Replay(list(given), mine.outputs)(*given.values()))
        other = theirs.result if times == 1 else theirs.total(Replay(list(loud), theirs.outputs)(*loud.values()))
        keep = _same_routes(mine, given) & _same_routes(theirs, loud)
        return self._gap(mine, own, other, keep if keep.ndim else None)

    def _named(self, mine: Stage, theirs: Stage) -> Iterator[Difference]:
        own, other = self.weights.readings[mine.title]
        yield from contrasts.of_weights(mine, theirs, own, other)
        if isinstance(mine.part, Norm) and isinstance(theirs.part, Norm):
            yield from contrasts.of_norms(mine.side, mine.part, theirs.side, theirs.part)
        elif mine.kind == "attention":
            yield from of_attention(mine, theirs, own.heads, other.heads)
        elif mine.kind in (kinds := {"feed-forward": contrasts.of_token_maps, "head": contrasts.of_heads}):
            yield from kinds[mine.kind](mine, theirs)
        elif mine.kind == "embedding":
            yield from contrasts.of_embeddings(mine, theirs)

    def _slips(self, mine: Stage, theirs: Stage) -> list[Difference]:
        """What the judge holds against this stage, whatever the other model is."""
        own, other = ([v for v in s.run.judgement.verdicts if v.fails and v.part is s.part] for s in (mine, theirs))
        verdicts = [verdict for verdict in own if mine.part and verdict.message not in {v.message for v in other}]
        places = (lines.step(mine.side, verdict.ops) or contrasts.called(mine) for verdict in verdicts)
        return [Difference(_told(v), at, contrasts.called(theirs)) for v, at in zip(verdicts, places, strict=True)][:1]

    def _by_value(self, mine: Stage, theirs: Stage) -> Difference:
        """Within attention, the first of its values, weights and mixed values that differs."""
        first, second, what = mine.layer, theirs.layer, f"your {mine.noun} gives other numbers"
        own, other, given = mine.ops, theirs.ops, self._given(mine, theirs, 1.0)
        for name in ("query", "key", "value", "mixed") if first and second else ():
            assert first and second and first.part and second.part
            view, expected = first.core.views[name], second.core.views[name].read()
            found = view.read(dict(zip(view.values, Replay(list(given), view.values)(*given.values()), strict=True)))
            if name in ("query", "key"):  # their channels may stand in another order
                found, expected = found.abs().sort(-1).values, expected.abs().sort(-1).values
                found, expected = found / found.mean(), expected / expected.mean()
            if gap(found, expected) > self.tolerance:
                what = f"your {PLURAL.get(name, 'attention weights')} differ from theirs"
                own, other = (layer.making(name) if name in PLURAL else layer.steps for layer in (first, second))
                break
            own, other = (
                [op for op in s.ops if op.index > x.steps[-1].index] for s, x in ((mine, first), (theirs, second))
            )
        factors = (
            contrasts.of_factors(f"a value in the {mine.noun}", mine, own, theirs, other) if not first else iter(())
        )
        return next(factors, None) or contrasts.of_steps(f"On the same input, {what}.", mine, own, theirs, other)

    def _force(self, mine: Stage, theirs: Stage) -> None:
        for own, array in self._given(mine, theirs, 1.0).items():
            self.known.setdefault(own, array)
        for at, own in enumerate(mine.outputs):
            if (array := self.mine.laid(theirs.result * (at == 0), own)) is not None:
                self.known[own] = array
        self.passed |= {*theirs.sources, *theirs.outputs}


def _told(verdict: Verdict) -> str:
    """A slip's verdict holds only its evidence. The catalogue has the words."""
    return " ".join([*(FAULTS[fault].headline for fault in verdict.faults[:1]), verdict.message])


def _same_routes(stage: Stage, given: dict[Value, Array]) -> Tensor:
    """A replay keeps the recorded choice of experts. It holds for the tokens that would choose the same again."""
    same = torch.tensor(True)
    if not isinstance(stage.part, FeedForward) or stage.part.ranking is None:
        return same
    shape = stage.run.rows(stage.sources[0].data).shape[:2]
    for op in (op for op in {stage.part.ranking, *stage.ops} if op.name in RANKINGS and op.outputs[-1].is_choice):
        scores = Replay(list(given), op.inputs[:1])(*given.values())[0]
        again = op.run(scores, *op.args[1:], **op.kwargs)
        alike = tensor(again[-1] if isinstance(again, tuple) else again) == tensor(op.outputs[-1].data)
        if alike.numel() % shape.numel() == 0:
            same = same & stage.run.rows(alike.reshape(*stage.sources[0].data.shape[:-1], -1)).all(-1).bool()
    return same


def _lone(pairs: list[Pair], at: int) -> Row:
    mine, theirs = pairs[at]
    stage = mine or theirs
    assert stage is not None
    ahead = "before" in stage.noun or "final" in stage.noun
    nearby = pairs[at + 1 :] if ahead else pairs[:at][::-1]
    beside = next(pair[mine is not None] for pair in (*nearby, *pairs) if all(pair))
    assert beside is not None
    return Row(mine, theirs, differences=[contrasts.lone_norm(stage, mine is not None, beside)])
