"""Names the slips in added positions, and in a rotary part."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..anatomy import wire
from ..anatomy.ops import factor
from ..binding.subject import MODELS
from ..binding.syntax import nodes, word, words
from ..binding.usage import adds_positions, source_lacks_positions
from ..oracle import agree, merge_heads, split_heads
from ..oracle.positions import ropes
from ..tracing import Op, Spot, ancestors, tensor
from .cause import Cause, Scene

MATCHES = ("matches_pytorch",)


def rotation(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind != "rope" or not scene.failed("matches_pytorch"):
        return
    x, output = split_heads(scene.unit.input().x, scene.unit.heads), scene.unit(scene.unit.input())
    turning = next((op.spot for op in scene.anatomy.ops if op.name == "mul"), scene.own_spot)
    if any(agree(output, merge_heads(rope(x)), 1e-3) for rope in ropes(scene.outline.bases, mismatched=True)):
        yield Cause("rope-pairing-mixed", next(scene.search(_spreads_angles), turning), checks=MATCHES)
    elif any(agree(output, rope(x.transpose(1, 2)).flatten(2), 1e-3) for rope in ropes(scene.outline.bases)):
        counting = (
            op.spot for op in scene.anatomy.trace.ops if op.name in ("arange", "getitem") and not op.live_inputs
        )
        yield Cause("rope-wrong-axis", next(counting, turning), checks=MATCHES)
    elif not agree(output, scene.unit.expected(scene.unit.input()), scene.subject.tolerance):
        yield Cause(None, turning, "This is no rotation of pairs of channels, in either pairing or direction.", MATCHES)


def _spreads_angles(node: ast.AST) -> bool:
    """A call that gives each channel of a pair its angle. The one that swaps the channels has a minus in it."""
    if not isinstance(node, ast.Call) or word(node) not in (
        "repeat",
        "repeat_interleave",
        "tile",
        "cat",
        "concatenate",
        "stack",
    ):
        return False
    negated = (n for given in node.args[:1] for n in nodes(given) if isinstance(n, ast.UnaryOp))
    return all(isinstance(minus.operand, ast.Constant) for minus in negated)


def tables(scene: Scene) -> Iterator[Cause]:
    kind, unit = scene.subject.kind, scene.unit
    if kind == "positions" and scene.failures:
        added, expected = (run(unit.input().scaled(0)) for run in (unit, unit.expected))
        trace = unit.trace(unit.input())
        yield from _slips(scene, added, expected, [op for op in trace.ops if not op.live_inputs] or trace.ops, True)
    if kind not in MODELS or scene.part_failed("positions"):
        return
    anatomy, embedding = scene.anatomy, unit.network.main.embedding
    entry = wire(anatomy).main.entry
    terms = [term for term in entry if not term.live]
    if source_lacks_positions(unit) and adds_positions(unit):
        yield Cause("position-never-added", _lookup_line(scene, "memory"), checks=("positions_matter",))
    for part in anatomy.embeddings:
        if embedding and not math.isclose(entry.get(part.output, embedding.scale), embedding.scale, rel_tol=1e-4):
            yield _wrong_share(scene, entry[part.output])
    if embedding is None or not all(
        any(term is part.output for part in anatomy.embeddings) for term in entry if term.live
    ):
        odd = next((term.op.spot for term in entry if term.live and term.op), scene.own_spot)
        yield Cause(None, odd, "The first block should read each token's embedding plus its position's.", MATCHES)
    elif embedding.positions is None and adds_positions(unit):
        yield Cause("position-never-added", _lookup_line(scene, "x"), checks=("positions_matter",))
    elif len(terms) == 1 and embedding.positions is not None and not embedding.segments:
        tokens = unit.input().x
        source = next(term for term in entry if term.live)
        added = (
            tensor(terms[0].data).detach().double().expand(source.data.shape)
            * entry[terms[0]]
            / embedding.position_scale
        )
        added = (
            added.transpose(0, 1)
            if added.shape[:2] != tokens.shape and added.ndim == 3
            else added.reshape(*tokens.shape, -1)
        )
        expected = embedding.positions(torch.arange(tokens.shape[1]), added.shape[-1]).expand_as(added)
        yield from _slips(scene, added, expected, ancestors(terms), not terms[0].learned)


def _wrong_share(scene: Scene, times: float) -> Cause:
    """The first block reads `times` the embedding, and that is none of the usual scales."""
    before = [op for op in scene.anatomy.ops if op.index < scene.anatomy.sublayers[0].ops[0].index]
    before = [op for op in before if not any(op in norm.ops for norm in scene.anatomy.norms)]
    if scaling := next((op for op in before if factor(op) == times), None):
        return Cause(None, scaling.spot, "The embeddings are scaled, but not by the root of the width.", MATCHES)
    joining = next((op.spot for op in before if len(op.live_inputs) == 2), scene.own_spot)
    return Cause(None, joining, "The first block should read each token's embedding exactly once.", MATCHES)


def _lookup_line(scene: Scene, stream: str) -> Spot | None:
    """Where the tokens are embedded: outside a class that is only a table."""
    lookup = [part for part in scene.anatomy.embeddings if stream in part.output.origins][-1].ops[0]
    holder = scene.outline.holding(lookup.spot) if lookup.spot else None
    is_table = holder is not None and not any("pos" in name.lower() or name == "pe" for name in words(holder.node))
    return (lookup.call.spot if is_table else None) or lookup.spot


def _slips(scene: Scene, added: Tensor, expected: Tensor, ops: list[Op], sinusoid: bool) -> Iterator[Cause]:
    """`added` is what each token of each sample gets; `ops` are the steps that pick it."""
    if added.shape != expected.shape or agree(added, expected, 2e-4):
        return
    picking = next((op.spot for op in ops if op.name in ("arange", "getitem")), ops[0].spot if ops else scene.own_spot)
    same_along_length = agree(added, added[:, :1].expand_as(added), 1e-9)
    if not added.any():
        yield Cause("position-never-added", scene.own_spot, checks=("runs", *MATCHES))
    elif same_along_length and len(added) > 1 and not agree(added[1], added[0], 1e-9):
        yield Cause("position-on-batch-axis", picking, checks=("positions_matter", *MATCHES))
    elif same_along_length:
        yield Cause("position-index-not-slice", picking, checks=("positions_matter", *MATCHES))
    elif sinusoid and not agree(added[0], expected[0], 2e-4) and _is_made_of_waves(added[0]):
        yield Cause("sinusoid-wrong-frequency", _frequency_line(scene) or picking, checks=MATCHES)
    else:
        yield Cause(None, picking, "What is added here is not the position table's first rows.", MATCHES)


def _is_made_of_waves(table: Tensor) -> bool:
    """Half the columns are the sine of position times some frequency, and half the cosine."""
    positions, is_cosine = torch.arange(len(table))[:, None], table[0] > 0.5
    second = table[1].clamp(-1, 1)
    waves = torch.where(is_cosine, (positions * second.acos()).cos(), (positions * second.asin()).sin())
    return 2 * int(is_cosine.sum()) == len(is_cosine) and agree(table, waves, 2e-3)


def _frequency_line(scene: Scene) -> Spot | None:
    def is_base(node: ast.AST) -> bool:
        return isinstance(node, ast.Constant) and node.value in scene.outline.bases

    def raises(node: ast.AST) -> bool:
        return isinstance(getattr(node, "op", None), ast.Pow) or (
            isinstance(node, ast.Call) and word(node) in ("exp", "pow", "power")
        )

    with_base = scene.search(lambda node: raises(node) and any(map(is_base, nodes(node))))
    return next(with_base, None) or next(scene.search(raises), None)
