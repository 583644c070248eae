"""The lines of the faults that a check confirms by failing."""

from __future__ import annotations

import ast
from collections.abc import Callable
from itertools import combinations

from torch import nn

from ..harness.errors import DEBUG, RUN_FAILURES
from ..harness.text import names
from ..harness.text.syntax import word, words
from ..harness.using.usage import loose_tables
from ..stages.ops import EXPONENTIALS, LAYOUT, LOOKUPS, REPEATS, STATISTICS, constants, number
from ..stages.parts import Projection
from ..suite.options import code_of
from ..suite.padding import wrong_comparison
from ..suite.peeking import dropout_on_scores, known_layers, mask_fill
from ..suite.pooling import active_dropout, first_head_layer
from ..suite.projections import share_weights
from ..suite.starting import stuck_weights
from ..tracing import Op, Spot, ancestors, tensor
from .attention_lines import reads_callers_mask
from .cause import Scene
from .classifiers import pooling_line
from .options import ignored_line


def locate(fault: str, scene: Scene) -> Spot:
    try:
        spot = LOCATORS[fault](scene) if fault in LOCATORS else None
    except (LookupError, StopIteration, *RUN_FAILURES):
        spot = None
    except Exception:
        if DEBUG:
            raise
        spot = None
    return spot or scene.own_spot


def _first(scene: Scene, test: Callable[[Op], object]) -> Spot | None:
    return next(op.spot for op in scene.anatomy.trace.ops if test(op))


def _mixing_step(scene: Scene) -> Spot | None:
    return _spreading_step(scene, -1) or _spreading_step(scene, 0)


def _spreading_step(scene: Scene, sample: int) -> Spot | None:
    """The first step at which a change to one sample reaches more than that sample's share."""
    unit = scene.unit.at(batch=8)  # a size that no other axis has
    unit = scene.unit if unit.trace(unit.input()).error else unit
    batch = unit.case.batch
    sample %= batch
    traces = [unit.trace(inputs) for inputs in (unit.input(), unit.input().changed_samples(slice(sample, sample + 1)))]
    for op, twin in zip(traces[0].ops, traces[1].ops, strict=False):
        if op.outputs[0].live and op.outputs[0].data.shape == twin.outputs[0].data.shape:
            moved = (tensor(op.outputs[0].data) - tensor(twin.outputs[0].data)).abs() > 1e-9
            others_moved = moved.ndim > 2 and len(moved) == batch and bool(moved.sum() > moved[sample].sum())
            if others_moved or int(moved.sum()) * batch > moved.numel():
                return op.spot
    return None


def _write_to_input(scene: Scene) -> Spot | None:
    trace = scene.unit.trace(scene.unit.input())
    inputs = set(trace.inputs.values())
    return next(op.spot for op in trace.ops if (op.in_place or op.name == "alias") and op.inputs[0] in inputs)


def _second_use(scene: Scene) -> Spot | None:
    for part in scene.anatomy.attentions:
        for first, second in combinations(part.sources, 2):
            if share_weights(part, first, second):
                ops = part.projections[first][0], part.projections[second][0]
                product = part.sites[0].mix if second == "value" else part.sites[0].scores
                return scene.outside_parts(product) if ops[0] is ops[1] else max(ops, key=lambda op: op.index).spot
    return None


def _repeat_of_values(scene: Scene) -> Spot | None:
    paths = scene.anatomy.attentions[0].paths
    steps = (*paths["key"], *paths["value"])
    last = [op for op in steps if op.name in REPEATS or (op.name in LOOKUPS and constants(op))][-1]
    return last.spot


def _shared_norm(scene: Scene) -> Spot | None:
    anatomy = scene.unit.anatomy
    pairs = (pair for block in scene.unit.wiring.blocks for pair in combinations(block, 2))
    second = next(b for a, b in pairs if set(a.norm_weights) & set(b.norm_weights))
    holders = [call.owner for call in second.norms[0].ops[0].call.outwards() if isinstance(call.owner, nn.Module)]
    for holder in holders:  # two names for one norm, as in `self.b = self.a`
        known = [name for name, module in holder._modules.items() if list(holder._modules.values()).count(module) > 1]
        if known:
            return assignment_to(scene, known[-1], holder)
    return scene.where_joined(second.norms[0], anatomy)


def _odd_norm(scene: Scene) -> Spot | None:
    steps = scene.unit.wiring.steps
    odd = next(step for step in steps if step.placement != steps[0].placement)
    return scene.where_joined(odd.norms[0], scene.unit.anatomy)


def _repeated_layer(scene: Scene) -> Spot | None:
    def repeats(node: ast.AST) -> bool:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return isinstance(node.left, ast.List)
        return isinstance(node, (ast.ListComp, ast.GeneratorExp)) and isinstance(node.elt, (ast.Name, ast.Attribute))

    appends = scene.search(
        lambda node: word(node) == "append" and isinstance(node, ast.Call) and not isinstance(node.args[0], ast.Call)
    )
    return (
        next(scene.search(repeats), None)
        or next(appends, None)
        or scene.where_joined(scene.anatomy.attentions[0], scene.anatomy)
    )


def _tying_line(scene: Scene) -> Spot | None:
    def ties(node: ast.AST) -> bool:
        if isinstance(node, ast.Assign):
            return word(node.targets[0]) in ("weight", "data") and "weight" in words(node.value)
        return isinstance(node, ast.Call) and word(node) == "copy_"

    return next(scene.search(ties))


def _rounding_line(scene: Scene) -> Spot | None:
    def divides_by_heads(node: ast.AST) -> bool:
        rounds = isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv)
        return rounds and any(names.setting_role(name, short=True) == "heads" for name in words(node))

    return next(scene.search(divides_by_heads))


def _head_line(scene: Scene) -> Spot | None:
    head = scene.unit.wiring.head
    if head is None and scene.subject.tapped and (first := first_head_layer(scene.unit)):
        head = Projection(first.inputs[0], first.outputs[0], [first])
    return scene.where_joined(head, scene.unit.anatomy) if head else None


def _head_made(scene: Scene) -> Spot | None:
    """Where the head's weights are drawn: the line that ties them, or else the one that makes them."""
    head = scene.unit.wiring.head
    assert head is not None
    path = next(w.path for w in scene.unit.instance.weights if w.array is max(head.weights, key=lambda v: v.size).data)
    name = next(key for key in reversed(path) if key != "weight")
    tying = scene.search(
        lambda n: isinstance(n, ast.Assign) and word(n.targets[0]) == "weight" and "weight" in words(n.value)
    )
    return next(tying, None) or assignment_to(scene, name)


def assignment_to(scene: Scene, name: object, owner: object = None) -> Spot | None:
    within = scene.outline.named(type(owner).__name__, scene.subject.definition)
    targets = scene.search(
        lambda n: isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store) and n.attr == name, within
    )
    return next(targets, None)


def _loose_table(scene: Scene) -> Spot | None:
    holder, name = loose_tables(scene.unit)[0]
    return assignment_to(scene, name, holder)


def _fill_line(scene: Scene) -> Spot | None:
    layer = known_layers(scene.subject.build(scene.subject.probe.but(causal=True, masked=True)), "mask")[0]
    fill = mask_fill(layer)
    op = max((op for op in layer.steps if _fill_in(op) < -10), key=_fill_in, default=None)
    if op is None:
        return None
    makers = [
        maker
        for maker in ancestors(v for v in op.inputs if not v.live)
        if any((number(a) or 0) < -10 for a in maker.args)
    ]
    if makers or any((number(given) or 0) < -10 for given in (*op.args, *op.kwargs.values())):
        return (makers[0] if makers else op).spot
    return next(scene.search(lambda node: isinstance(node, ast.Constant) and node.value == -fill), op.spot)


def _fill_in(op: Op) -> float:
    """The lowest number that a step may put in place of a score."""
    found = [number(given) or 0.0 for given in (*op.args[1:], *op.kwargs.values())]
    return min([0.0, *found, *(float(tensor(table.data).min()) for table in constants(op) if table.is_real)])


def _callers_fill(scene: Scene) -> Spot | None:
    unit = scene.subject.build(scene.subject.probe.but(masked=True))
    anatomy = unit.dissect(unit.input())
    site = anatomy.attentions[0].sites[0]
    return next(op.spot for op in (site.scores, *site.between) if reads_callers_mask(op, anatomy.trace))


def _wrong_ids(scene: Scene) -> Spot | None:
    """The comparison or, where one helper makes every mask, the call that hands it the ids."""
    wrong = wrong_comparison(scene.subject)
    assert wrong is not None
    op = wrong[0].op
    is_handed = any(type(given) is int and given == wrong[0].pad for given in op.call.arguments.values())
    calls = [call for call in scene.anatomy.trace.calls if call.code and call.code.co_name == op.call.code.co_name]  # type: ignore[union-attr]
    return (op.call.spot if is_handed or len(calls) > 1 else None) or op.spot


def _filling_line(scene: Scene) -> Spot | None:
    """Of the lines that fill a tensor with the stuck weight's number, the one that names most of its path."""
    weight = stuck_weights(scene.subject)[0]
    fillers = {"constant", "fill", "full", *(("ones",) if weight.tensor.any() else ("zeros", "zero"))}

    def fills(node: ast.AST) -> bool:
        return isinstance(node, ast.Expr | ast.Assign) and not fillers.isdisjoint(map(names.plain, words(node)))

    found = scene.outline.find(code_of(scene.subject), fills)
    return max(found, key=lambda pair: len(words(pair[0]) & {*weight.path[-2:]}), default=(None, None))[1]


def _row_attention(scene: Scene) -> Spot | None:
    over_columns = scene.unit.case.keys in scene.anatomy.attentions[0].sites[0].scores.outputs[0].data.shape[-2:]
    part = scene.anatomy.attentions[over_columns]
    masking = [op for site in part.sites for op in (site.scores, *site.between) if constants(op)]
    makers = [op for op in ancestors(constants(masking[0]) if masking else []) if scene.outside_parts(op) == op.spot]
    shaping = [op for op in makers if op.name not in LAYOUT or op.name == "setitem"]
    return shaping[-1].spot if shaping else scene.outside_parts(part.sites[0].scores)


def _statistic(scene: Scene) -> Spot | None:
    return [op.spot for op in scene.anatomy.ops if op.name in STATISTICS][-1]


def _division(scene: Scene) -> Spot | None:
    return next(op.spot for op in scene.anatomy.ops if op.name in ("sqrt", "rsqrt", "div", "rdiv", "reciprocal"))


def _exponential(scene: Scene) -> Spot | None:
    shifts = [op.spot for op in scene.anatomy.trace.ops if op.name in ("max", "amax")]
    return shifts[0] if shifts else _first(scene, lambda op: op.name in EXPONENTIALS)


LOCATORS: dict[str, Callable[[Scene], Spot | None]] = {
    "samples-mixed": _mixing_step,
    "input-mutated": _write_to_input,
    "buffer-not-registered": _loose_table,
    "weights-not-initialised": lambda scene: next(scene.search(lambda node: word(node) == "empty")),
    "softmax-overflow": _exponential,
    "qkv-projection-reused": _second_use,
    "heads-share-projection": lambda scene: scene.anatomy.attentions[0].projections["query"][0].spot,
    "heads-do-not-divide": _rounding_line,
    "gqa-groups-mismatched": _repeat_of_values,
    "dropout-before-softmax": lambda scene: getattr(dropout_on_scores(scene.unit), "spot", None),
    "mask-fill-too-weak": _fill_line,
    "mask-fill-half-overflow": _fill_line,
    "fully-masked-row-nan": _callers_fill,
    "norm-unbiased-variance": _statistic,
    "norm-eps-outside-sqrt": _division,
    "norm-eps-missing": _division,
    "norm-instance-shared": _shared_norm,
    "norm-placement-mixed": _odd_norm,
    "layers-share-instance": _repeated_layer,
    "final-norm-missing": _head_line,
    "weight-tying-broken": _tying_line,
    "init-logits-too-large": _head_made,
    "table-test-rows-leak": _row_attention,
    "argument-ignored": ignored_line,
    "init-units-alike": _filling_line,
    "padding-mask-wrong-ids": _wrong_ids,
    "padding-in-pooling": pooling_line,
    "dropout-in-eval": lambda scene: getattr(active_dropout(scene.subject), "spot", None),
}
