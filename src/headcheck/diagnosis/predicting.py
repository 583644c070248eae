"""Names the slips in a language model's own loss and generation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch.nn.functional as F

from ..binding import Crash
from ..binding.decoding import generated, logits_of, own_loss, prompt_for, trace_loss
from ..binding.syntax import methods, nodes, word, words
from ..oracle import agree
from ..oracle.decoding import greedy, valid_losses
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
    logits, targets = unit(inputs), unit.at(seed=unit.case.seed + 1).input().x
    theirs = own_loss(unit, inputs, targets)
    if not logits.isfinite().all() or any(
        agree(theirs, valid, 1e-4) for valid in valid_losses(logits, targets, unit.network.squashed)
    ):
        return
    ops = trace_loss(unit, inputs, targets).ops
    spot = next((op.spot for op in ops if op.name in ("cross_entropy", "nll_loss")), ops[-1].spot)
    probabilities = logits if unit.network.squashed == "softmax" else logits.softmax(-1)
    orders = [(logits, targets.T), (logits.transpose(0, 1), targets), (logits.mT.reshape(logits.shape), targets)]
    if any(agree(theirs, valid, 1e-4) for valid in valid_losses(probabilities, targets)):
        yield Cause("softmax-before-loss", [op.spot for op in ops if op.name == "softmax"][-1], checks=(LOSS,))
    elif any(agree(theirs, F.cross_entropy(scores.flatten(0, 1), wanted.flatten()), 1e-4) for scores, wanted in orders):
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
