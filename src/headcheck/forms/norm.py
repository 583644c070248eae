"""Norm: layer norm or RMS norm over one token's channels, with a gain of `w`, of `1 + w` or none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from ..stages import Norm
from ..stages.ops import ARITHMETIC, LAYOUT, LENGTHS, LIBRARY_NORMS, STATISTICS, before_layout
from ..stages.owners import noise, treats_rows_alone
from ..tracing import Array, Op, Replay, Value, like, numbers
from ..tracing.remembering import once
from .frame import Frame
from .tolerance import agree
from .verdict import Verdict, broken, lawful, new_in, slip

KNOWN = LAYOUT | ARITHMETIC | STATISTICS | {"addcmul", "clamp", "clamp_min", "maximum"}
LARGEST_EPS = 2e-2
# What a norm with no centring divides by.
WRONG_RMS: list[Callable[[Tensor], Tensor]] = [
    lambda x: x.var(-1, keepdim=True, correction=0).sqrt(),
    lambda x: x.var(-1, keepdim=True).sqrt(),
    lambda x: x.square().sum(-1, keepdim=True).sqrt(),
    lambda x: x.square().mean(-1, keepdim=True),
    lambda x: x.square().mean(-1, keepdim=True).rsqrt(),
]


@dataclass(frozen=True)
class Statistics:
    """How a norm standardises a token, before its gain and bias."""

    centred: bool = True  # LayerNorm; RMSNorm if not
    eps: float = 1e-5
    unbiased: bool = False
    eps_outside: bool = False

    def __call__(self, x: Tensor) -> Tensor:
        x = x - x.mean(-1, keepdim=True) if self.centred else x
        variance = x.square().sum(-1, keepdim=True) / max(x.shape[-1] - self.unbiased, 1)
        return x / (variance.sqrt() + self.eps if self.eps_outside else (variance + self.eps).sqrt())


def judge(part: Norm, frame: Frame, on_stream: bool) -> Iterator[Verdict]:
    statistic = next(op for op in part.ops if op.name in STATISTICS | LIBRARY_NORMS)
    root = before_layout(part.source)
    source = root if on_stream and root.data.shape[-1] == frame.width else part.source
    in_stem = frame.kind == "vision" and source.data.shape[-1] != frame.width
    if statistic.name == "batch_norm" or not treats_rows_alone(source, [part.output]):
        if (
            in_stem
            or (statistic.name == "group_norm" and not on_stream)
            or (statistic.name == "batch_norm" and frame.kind == "vision")
        ):
            yield lawful("norm", "It norms over more than one token's channels", [statistic])
        else:
            yield slip(
                "norm", "norm-wrong-axis", "A token's result changes with the other tokens or samples.", statistic
            )
    elif part.library and statistic.name not in ("layer_norm", "rms_norm"):
        yield lawful("norm", "It norms groups of channels", [statistic])
    elif part.library and _library(part).eps > LARGEST_EPS:
        yield broken("norm", f"An epsilon of {_library(part).eps:g} is too large for this to be a norm.", statistic)
    elif not part.library and part.source.data.shape[-1] > 2 and not _is_right(part, frame.tolerance):
        yield _wrong(part, statistic)


def statistics_of(part: Norm, tolerance: float = 2e-5) -> Statistics | None:
    """Replay it, with no gain and no bias, on rows of three sizes: the smallest shows its epsilon."""
    if part.library:
        return _library(part) if part.ops[0].name in ("layer_norm", "rms_norm") else None
    return once(("norm", tolerance), Replay([part.source], [part.output]), lambda: _measured(part, tolerance))


def _measured(part: Norm, tolerance: float) -> Statistics | None:
    rows = [_rows(part) * size for size in (1.0, 1e-3, 1e-6)]
    results = [_bare(part, x) for x in rows]
    floors = any(op.name in LENGTHS | {"clamp", "clamp_min", "maximum"} for op in part.ops)
    tolerance = 2e-5 if tolerance < 1e-3 else tolerance
    for unbiased, outside, centred in product((False, True), (False, True), (True, False)):
        smallest = rows[-1].flatten(0, -2)[0] if rows[-1].ndim > 1 else rows[-1]
        smallest = smallest - smallest.mean() * centred
        variance = float(smallest.square().sum()) / max(len(smallest) - unbiased, 1)
        divisor = float(smallest.norm() / results[-1].reshape(-1, len(smallest))[0].norm())
        eps = max(divisor - variance**0.5 if outside else divisor**2 - variance, 0.0)
        found = Statistics(centred, eps, unbiased, outside)
        fits = (agree(found(x), result, tolerance) for x, result in zip(rows, results, strict=True))
        if eps <= LARGEST_EPS and (centred or not unbiased) and all(fits):
            return found
    plain = (Statistics(centred, 1e-12) for centred in (True, False))
    return next((found for found in plain if floors and agree(found(rows[0]), results[0], 10 * tolerance)), None)


def standardised(part: Norm) -> Tensor:
    """What a hand-written norm made of its input, before its gain and bias."""
    return _bare(part, numbers(part.source.data))


def _library(part: Norm) -> Statistics:
    op = part.ops[0]
    eps = op.argument(4, "eps", 1e-5) if op.name == "layer_norm" else op.argument(3, "eps")
    return Statistics(op.name == "layer_norm", torch.finfo(part.source.data.dtype).eps if eps is None else eps)


def _rows(part: Norm) -> Tensor:
    return noise(tuple(part.source.data.shape)) + 0.7


@torch.no_grad()
def _bare(part: Norm, x: Tensor) -> Tensor:
    """Its output with every gain at 1 and every bias at 0."""
    neutral: dict[Value, Array] = {}
    for op in part.ops:
        learned = [value for value in op.inputs if value.learned]
        adds = [op.name in ("add", "sub") or (op.name == "addcmul" and value is op.args[0]) for value in learned]
        neutral |= {value: value.data * 0 + (not added) for value, added in zip(learned, adds, strict=True)}
    replay = Replay([part.source, *neutral], [part.output])
    return numbers(replay(like(x, part.source.data), *neutral.values())[0]).reshape(x.shape)


def _is_right(part: Norm, tolerance: float) -> bool:
    """With its own weights it is the standardised token, times one number and plus another for each channel."""
    standardise = statistics_of(part, tolerance)
    if standardise is None:
        return False
    replay, x = Replay([part.source], [part.output]), _rows(part)
    ahead, back = (numbers(replay(like(sign * x, part.source.data))[0]).reshape(x.shape) for sign in (1, -1))
    own, probe = standardise(numbers(part.source.data)), standardise(x)
    yours = numbers(part.output.data).reshape(x.shape) - (ahead + back) / 2
    return agree((yours * probe).nan_to_num(), ((ahead - back) / 2 * own).nan_to_num(), 10 * tolerance)


def _wrong(part: Norm, statistic: Op) -> Verdict:
    x = _rows(part)
    bare, title = _bare(part, x), statistic.call.title.lower()
    gains = [weight for weight in part.weights if weight.size > 1]
    by_length = any(op.name in LENGTHS for op in part.ops) or "l2" in title or not (gains or "rms" in title)
    length = bare.norm(dim=-1, keepdim=True)
    if by_length and "rms" not in title and agree(bare, x / x.norm(dim=-1, keepdim=True) * length.mean(), 1e-3):
        return lawful("norm", "It gives every token one length", part.ops)
    is_rms = "layer" not in title or "rms" in title
    if is_rms and any(agree(bare, x / divisor(x), 1e-3) for divisor in WRONG_RMS):
        return slip("norm", "rmsnorm-wrong-statistic", "It does not divide by the root of the mean square.", statistic)
    if new := new_in(part.ops, KNOWN) or part.ops * (
        len(part.weights) > 2 or len({v for op in part.ops for v in op.live_inputs if v.op not in part.ops}) > 1
    ):
        return lawful("norm", "Its norm has steps of its own", new)
    return _first_wrong_step(part)


def _first_wrong_step(part: Norm) -> Verdict:
    """The first statistic that is wrong or, if all are right, the step that divides by them."""
    x = numbers(part.source.data)
    right = [x.mean(-1), x.var(-1, correction=0), x.var(-1), x.std(-1), x.std(-1, correction=0)]
    right += [] if any(op.name == "sub" for op in part.ops) else [x.square().mean(-1)]
    for op in (op for op in part.ops if op.name in STATISTICS):
        if not any(agree(numbers(op.outputs[0].data).flatten(), statistic.flatten(), 1e-4) for statistic in right):
            return broken("norm", "This is neither the mean nor the variance of a token's features.", op)
    scaling = next((op for op in part.ops if op.name in ("div", "rsqrt", "sqrt")), part.ops[-1])
    return broken("norm", "The statistics match PyTorch's; the normalised values do not.", scaling)
