"""Names the slips in added positions, and in a rotary part."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..forms import Verdict
from ..forms.embed import NO_WAVES, judge_table, tables_in
from ..forms.turn import turning
from ..harness.text.syntax import nodes, word, words
from ..harness.using.closed_forms import added_table, turn_verdicts
from ..harness.using.usage import adds_positions, position_tables, source_lacks_positions
from ..kinds import WHOLE
from ..tracing import Spot
from .cause import Cause, Scene
from .waves import angles_line, repeated_wave, rotation_line

MATCHES = ("matches_pytorch",)


def rotation(scene: Scene) -> Iterator[Cause]:
    if scene.subject.kind != "rope":
        return
    counting = (op.spot for op in scene.anatomy.trace.ops if op.name in ("arange", "getitem") and not op.live_inputs)
    lines = {"rope-pairing-mixed": _angles_laid_out(scene), "rope-wrong-axis": next(counting, None)}
    lines["sinusoid-wrong-frequency"] = _frequency_line(scene)
    wide = scene.subject.build(scene.subject.probe.but(head_size=16))  # a share of a narrow head is a single pair
    for verdict in (verdict for verdict in turn_verdicts(scene.unit) or turn_verdicts(wide) if verdict.fails):
        fault = next(iter(verdict.faults), None)
        spot = lines.get(fault) if fault else rotation_line(scene, turning(scene.anatomy.ops))
        spot = spot or next((op.spot for op in verdict.ops), scene.own_spot)
        yield Cause(fault, spot, "" if fault else verdict.message, MATCHES)


def _angles_laid_out(scene: Scene) -> Spot | None:
    """In the rotation itself, or else in whatever makes its tables."""
    root = scene.subject.root
    makers = [d for d in scene.outline.closure(root.definition) if "cos" in words(d.node)] if root else []
    elsewhere = (spot for _, spot in scene.outline.find(makers, spreads_angles))
    own = scene.search(spreads_angles) if "cos" in words(scene.subject.definition.node) - _taken(scene) else iter(())
    return next(own, None) or next(elsewhere, None) or next(scene.search(spreads_angles), None)


def _taken(scene: Scene) -> set[str]:
    return set(scene.subject.signature.having("parent"))


def spreads_angles(node: ast.AST) -> bool:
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


def tables(scene: Scene, is_variant: bool = False) -> Iterator[Cause]:
    kind, unit = scene.subject.kind, scene.unit
    if kind == "positions" and (scene.failures or is_variant):
        ops = unit.trace(unit.input()).ops
        picking = (op for op in ops if op.name in ("arange", "getitem") and not op.live_inputs)
        if verdict := judge_table(added_table(unit), True, next(picking, None), unit.judged().frame):
            fault = next(iter(verdict.faults), None)
            spot = line_of(scene, fault, verdict) or scene.own_spot
            yield from [Cause(fault, spot, "" if fault else verdict.message, (*MATCHES, "runs"))] * verdict.fails
    elif kind in WHOLE and not scene.part_failed("positions") and adds_positions(unit):
        if source_lacks_positions(unit):
            yield Cause("position-never-added", _lookup_line(scene, "memory"), checks=("positions_matter",))
        elif not tables_in(unit.wiring.main) and not any(verdict.fails for verdict in unit.judged().of_ends):
            lost = scene.where_discarded([weight.array for weight in position_tables(unit)])
            yield Cause("position-never-added", lost or _lookup_line(scene, "x"), checks=("positions_matter",))


def line_of(scene: Scene, fault: str | None, verdict: Verdict) -> Spot | None:
    """A wrong table is mended where it is made, and not where its rows are picked."""
    spot = None
    if fault == "sinusoid-wrong-frequency":
        spot = repeated_wave(scene) or _frequency_line(scene)
    elif verdict.message == NO_WAVES:
        spot = repeated_wave(scene) or angles_line(scene)
    return spot or next((op.spot for op in verdict.ops), None)


def _lookup_line(scene: Scene, stream: str) -> Spot | None:
    """Where the tokens are embedded: outside a class that is only a table."""
    lookups = [part.ops[0] for part in scene.anatomy.embeddings if stream in part.output.origins]
    if not lookups:  # patches
        start = scene.unit.wiring.main.start
        return start.op.spot if start and start.op else None
    lookup = lookups[-1]
    holder = scene.outline.holding(lookup.spot) if lookup.spot else None
    is_table = holder is not None and not any("pos" in name.lower() or name == "pe" for name in words(holder.node))
    return (lookup.call.spot if is_table else None) or lookup.spot


def _frequency_line(scene: Scene) -> Spot | None:
    def is_base(node: ast.AST) -> bool:
        return isinstance(node, ast.Constant) and node.value in scene.outline.bases

    def raises(node: ast.AST) -> bool:
        return isinstance(getattr(node, "op", None), ast.Pow) or (
            isinstance(node, ast.Call) and word(node) in ("exp", "pow", "power")
        )

    with_base = scene.search(lambda node: raises(node) and any(map(is_base, nodes(node))))
    return next(with_base, None) or next(scene.search(raises), None)
