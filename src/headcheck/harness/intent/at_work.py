"""What a part is, going by the steps that it takes when its model calls it."""

from __future__ import annotations

from ...forms.turn import turning
from ...loading import Definition
from ...stages import dissect
from ...stages.ops import CONTRACTIONS, EXPONENTIALS, LIBRARY_NORMS, STATISTICS, is_product
from ...tracing import Call, Op, Trace
from ..calling.signature import Signature, results_in
from ..text import names
from ..text.outline import Outline
from .guessing import WRAPPERS, guess_kind, has_waves

OF_THE_WHOLE = "checked as a part of the whole model"


def kind_at_work(outline: Outline, definition: Definition, call: Call, ops: list[Op], rotated: set[Op]) -> str | None:
    """What a call looks like from its steps. An empty kind is left for its anatomy to tell."""
    live = [value for value in call.values.values() if value.live]
    steps = {op.name for op in ops if op.live_inputs}
    learned = any(value.learned for op in ops for value in op.inputs)
    passes_code = any(callable(given) and "drop" not in name for name, given in call.arguments.items())
    if names.matches(WRAPPERS, definition.name) or passes_code or not call.results:
        return None
    tokens = [value for value in live if "int" in str(value.data.dtype)]
    if tokens and len(tokens) < len(live):
        return OF_THE_WHOLE
    if not learned and has_waves(outline, definition) and not steps & CONTRACTIONS and not rotated.intersection(ops):
        adds = call.results[0].data.ndim > 1 and not names.matches(".*(rope|rotary|freq|angle).*", definition.name)
        return "positions" if adds and definition.is_class and len(call.results) == 1 else None
    if not live:
        return None
    if guess_kind(outline, definition) == "additive":
        return None
    if not learned and ("sdpa" in steps or sum(map(is_product, ops)) > 1):
        return "attention" if len(live) == 3 else None
    if not learned and turning([op for op in ops if op in rotated]):
        return "rope"
    same_size = len(set(live)) == 1 and call.results[0].size == live[0].size
    if not learned and same_size and steps & EXPONENTIALS and not steps & CONTRACTIONS:
        is_kin = names.matches(".*(log|gumbel)softmax.*", definition.name)
        return "softmax" if not is_kin and ("softmax" in definition.name.lower() or {"exp", "sum"} <= steps) else None
    return (
        ""
        if (learned and steps & (CONTRACTIONS | {"sdpa"})) or (same_size and steps & (STATISTICS | LIBRARY_NORMS))
        else None
    )


def takes_a_side_stream(call: Call) -> bool:
    """Beside its input it is handed something else that was made from the tokens, under a name that has no role."""
    live = {name: value for name, value in call.values.items() if value.live}
    return len(set(live.values())) == len(live) == 2 and names.role_in(names.ARGUMENTS, list(live)[1]) is None


def between_projection_and_scores(trace: Trace, signature: Signature) -> set[Op]:
    array = next(iter(results_in(trace.result)[signature.result :]), None)
    output = None if array is None else trace.value_of(array)
    attentions = dissect(trace, output).attentions if output is not None and output.live else []
    return {op for part in attentions for role in part.sources if part.projections[role] for op in part.paths[role]}
