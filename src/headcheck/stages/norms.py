"""Finds norms: PyTorch's, the learner's own functions, and those written out in the middle of a block."""

from __future__ import annotations

from ..tracing import Op, Trace
from .ops import CONTRACTIONS, CONVOLUTIONS, EXPONENTIALS, LAYOUT, LIBRARY_NORMS, STATISTICS, is_lookup
from .parts import Norm

NEVER_IN_A_NORM = CONTRACTIONS | CONVOLUTIONS | EXPONENTIALS | LIBRARY_NORMS | {"sdpa", "topk"}
SPREADS = (STATISTICS - {"mean", "sum"}) | {"pow", "square", "sqrt", "rsqrt"}


def find_norms(trace: Trace, ops: list[Op], in_scores: set[Op]) -> list[Norm]:
    norms = [Norm(op.live_inputs[0], op.outputs[0], [op], library=True) for op in ops if op.name in LIBRARY_NORMS]
    statistics = [op for op in ops if op.name in STATISTICS and op not in in_scores]
    norms += _whole_calls(trace, ops, statistics)
    for statistic in statistics:
        if not any(statistic in norm.ops for norm in norms) and (norm := _written_out(statistic, ops)):
            norms.append(norm)
    return sorted(norms, key=lambda norm: norm.ops[0].index)


def _whole_calls(trace: Trace, ops: list[Op], statistics: list[Op]) -> list[Norm]:
    """The calls that do nothing but rescale one input by a statistic of it."""
    norms, covered = [], 0
    for call in trace.calls:  # outermost first
        if call.start < covered or not call.results or not any(map(call.holds, statistics)):
            continue
        sources = {value for value in call.values.values() if value.live}
        inside = [op for op in ops if call.holds(op)]
        plain = not any(op.name in NEVER_IN_A_NORM or is_lookup(op) for op in inside)
        if len(sources) == 1 and plain and (_measures_spread(inside) or "norm" in call.title.lower()):
            source, result = sources.pop(), call.results[0]
            if result.size == source.size and result.op in inside:
                norms.append(Norm(source, result, inside))
                covered = call.stop
    return norms


def _measures_spread(ops: list[Op]) -> bool:
    """Gates that are divided by their sum are no norm, and nor is a mean over tokens."""
    return any(op.name in SPREADS or (op.name == "mul" and op.inputs == op.inputs[:1] * 2) for op in ops)


def _written_out(statistic: Op, ops: list[Op]) -> Norm | None:
    """From a statistic, through the division by it, to the gain and the bias that follow."""
    if statistic.name == "normalize":
        return Norm(statistic.live_inputs[0], statistic.outputs[0], [statistic])
    source, inside = statistic.live_inputs[0], [statistic]
    while (maker := source.op) and (maker.name in ("pow", "square") or maker.inputs == [maker.inputs[0]] * 2):
        source, inside = maker.live_inputs[0], [maker, *inside]
    made, scaled = {value for op in inside for value in op.outputs}, None
    for op in ops:
        reads = set(op.live_inputs)
        if op.index <= statistic.index or op.name in NEVER_IN_A_NORM:
            continue
        if scaled is None and reads <= made | {source} and (reads & made or op.name in STATISTICS):
            made.update(op.outputs)
            inside.append(op)
            if op.name in ("div", "mul") and len(reads) == 2 and op.outputs[0].size == source.size:
                scaled = op.outputs[0]
        elif reads == {scaled} and _is_finish(op):
            inside.append(op)
            scaled = op.outputs[0]
    return Norm(source, scaled, inside) if scaled and _measures_spread(inside) else None


def _is_finish(op: Op) -> bool:
    if op.name in ("mul", "add"):
        return any(value.learned for value in op.inputs)
    return op.name in LAYOUT and op.name != "dropout" and op.outputs[0].data.shape == op.inputs[0].data.shape
