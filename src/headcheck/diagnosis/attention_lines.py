"""The line of each slip in attention: the one that computes the wrong value, or where a missing step belongs."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass

from ..anatomy import Anatomy, Attention
from ..anatomy.ops import COMPARISONS, EXPONENTIALS, REPEATS, RESHAPES, TRIANGLES, constants, factor
from ..binding import names
from ..binding.observing import reads_callers_mask
from ..binding.syntax import nodes, word, words
from ..tracing import Op, Spot, ancestors
from .cause import Scene

SCALE_NAMES = ".*(scal|temp|factor|denom|sqrt|norm).*"


@dataclass
class Steps:
    scene: Scene
    part: Attention
    anatomy: Anatomy
    callers: bool  # of two masks, the slip is in the one that the caller gave

    @property
    def scoring(self) -> list[Op]:
        site = self.part.sites[0]
        return [site.scores, *site.between]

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


def line_of(scene: Scene, fault: str, slip: str, part: Attention | None, anatomy: Anatomy | None) -> Spot | None:
    if part is None or anatomy is None:
        return scene.own_spot
    steps = Steps(scene, part, anatomy, callers=fault in ("mask-wrong-sample", "padding-mask-on-queries"))
    locator = LINES.get(slip if slip == "causal-negated" else fault) or LINES.get(fault.partition("-")[0])
    return (locator(steps) if locator else None) or steps.line(steps.softmax)


def _scale(steps: Steps) -> Spot | None:
    candidates = [*steps.part.paths["query"], *steps.part.paths["key"], *steps.scoring, *steps.part.paths["merge"]]
    op = next((op for op in reversed(candidates) if factor(op) is not None), steps.part.sites[0].scores)
    spot = steps.line(op)
    return spot and (_where_scale_is_set(steps.scene, spot) or spot)


def _where_scale_is_set(scene: Scene, spot: Spot) -> Spot | None:
    """`scores * self.scale` is right. What is wrong is the line that sets it."""
    definition = scene.outline.holding(spot)
    on_line = [node for node in nodes(definition.node) if getattr(node, "lineno", 0) == spot[1]] if definition else []
    if any(word(node) == "sqrt" or isinstance(getattr(node, "op", None), ast.Pow) for node in on_line):
        return None
    read = {word(node) for node in on_line if isinstance(getattr(node, "ctx", None), ast.Load)}

    def sets_it(node: ast.AST) -> bool:
        return (
            isinstance(node, ast.Assign)
            and word(node.targets[0]) in read
            and names.matches(SCALE_NAMES, word(node.targets[0]))
        )

    return next((found for found in scene.search(sets_it, definition) if found != spot), None)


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


def _window(steps: Steps) -> Spot | None:
    def reads(node: ast.AST) -> bool:
        compares = isinstance(node, ast.Compare) and "None" not in ast.dump(node)
        return compares and any(names.setting_role(name) == "window" for name in words(node))

    return next(steps.scene.search(reads), None) or steps.masking.spot


def _reshape(path: str, which: int) -> Callable[[Steps], Spot | None]:
    def find(steps: Steps) -> Spot | None:
        reshapes = [op.spot for op in steps.part.paths[path] if op.name in RESHAPES]
        return reshapes[which] if reshapes else None

    return find


def turning_steps(part: Attention, *roles: str) -> list[Op]:
    return [op for role in roles for op in part.paths[role] if op.name == "mul" and constants(op)]


def _rotation(steps: Steps) -> Spot | None:
    return next(map(steps.line, turning_steps(steps.part, "query", "key")), None)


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


LINES: dict[str, Callable[[Steps], Spot | None]] = {
    "scale": _scale,
    "size": _scale,
    "scale-missing": lambda steps: steps.line(steps.part.sites[0].scores),
    "softmax-missing": lambda steps: steps.line(steps.part.sites[0].mix),
    "weights": lambda steps: steps.line(steps.part.sites[0].mix),
    "key": _reshape("key", -1),
    "split": _reshape("query", -1),
    "merge": _reshape("merge", -1),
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
    "window": _window,
    "rope": _rotation,
    "rope-one-sided": _one_sided,
    "rope-on-values": _rotation_called("value"),
}
