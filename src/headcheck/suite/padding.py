"""Follows each attention's mask back to the token ids that it was made from."""

from __future__ import annotations

from dataclasses import dataclass

from ..harness import Harness, NotApplicable
from ..harness.errors import RUN_FAILURES
from ..harness.text import names
from ..stages import Anatomy, Attention
from ..stages.ops import constants, number
from ..tracing import Op, ancestors
from .options import constructor_arguments, offers_options, with_values

SIDES = {"memory": "(src|source|enc|input).*", "x": "(tgt|trg|target|dec|output).*"}  # by stream, the names of its id
TITLES = {"memory": "source", "x": "target"}
APART = {"memory": 2, "x": 3}  # unlike each other, and unlike the 0 or 1 that may be typed in


@dataclass(frozen=True)
class Comparison:
    """A step that looks for one id among the tokens of one stream."""

    op: Op
    stream: str
    pad: int


def comparisons_behind(part: Attention) -> list[Comparison]:
    """None where ids are counted along the sequence, as for a mask that keeps documents apart."""
    makers = ancestors(
        (table for op in part.steps for table in constants(op)), reads=lambda op: [] if op.live_inputs else op.inputs
    )
    found = []
    for op in (op for op in makers if op.name in ("eq", "ne") and len(op.live_inputs) == 1):
        ids, pad = op.live_inputs[0], number(op.args[-1])
        if pad is not None and not ids.is_real and len(ids.origins) == 1:
            found.append(Comparison(op, min(ids.origins), int(pad)))
    return [] if any(op.name == "cumsum" for op in makers) else found


def finds_its_padding(subject: Harness) -> bool:
    return subject.signature.tokens and any(map(comparisons_behind, subject.build(subject.probe).anatomy.attentions))


def wrong_comparison(subject: Harness) -> tuple[Comparison, str] | None:
    """The first, with what is wrong with it. Each id that the constructor takes is first given a value of its own."""
    pads = _pads(subject)
    apart = {name: APART[_sides(subject, name)[0]] for name in pads.keys() & constructor_arguments(subject)}
    variant = with_values(subject, apart) if apart and offers_options(subject) else subject
    try:
        unit = variant.build(subject.probe.but(keys=subject.probe.length))  # so that either side's mask fits
        anatomy, pads = unit.anatomy, _pads(variant)
    except RUN_FAILURES as error:
        raise NotApplicable("it does not run with other pad ids") from error
    for part in anatomy.attentions:
        role, comparisons = unit.wiring.role_of(part), comparisons_behind(part)
        keys = "x" if role == "self" else "memory"
        for found in comparisons:
            if found.stream != keys and role != "cross":  # cross-attention may blank its padded queries too
                return found, f"The mask over the {TITLES[keys]} is made from the ids of the {TITLES[found.stream]}."
            wanted = {f"`{name}`": pad for name, pad in pads.items() if found.stream in _sides(subject, name)}
            wanted = wanted or _pad_of_table(anatomy, found.stream)
            is_met = any(other.stream == found.stream and other.pad in wanted.values() for other in comparisons)
            if wanted and not is_met and found.pad in (0, 1, *pads.values()):
                name, pad = next(iter(wanted.items()))
                return found, f"With {name} at {pad}, the mask looks for the id {found.pad}."
    return None


def _pads(subject: Harness) -> dict[str, int]:
    """The pad ids that its code reads, by name."""
    given = subject.build(subject.probe).instance.build.supplier.given
    said = subject.recipe.outline.vocabulary(subject.definition)
    named = (name for name in given if name in said and names.setting_role(name) == "pad")
    return {name: given[name][1] for name in named if type(given[name][1]) is int and given[name][1] >= 0}


def _sides(subject: Harness, name: str) -> list[str]:
    named = [stream for stream, pattern in SIDES.items() if names.matches(pattern, name)]
    return (named if subject.kind == "encoder_decoder" else []) or list(SIDES)


def _pad_of_table(anatomy: Anatomy, stream: str) -> dict[str, int]:
    lookups = [part.ops[0] for part in anatomy.embeddings if part.source is anatomy.trace.inputs[stream]]
    pads = [op.argument(2, "padding_idx") for op in lookups if op.name == "embedding"]
    return {"the embedding's `padding_idx`": pads[0]} if pads and pads[0] is not None else {}
