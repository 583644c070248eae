"""The line of each slip in attention: the one that computes the wrong value, or where a missing step belongs."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from ..forms import Layer, Verdict
from ..forms.scores import scaling_steps
from ..forms.turn import turning
from ..harness.text import names
from ..harness.text.origins import takes_a_root
from ..harness.text.syntax import word, words
from ..stages import Anatomy, Attention
from ..stages.ops import COMPARISONS, EXPONENTIALS, REPEATS, TRIANGLES, constants, factor
from ..tracing import Op, Spot, Trace, ancestors
from .cause import Scene
from .positions import spreads_angles
from .waves import rotation_line


@dataclass
class Steps:
    scene: Scene
    part: Attention
    anatomy: Anatomy
    op: Op | None  # the step that the judge blames
    callers: bool  # of two masks, the slip is in the one that the caller gave

    @property
    def scoring(self) -> list[Op]:
        return self.part.sites[0].steps

    @property
    def softmax(self) -> Op:
        return next((op for op in self.scoring if op.name in EXPONENTIALS), self.part.sites[0].mix)

    @property
    def masking(self) -> Op:
        """The step that applies a mask."""
        applying = [op for site in self.part.sites for op in (site.scores, *site.between) if constants(op)]
        chosen = [op for op in applying if self.callers and reads_callers_mask(op, self.anatomy.trace)]
        return (chosen or applying or [self.softmax])[0]

    @property
    def mask_makers(self) -> list[Op]:
        return ancestors(constants(self.masking))

    def line(self, op: Op) -> Spot | None:
        return self.scene.outside_parts(op)


def line_of(scene: Scene, fault: str | None, verdict: Verdict, anatomy: Anatomy) -> Spot | None:
    assert isinstance(verdict.part, Attention)
    callers = fault in ("mask-wrong-sample", "padding-mask-on-queries") or verdict.faults[:1] == ("mask-dropped",)
    steps = Steps(scene, verdict.part, anatomy, next(iter(verdict.ops), None), callers)
    name = "causal-negated" if "causal-negated" in verdict.faults else fault or UNNAMED.get(verdict.stage, "")
    locator = LINES.get(name) or LINES.get(name.partition("-")[0])
    return (locator(steps) if locator else None) or steps.line(steps.op or steps.softmax)


def reads_callers_mask(op: Op, trace: Trace) -> bool:
    """Whether a step applies a mask that was passed in or made from the tokens, and not one of the code's own."""
    given = set(trace.calls[0].values.values()) if trace.calls else set()
    return not given.isdisjoint([*constants(op), *(v for maker in ancestors(constants(op)) for v in maker.inputs)])


def _scale(steps: Steps) -> Spot | None:
    scaling = (op for op in reversed([*steps.scoring, *steps.part.paths["merge"]]) if factor(op) is not None)
    op = steps.op or next(scaling, steps.part.sites[0].scores)
    outline, spot = steps.scene.outline, steps.line(op)
    found = outline.origins.factor_set_at(op)  # `scores * self.scale` is right. What is wrong is the line that sets it
    in_sound_part = found and op.spot and spot != op.spot and outline.holding(found) is outline.holding(op.spot)
    return spot if in_sound_part else found or spot


def roots_taken(scene: Scene, layer: Layer) -> int:
    """On the lines that work out the scale."""
    spots = {scene.outline.origins.factor_set_at(op) or op.spot for op in scaling_steps(layer)}
    return sum(spot in spots for spot in scene.search(takes_a_root))


def _triangle(steps: Steps) -> Spot | None:
    """Where the causal pattern is cut, which for a stored mask is in a constructor."""
    made = [op for op in steps.mask_makers if op.name in TRIANGLES | COMPARISONS]
    if made:
        return made[0].spot
    owner = steps.scene.outline.holding(steps.masking.spot) if steps.masking.spot else None
    cuts = lambda node: isinstance(node, ast.Call) and word(node) in TRIANGLES  # noqa: E731
    return next(steps.scene.search(cuts, owner), None) or next(steps.scene.search(cuts), None) or steps.masking.spot


def _polarity(steps: Steps) -> Spot | None:
    """The triangle is right, and it is read the wrong way round: by this code, or as its caller hands it over."""
    own = steps.line(steps.masking) == steps.masking.spot
    return steps.masking.spot if own else _triangle(steps)


def _mask_made(steps: Steps) -> Spot | None:
    """The last step that shapes the mask outside the parts that were judged alone, or else where it is applied."""
    own = [op for op in steps.mask_makers if steps.line(op) == op.spot]
    return own[-1].spot if own else steps.line(steps.masking)


def _either_mask(steps: Steps) -> Spot | None:
    """The test that lets one mask shut out the other."""

    def chooses(node: ast.AST) -> bool:
        tested = words(node.test) if isinstance(node, ast.If) else set()
        return {"causal", "mask"} <= {names.role_in(names.ARGUMENTS, name) for name in tested}

    return next(steps.scene.search(chooses), None) or _mask_made(steps)


def _binary_mask(steps: Steps) -> Spot | None:
    return steps.masking.spot if steps.line(steps.masking) == steps.masking.spot else _mask_made(steps)


def _ignored(steps: Steps) -> Spot | None:
    scores = {value for op in steps.scoring for value in op.outputs}
    discarded = [
        op
        for op in steps.anatomy.trace.ops
        if op not in steps.anatomy.ops and constants(op) and scores.intersection(op.inputs)
    ]
    return steps.line(discarded[0] if discarded else steps.softmax)


def _on_queries(steps: Steps) -> Spot | None:
    spread = [op for op in steps.mask_makers if op.outputs[0].data.ndim > 2]
    return next((op.spot for op in spread if op.outputs[0].data.shape[-1] == 1), spread[0].spot if spread else None)


def _wrong_sample(steps: Steps) -> Spot | None:
    batch = len(steps.anatomy.trace.inputs["x"].data)
    moved = (op for op in steps.mask_makers if op.name in REPEATS or len(op.outputs[0].data) % batch)
    return next(moved, steps.masking).spot


def _training_switch(steps: Steps) -> Spot | None:
    return next(
        steps.scene.search(lambda node: isinstance(node, (ast.If, ast.IfExp)) and "training" in words(node.test)), None
    )


def window_line(scene: Scene) -> Spot | None:
    """A step with the window whose result is thrown away, or else the comparison with it."""

    def reads(node: ast.AST) -> bool:
        compares = isinstance(node, ast.Compare) and "None" not in ast.dump(node)
        return compares and any(names.setting_role(name) == "window" for name in words(node))

    used = set(ancestors([scene.anatomy.output]))
    idle = (op for op in scene.anatomy.trace.ops if op not in used and not op.live_inputs)
    settings = scene.unit.judged().frame.settings
    lost = (op.spot for op in idle if any(names.setting_role(setting.name) == "window" for setting in settings(op)))
    mentions = scene.search(
        lambda node: (
            isinstance(node, ast.Attribute | ast.Name)
            and isinstance(node.ctx, ast.Load)
            and names.setting_role(word(node)) == "window"
        )
    )
    return next(lost, None) or next(scene.search(reads), None) or [None, *mentions][-1]


def _bias(steps: Steps) -> Spot | None:
    """Where it is added, or for a fused call, the last step that makes it."""
    op = steps.op or steps.softmax
    makers = [maker for maker in ancestors(constants(op)) if maker.name in ("mul", "neg")]
    return makers[-1].spot if op.name == "sdpa" and makers else steps.line(op)


def turning_steps(part: Attention, *roles: str) -> list[Op]:
    return [op for role in roles for op in turning(part.making(role))]


def _rotation(steps: Steps) -> Spot | None:
    return next(map(steps.line, turning_steps(steps.part, "query", "key")), None)


def _broken_rotation(steps: Steps) -> Spot | None:
    return rotation_line(steps.scene, turning_steps(steps.part, "query")) or _rotation(steps)


def _rotation_called(*roles: str) -> Callable[[Steps], Spot | None]:
    """The rotation is right, and what it is called on is not."""
    return lambda steps: next(
        (steps.scene.beside_projections(op, steps.part) for op in turning_steps(steps.part, *roles)), None
    )


def _one_sided(steps: Steps) -> Spot | None:
    """If the other side is turned too, that result is thrown away, or the product takes the wrong tensor."""
    scene, scores = steps.scene, steps.part.sites[0].scores
    for op in steps.anatomy.trace.ops[: scores.index]:
        if op.name == "mul" and op.live_inputs and constants(op) and op not in steps.anatomy.ops:
            spot = scene.beside_projections(op, steps.part)
            bare = set(scene.search(lambda node: isinstance(node, ast.Expr)))
            return spot if spot in bare else steps.line(scores)
    return _rotation_called("query", "key")(steps)


UNNAMED = {"scores": "scale", "turn": "turn"}
LINES: dict[str, Callable[[Steps], Spot | None]] = {
    "scale": _scale,
    "size": _scale,
    "scale-missing": lambda steps: steps.line(steps.part.sites[0].scores),
    "softmax-missing": lambda steps: steps.line(steps.part.sites[0].mix),
    "weights": lambda steps: steps.line(steps.part.sites[0].mix),
    **dict.fromkeys(["key", "split", "merge"], lambda steps: steps.op.spot if steps.op else None),
    "softmax": lambda steps: steps.line(steps.softmax),
    "softcap": lambda steps: steps.scene.beside_projections(steps.op or steps.softmax, steps.part),
    "distance": _bias,
    "causal": _triangle,
    "causal-negated": _polarity,
    "causal-only-in-training": _training_switch,
    "causal-lost-with-padding": _either_mask,
    "cross": lambda steps: steps.line(steps.masking),
    "mask": lambda steps: steps.line(steps.masking),
    "mask-ignored": _ignored,
    "mask-binary-added": _binary_mask,
    "mask-wrong-sample": _wrong_sample,
    "padding": _on_queries,
    "rope": _rotation,
    "turn": _broken_rotation,
    "rope-pairing-mixed": lambda steps: next(steps.scene.search(spreads_angles), None) or _rotation(steps),
    "rope-one-sided": _one_sided,
    "rope-on-values": _rotation_called("value"),
}
