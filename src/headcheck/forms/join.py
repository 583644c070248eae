"""Join: each sublayer reads the stream, and is added back to it, with any norms and any positive constants."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..stages import Anatomy, Attention, Step, Wiring
from ..stages.ops import ACTIVATIONS, before_layout
from ..tracing import Op
from .verdict import Verdict, broken, lawful, slip

SLIPS = {"none": "residual-missing", "normed": "residual-from-normed", "stale": "residual-stale-input"}


def judge(anatomy: Anatomy, wiring: Wiring, is_block: bool) -> Iterator[Verdict]:
    """A lone attention or feed-forward needs no shortcut and no norm."""
    breaks = [found for chain in wiring.chains for found in chain.breaks]
    if not is_block and not anatomy.feed_forwards and any(step.shortcut == "stream" for step in wiring.steps):
        breaks = [replace(found, new=found.new or _ends_in_an_activation(anatomy, found.op)) for found in breaks]
    if new := [found.op for found in breaks if found.new]:
        yield lawful("join", "It has a further step between its attention, norms and feed-forward", new)
    if is_block and not anatomy.embeddings and (adding := _adding_tables(anatomy)):
        yield lawful("join", "It adds positions to its own input", adding)
    for found in [found for found in breaks if not found.new][:1]:
        said = "Up to here the parts are joined in a valid way; this step fits none."
        if found.reader is not None:
            said = "This sublayer reads the bare output of an earlier one, without the shortcut round it."
        yield replace(broken("join", said, found.op), part=found.reader)
    for step in wiring.steps if is_block else []:
        for verdict in _slips(anatomy, step, bool(breaks)):
            verdict.part = step.part
            yield verdict


def _ends_in_an_activation(anatomy: Anatomy, op: Op | None) -> bool:
    """Attention with a shortcut of its own and no feed-forward is a whole layer, and may end in one."""
    return op is not None and op.name in ACTIVATIONS and op is before_layout(anatomy.output).op


def _adding_tables(anatomy: Anatomy) -> list[Op]:
    """The steps that add a fixed row for each position to the stream of a block. An image is no such stream."""
    inside = {op for part in anatomy.parts for op in part.ops}
    adds = [op for op in anatomy.ops if op.name == "add" and op not in inside]
    tables = (op for op in adds if any(not value.live and value.data.ndim > 1 for value in op.inputs))
    return list(tables) if anatomy.trace.inputs["x"].data.ndim < 4 else []


def _slips(anatomy: Anatomy, step: Step, unsure: bool) -> Iterator[Verdict]:
    name = "attention" if isinstance(step.part, Attention) else "feed-forward"
    if step.wrong_source:
        evidence = "Cross-attention must take queries from the target, and keys and values from the source."
        yield slip("join", "cross-attn-wrong-source", evidence)
    if step.shortcut in SLIPS:
        joined = (step.branch or step.part).output
        adding = next((op for op in anatomy.ops if op.name == "add" and joined in op.inputs), None)
        evidence = f"The shortcut round the {name} does not carry that sublayer's input."
        yield slip("join", SLIPS[step.shortcut], evidence, None if step.shortcut == "none" else adding)
    elif step.placement == "none" and step.gained:
        yield lawful("join", "A branch has a learned gain in place of a norm", step.part.ops[-1:])
    elif step.placement == "none" and not unsure:
        yield broken("join", f"This {name} has no norm, neither before it nor after its shortcut.", None)
