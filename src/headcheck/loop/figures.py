"""The numbers that an expert looks at first, from the record."""

from __future__ import annotations

import math
from statistics import median

from headcheck.loop.record import Record, Weight
from headcheck.results import Layer, Training

MOST_LAYERS = 48  # beyond which they are gathered under their parents


def figures(record: Record, unseen: list[str]) -> Training:
    untrained = record.backwards[: record.steps[0].passes] if record.steps else record.backwards
    first = next((each.batch for each in untrained if each.batch), None)
    rates = [max(step.rates) for step in record.steps if step.rates]
    return Training(
        steps=len(record.steps),
        passes=len(record.backwards),
        first_loss=first.value if first else None,
        classes=first.classes if first else 0,
        rates=[rate for rate in rates[:1] + rates[-1:] if math.isfinite(rate)],
        layers=[_layer(name, weights) for name, weights in _by_layer(record.weights).items()],
        unseen=unseen,
    )


def _by_layer(weights: list[Weight]) -> dict[str, list[Weight]]:
    weights = sorted((weight for weight in weights if weight.changes or weight.passes > 1), key=lambda w: w.order)
    paths = [weight.name.split(".")[:-1] or [weight.name or f"tensor {n}"] for n, weight in enumerate(weights, 1)]
    depth = max(map(len, paths), default=1)
    while depth > 1 and len({tuple(path[:depth]) for path in paths}) > MOST_LAYERS:
        depth -= 1
    layers: dict[str, list[Weight]] = {}
    for path, weight in zip(paths, weights, strict=True):
        layers.setdefault(".".join(path[:depth]), []).append(weight)
    return layers


def _layer(name: str, weights: list[Weight]) -> Layer:
    size = math.hypot(*(weight.size for weight in weights))
    change = _typical([weight.changes for weight in weights])
    return Layer(name, _typical([weight.gradients for weight in weights]), change / size if change and size else None)


def _typical(norms: list[dict[int, float]]) -> float | None:
    """The median, over steps, of the norm of several tensors together."""
    steps = {step for each in norms for step in each}
    totals = list(filter(math.isfinite, (math.hypot(*(each.get(step, 0) for each in norms)) for step in steps)))
    return median(totals) if totals else None
