"""Code that runs, in a design for which the oracle has no formula. It can still be judged from outside."""

from __future__ import annotations

from ..anatomy import Anatomy, Attention, Wiring
from ..anatomy.ops import LIBRARY_NORMS, STATISTICS, TRIANGLES
from ..tracing import Op, tensor
from . import names
from .errors import Crash, Hollow, Unbound, Unscaled
from .observing import masks_in
from .subject import Limits, Subject
from .syntax import methods


def refuse_unknown_designs(anatomy: Anatomy, wiring: Wiring) -> None:
    """A mismatch with the oracle would say nothing about these being wrong."""
    for part in anatomy.attentions:
        if any(op.name in LIBRARY_NORMS | STATISTICS for role in part.sources for op in part.paths[role]):
            raise Unbound("It normalises its queries or keys, and headcheck has no formula for that.")
        if _adds_to_scores(part):
            _require_a_scale(part)
            raise Unbound("Its scores get a bias, a cap or a learned scale, and headcheck has no formula for that.")
    odd = wiring.lost_at
    if odd is not None and odd.name == "add" and not anatomy.embeddings and _adds_a_table_first(odd, anatomy):
        raise Unbound("It adds positions to vectors, with no embedding, and headcheck has no formula for that.")
    scaled_by_weight = odd is not None and odd.name == "mul" and any(v.learned and v.data.ndim < 2 for v in odd.inputs)
    loose = {op for op in anatomy.ops if op.name in STATISTICS} - {op for part in anatomy.parts for op in part.ops}
    strays = [part for part in anatomy.projections if part is not wiring.head]
    if odd is not None and (scaled_by_weight or loose or strays or odd.name in ("cat", "conv1d")):
        raise Unbound("It has a step between its attention, norms and feed-forward that headcheck has no formula for.")


def _adds_a_table_first(op: Op, anatomy: Anatomy) -> bool:
    is_first = all(op.index < part.ops[0].index for part in anatomy.sublayers)
    return is_first and any(not value.live and value.size > 1 for value in op.inputs)


def _adds_to_scores(part: Attention) -> bool:
    scoring = [op for site in part.sites for op in (site.scores, *site.between)]
    tables = [tensor(table.data) for table in masks_in(part) if "float" in str(table.data.dtype)]
    return any(len(table.unique()) > 3 for table in tables) or any(
        op.name == "tanh" or any(value.learned for value in op.inputs) for op in scoring
    )


def _require_a_scale(part: Attention) -> None:
    """Whatever is added to the scores, they are unscaled if nothing on their way multiplies or divides."""
    site = part.sites[0]
    steps = [*part.paths["query"], *part.paths["key"], site.scores, *site.between]
    if not any(op.name in ("mul", "div", "sdpa", "baddbmm") for op in steps):
        raise Unscaled(site.scores.spot)


def judge_from_outside(subject: Subject, reason: Unbound) -> None:
    """Keep it to the sizes at which it is known to run, and call it causal only where it says so itself."""
    probe, definition = subject.probe, subject.definition
    subject.no_formula = reason
    subject.limits = Limits(probe.heads, probe.head_size, probe.layers, probe.length, subject.limits.vocabulary)
    subject.masks = subject.masks if subject.needs_masks else []
    named = names.matches(names.NEXT_TOKEN_MODELS if subject.kind == "gpt" else names.CAUSAL_PARTS, definition.name)
    cuts = subject.recipe.outline.vocabulary(definition) & {*TRIANGLES, "is_causal"}
    switched = subject.signature.having("mask", "causal") or subject.varies("causal")
    meant = (named or "generate" in methods(definition.node)) and cuts and not switched
    subject.causal, subject.causal_by_mask = "never", False
    if meant and _has_an_output_for_each_token(subject):
        subject.causal = "always"


def _has_an_output_for_each_token(subject: Subject) -> bool:
    try:
        unit = subject.try_out(subject.probe)
        return unit(unit.input()).shape[:-1] == unit.input().x.shape[:2]
    except (Crash, Hollow, Unbound):
        return False
