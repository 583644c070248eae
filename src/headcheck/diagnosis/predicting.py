"""Names the slips in a language model's own loss and generation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..forms.decoding import greedy, is_cross_entropy
from ..harness import Crash
from ..harness.text.syntax import methods, nodes, word, words
from ..harness.using.decoding import generated, logits_of, own_loss, prompt_for, trace_loss
from ..tracing import Spot
from .cause import Cause, Scene

LOSS, FOLLOWS, CROPS = (
    "loss_is_cross_entropy_of_its_logits",
    "generation_follows_its_logits",
    "generation_keeps_the_latest_context",
)


def loss(scene: Scene) -> Iterator[Cause]:
    if not scene.failed(LOSS):
        return
    unit, inputs = scene.unit, scene.unit.input()
    targets = [unit.at(seed=unit.case.seed + step).input().x for step in (1, 2, 3)]
    theirs, output = [own_loss(unit, inputs, wanted) for wanted in targets], unit(inputs)
    logits = output.log() if unit.wiring.squashed == "softmax" else output
    if not logits.isfinite().all() or is_cross_entropy(theirs, logits, targets):
        return
    ops = trace_loss(unit, inputs, targets[0]).ops
    spot = next((op.spot for op in ops if op.name in ("cross_entropy", "nll_loss")), ops[-1].spot)
    turned = [wanted.T.reshape(wanted.shape) for wanted in targets]
    orders = [
        (logits, turned),
        *((other.reshape(logits.shape), targets) for other in (logits.transpose(0, 1), logits.mT)),
    ]
    if is_cross_entropy(theirs, logits.softmax(-1), targets):
        yield Cause("softmax-before-loss", [op.spot for op in ops if op.name == "softmax"][-1], checks=(LOSS,))
    elif any(is_cross_entropy(theirs, scores, wanted) for scores, wanted in orders):
        yield Cause("loss-misaligned", spot, checks=(LOSS,))
    else:
        yield Cause(None, spot, "Its loss is not the cross-entropy of its logits and the targets.", (LOSS,))


def generation(scene: Scene) -> Iterator[Cause]:
    if not scene.failed(FOLLOWS, CROPS) or scene.failed("cached_outputs_equal_a_full_pass", "runs"):
        return
    logits = partial(logits_of, scene.unit)
    prompts = [prompt_for(scene.unit.at(seed=seed)) for seed in range(6)]
    firsts = [generated(scene.unit, prompt, 1) for prompt in prompts]
    reads = {
        at: all(first.equal(greedy(logits, p, 1, at)) for first, p in zip(firsts, prompts, strict=True))
        for at in (-1, 0, -2)
    }
    if not reads[-1] and (reads[0] or reads[-2]):
        yield Cause("generate-wrong-position", _in_generate(scene, _picks_a_position), checks=(FOLLOWS,))
    elif scene.failed(FOLLOWS) and not isinstance(scene.failures[FOLLOWS].error, Crash):
        yield Cause(
            None,
            _in_generate(scene, _picks_a_position),
            "It does not add the token that its logits choose.",
            (FOLLOWS,),
        )
    if scene.failed(CROPS) and _crops_wrongly(scene, next((at for at, holds in reads.items() if holds), -1)):
        yield Cause(
            "generate-crop-wrong", _in_generate(scene, _crops) or _in_generate(scene, _calls_model), checks=(CROPS,)
        )


def _crops_wrongly(scene: Scene, position: int) -> bool:
    """It works within the context; past it, it raises, or goes on from the oldest tokens."""
    context = scene.subject.limits.longest or scene.unit.case.context
    prompts = [prompt_for(scene.unit.at(length=context, seed=seed)) for seed in range(4)]
    try:
        yours = [generated(scene.unit, prompt, 3) for prompt in prompts]
    except Crash:
        return not scene.failed(FOLLOWS) or position != -1

    def follows(crop: slice) -> bool:
        expected = (greedy(lambda tokens: logits_of(scene.unit, tokens[:, crop]), p, 3, position) for p in prompts)
        return all(map(lambda a, b: a.equal(b), yours, expected))

    return follows(slice(context)) and not follows(slice(-context, None))


def _in_generate(scene: Scene, test: Callable[[Any], object]) -> Spot | None:
    method = methods(scene.subject.definition.node).get("generate") or scene.subject.definition.node
    inside = set(map(id, nodes(method)))
    return next(scene.search(lambda node: id(node) in inside and test(node), scene.subject.definition), None)


def _indices(node: ast.AST) -> list[ast.expr]:
    return node.slice.elts if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple) else []


def _picks_a_position(node: ast.AST) -> bool:
    return any(not isinstance(index, ast.Slice) for index in _indices(node)[1:2])


def _crops(node: ast.AST) -> bool:
    return any(isinstance(index, ast.Slice) and words(index) for index in _indices(node)[1:2])


def _calls_model(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and word(node) in ("self", "forward")
