"""A mixture of experts: each token gets the outputs of the experts that it picked, each times that expert's gate.

The gates may be a softmax or a sigmoid, renormalised or not, and there may be shared experts beside them.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from ..stages import FeedForward
from ..stages.ops import LAYOUT, WRITES, flowing_into, is_projection
from ..stages.owners import noise, treats_rows_alone
from ..tracing import Array, Op, Replay, Value, ancestors, like, numbers, tensor
from .frame import Frame
from .verdict import Verdict, broken, lawful, slip

MOST_ROWS = 4000  # of the experts' outputs. Each costs a channel of one replay
PICKS = {"gather", "getitem", "scatter", "topk", "index_select", "take_along_dim", "flip", "roll"}


def judge(part: FeedForward, frame: Frame) -> Iterator[Verdict]:
    assert part.ranking is not None
    ranked = next(value for value in part.ranking.live_inputs if value.is_real)
    router = next((op for op in reversed(flowing_into([ranked], {part.source})) if is_projection(op)), None)
    picks = tensor(next(value for value in part.ranking.outputs if value.is_choice).data)
    tokens = part.source.size // part.source.data.shape[-1]
    if router is None or picks.numel() % tokens or ranked.size != router.outputs[0].size:
        yield lawful("token map", "It picks its experts in a way of its own", [part.ranking])
        return
    outputs = [down.output for down in part.downs if down.output.data.shape[-1] == part.output.data.shape[-1]]
    if not treats_rows_alone(part.source, [part.output]):
        yield _mixes_tokens(part, router, outputs)
        return
    shares = _shares(part, outputs, {})
    if shares is None:
        return
    nudged = like(
        numbers(router.outputs[0].data) + 0.3 * noise(tuple(router.outputs[0].data.shape)), router.outputs[0].data
    )
    again = _shares(part, outputs, {router.outputs[0]: nudged}) or shares
    routed = [share for share, other in zip(shares, again, strict=True) if not torch.allclose(share, other, 1e-3)]
    if not all(share.isfinite().all() for share in shares) or (not routed and _adds_its_gates(part, outputs)):
        joining = next(op for op in part.ops if op.name not in LAYOUT and not {*op.inputs}.isdisjoint(outputs))
        yield broken("token map", "An expert's output should be multiplied by its gate.", joining)
    elif routed:
        logits = (
            next(up.output for up in part.ups if up.ops[0] is router)
            if any(up.ops[0] is router for up in part.ups)
            else router.outputs[0]
        )
        raw = [numbers(value.data).reshape(tokens, -1) for value in (logits, ranked)]
        gates = [table for scores in raw for table in (scores.softmax(-1), scores.sigmoid(), scores)]
        yield from _gate_slips(part, routed, picks.reshape(tokens, -1), gates, max(frame.tolerance, 1e-3))


def _mixes_tokens(part: FeedForward, router: Op, outputs: list[Value]) -> Verdict:
    assert part.ranking is not None
    if any(op.name in ("softmax", "sum", "mean") and _spans_tokens(op) for op in part.ops) or _spans_tokens(
        part.ranking
    ):
        spanning = next(
            op
            for op in (*part.ops, part.ranking)
            if op.name in ("softmax", "sum", "mean", "topk") and _spans_tokens(op)
        )
        if spanning.name == "softmax" and not _spans_tokens(part.ranking):
            return slip("token map", "softmax-wrong-axis", "A token's gates depend on the other tokens.", spanning)
        return lawful("token map", "Its routing depends on all the tokens", [spanning])
    if not treats_rows_alone(router.outputs[0], [part.output]):
        return slip("token map", "moe-gate-mismatched", "A token's output changes with another's gates.", _gating(part))
    return broken("token map", "A token gets what an expert made of another token.", _writing(part) or _gating(part))


def _spans_tokens(op: Op) -> bool:
    axis = op.argument(2 if op.name == "topk" else 1, "dim", -1)
    ndim = op.inputs[0].data.ndim
    return isinstance(axis, int) and axis % ndim != ndim - 1 and (ndim < 3 or op.name in ("softmax", "topk"))


def _shares(part: FeedForward, outputs: list[Value], held: dict[Value, Array]) -> list[Tensor] | None:
    """For each expert's output, how much of each of its rows each token gets: (tokens, rows)."""
    width = part.output.data.shape[-1]
    counts = [value.size // width for value in outputs]
    if not 0 < sum(counts) <= MOST_ROWS or part.spills:
        return None
    replay = Replay([*outputs, *held], [part.output])

    def run(rows: Tensor) -> Tensor:
        given = (like(piece, value.data) for piece, value in zip(rows.split(counts), outputs, strict=True))
        return numbers(replay(*given, *held.values())[0]).reshape(-1, width)

    marks = torch.eye(sum(counts), sum(counts) + -sum(counts) % width, dtype=torch.float64)
    nothing = run(marks[:, :width] * 0)
    shares = torch.cat([run(some) - nothing for some in marks.split(width, 1)], 1)[:, : sum(counts)]
    return list(shares.masked_fill(shares.abs() < 1e-7, 0.0).split(counts, 1))


def _adds_its_gates(part: FeedForward, outputs: list[Value]) -> bool:
    """One number for each token is added to an expert's whole output."""
    sums = (op for op in part.ops if op.name in ("add", "sub") and len(op.live_inputs) == 2)
    return any({*op.inputs} & {*outputs} and any(v.data.shape[-1:] == (1,) for v in op.inputs) for op in sums)


def _gate_slips(
    part: FeedForward, routed: list[Tensor], picks: Tensor, gates: list[Tensor], tolerance: float
) -> Iterator[Verdict]:
    shares, wanted = torch.cat(routed, 1), picks.shape[1]
    counts = (shares != 0).sum(1)
    if wanted > 1 and (counts == 1).all() and (writing := _writing(part)):
        yield slip("token map", "moe-expert-overwritten", f"Each token picks {wanted} experts, and gets 1.", writing)
    if wanted < 2 or not (counts == wanted).all() or picks.max() >= gates[0].shape[1]:
        return
    yours = shares[shares != 0].view(-1, wanted)
    experts = _experts_of(routed, picks)

    def in_proportion(own: Tensor, theirs: Tensor) -> bool:
        return torch.allclose(own / own.sum(1, keepdim=True), theirs / theirs.sum(1, keepdim=True), tolerance, 1e-5)

    if experts is not None and any(in_proportion(yours, table.gather(1, experts)) for table in gates):
        return
    if experts is None and any(in_proportion(yours.sort().values, t.gather(1, picks).sort().values) for t in gates):
        return
    for table in gates:  # they are the router's numbers, but those of other experts
        ratios = (table[:, :, None] / table[:, None]).flatten(1)
        if (((yours / yours[:, :1])[..., None] / ratios[:, None] - 1).abs().amin(-1) < tolerance).all():
            yield slip("token map", "moe-gate-mismatched", "An expert's output gets another's gate.", _gating(part))
            return


def _experts_of(routed: list[Tensor], picks: Tensor) -> Tensor | None:
    """Where each expert runs by itself, the tokens that it serves tell which it is."""
    served = torch.zeros(len(picks), int(picks.max()) + 1, dtype=torch.bool).scatter(1, picks, True)
    names = []
    for share in routed:
        fitting = (served == (share != 0).any(1, keepdim=True)).all(0).nonzero()
        if len(fitting) != 1 or (share != 0).sum(1).max() > 1:
            return None
        names.append(fitting[0].expand_as(share))
    if len({int(name.flatten()[0]) for name in names if name.numel()}) < len(routed):  # one runs once for each rank
        return None
    return torch.cat(names, 1)[torch.cat(routed, 1) != 0].view(picks.shape)


def _writing(part: FeedForward) -> Op | None:
    start = min(down.ops[0].index for down in part.downs)
    return next(
        (op for op in part.ops if op.index > start and op.name in WRITES | {"scatter", "where"} - {"alias"}), None
    )


def _gating(part: FeedForward) -> Op | None:
    """The step that picks gates: the first that does so with no regard to the ranking, or else the last."""
    assert part.ranking is not None
    hidden = {op for down in part.downs for op in flowing_into([down.output], {part.source})}
    mixing = {value for down in part.downs for value in (down.output,)}
    own = [
        op
        for op in part.ops
        if op not in hidden and not mixing & {v for step in flowing_into(op.outputs) for v in step.outputs}
    ]
    picking = [
        op
        for op in own
        if (op.name in PICKS and op.outputs[0].size != op.inputs[0].size) or op.name in ("flip", "roll")
    ]
    blind = [op for op in picking if part.ranking not in ancestors(op.outputs)]
    return next(iter(blind or picking[::-1] or [part.ranking]))
