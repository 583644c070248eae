"""Names the slips in softmax, norms and feed-forwards."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from torch import Tensor

from ..anatomy import FeedForward, Norm
from ..anatomy.ops import LAYOUT, LIBRARY_NORMS, STATISTICS, is_bias, is_projection
from ..binding import names
from ..binding.reading import read_feed_forward, read_norm
from ..binding.syntax import word
from ..oracle import agree
from ..tracing import Op, Replay, Spot, like, tensor
from .cause import Cause, Scene

ALONE = ("each_position_is_treated_alone", "samples_are_independent", "matches_pytorch")
WRONG_RMS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x.var(-1, keepdim=True, correction=0).sqrt(),
    lambda x: x.var(-1, keepdim=True).sqrt(),
    lambda x: x.square().sum(-1, keepdim=True).sqrt(),
    lambda x: x.square().mean(-1, keepdim=True),
]


def softmax(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind == "softmax" and scene.failed("matches_pytorch", "runs"):
        x, output = scene.unit.input().x, scene.unit(scene.unit.input())
        sums = [op.spot for op in scene.anatomy.ops if op.name in ("sum", "softmax")]
        others = [x.softmax(0), x.softmax(1), x.flatten().softmax(0).view(x.shape)]
        if not agree(output, x.softmax(-1), 1e-4):
            fault = "softmax-wrong-axis" if any(agree(output, other, 1e-4) for other in others) else None
            yield Cause(fault, sums[-1] if sums else scene.own_spot, checks=("matches_pytorch",))


def final_softmax(scene: Scene) -> Iterator[Cause]:
    last = scene.anatomy.output.op if scene.subject.is_model else None
    if last is not None and last.name in ("softmax", "log_softmax"):
        logits, output = (tensor(value.data).double() for value in (last.inputs[0], last.outputs[0]))
        right = [agree(output, getattr(logits, last.name)(axis), 1e-4) for axis in range(logits.ndim)]
        if any(right) and logits.shape[right.index(True)] != scene.subject.limits.vocabulary:
            yield Cause("softmax-wrong-axis", last.spot, checks=ALONE)


def norms(scene: Scene) -> Iterator[Cause]:
    if scene.subject.weightless or scene.part_failed("norm"):
        return
    for at, part in enumerate(scene.anatomy.norms):
        statistics = [op.spot for op in part.ops if op.name in STATISTICS | LIBRARY_NORMS]
        x, output = tensor(part.source.data).double(), tensor(part.output.data).double()
        if x.isfinite().all() and _reads_other_tokens(part):
            yield Cause("norm-wrong-axis", statistics[0], checks=ALONE)
            return
        layer = read_norm(scene.unit.anatomy.norms[at])
        if x.isfinite().all() and not agree(output, layer(x), scene.subject.tolerance):
            gain, bias = layer.read(x.shape[-1])
            wrong = not layer.centred and any(
                agree(output, x / divisor(x) * gain + bias, 1e-3) for divisor in WRONG_RMS
            )
            yield (
                Cause("rmsnorm-wrong-statistic", statistics[0], checks=ALONE[-1:])
                if wrong
                else _unnamed_norm(scene, part)
            )
            return


def _reads_other_tokens(part: Norm) -> bool:
    x = tensor(part.source.data).detach().double()
    rows = x.reshape(-1, x.shape[-1]).clone()
    rows[1:] = rows[1:] * 2 + 1
    after = tensor(Replay([part.source], [part.output])(like(rows, part.source.data))[0])
    now, then = (output.double().reshape(rows.shape)[0] for output in (after, tensor(part.output.data)))
    return not agree(now, then, 1e-6)


def _unnamed_norm(scene: Scene, part: Norm) -> Cause:
    """The last statistic that is right, and the step that reads it."""
    x = tensor(part.source.data).detach().double()
    right = [x.mean(-1), x.var(-1, correction=0), x.var(-1), x.std(-1), x.std(-1, correction=0)]
    right += [] if any(op.name == "sub" for op in part.ops) else [x.square().mean(-1)]
    for op in (op for op in part.ops if op.name in STATISTICS):
        found = tensor(op.outputs[0].data).double().flatten()
        if not any(agree(found, statistic.flatten(), 1e-4) for statistic in right):
            return Cause(None, op.spot, "This is neither the mean nor the variance of a token's features.", ALONE[-1:])
    scaling = next((op for op in part.ops if op.name in ("div", "rsqrt", "sqrt")), part.ops[-1])
    return Cause(None, scaling.spot, "The statistics match PyTorch's; the normalised values do not.", ALONE[-1:])


def feed_forwards(scene: Scene) -> Iterator[Cause]:
    if scene.subject.weightless or scene.part_failed("feed_forward"):
        return
    for part, one_token in list(zip(scene.anatomy.feed_forwards, scene.unit.anatomy.feed_forwards, strict=False))[:1]:
        assert part.down is not None
        first = part.ups[0].ops[0]  # its own input has the tokens in the order of its output
        source = part.source if first.name == "conv1d" else first.live_inputs[0]
        layer, x = read_feed_forward(one_token, scene.subject.choices), tensor(source.data).double()
        output = tensor(part.output.data).double()
        if (
            not x.isfinite().all()
            or x.shape[-1] != layer.up.index.shape[1]
            or agree(output.flatten(), layer(x).flatten(), scene.subject.tolerance)
        ):
            return
        bends = [op for op in part.ops if not (op.name in LAYOUT or is_bias(op) or is_projection(op))]
        before = [op for op in bends if op.index < part.down.ops[0].index]
        linear = layer.multiplier is None and agree(
            tensor(part.down.output.data).double().flatten(), layer.down(layer.up(x)).flatten(), 1e-4
        )
        if linear and bends:
            yield Cause("ffn-activation-last", _in_sequence(scene, part, bends[0]), checks=("matches_pytorch",))
        elif linear:
            yield Cause(
                "ffn-activation-missing", _in_sequence(scene, part, part.down.ops[0]), checks=("is_not_affine",)
            )
        else:
            message = "The first layer matches PyTorch's; what follows it is no activation that PyTorch has."
            yield Cause(None, (before or bends or part.ops)[0].spot, message, ("matches_pytorch",))


def _in_sequence(scene: Scene, part: FeedForward, op: Op) -> Spot | None:
    """A step of an `nn.Sequential` runs on the line that calls it, but is chosen on the line that lists it."""
    owner = scene.outline.holding(op.spot) if op.spot else None
    if owner is None or len({step.spot for step in part.ops}) > 1:
        helpers = [call for call in op.call.outwards() if not call.holds(part.ops[0])]
        return helpers[-1].spot if helpers else op.spot
    used = [owner, *scene.outline.closure(owner)]
    for sequence, (file, _) in scene.outline.find(used, _lists_layers):
        listed = [item.lineno for item in sequence.args if names.plain(word(item)) == names.plain(op.name)]
        if listed:
            return file, listed[-1]
    return op.spot


def _lists_layers(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and [word(item) for item in node.args].count("Linear") > 1
