"""The standings in words and columns, for the terminal and the page."""

from __future__ import annotations

import textwrap
from typing import Any

from headcheck.bench.standings import Row, Sweep, growth
from headcheck.reports import words

COLUMNS = ("length", "contender", "median", "spread", "x fused", "GFLOP/s", "memory", "error")
LEGEND = (
    "spread: the interquartile range, as a share of the median. x fused: time as a multiple of the fastest fused "
    "kernel's. memory: the most that tensors took up during a call. error: against float64, as a share of the output."
)
WIDTH = 100


def size(count: float) -> str:
    unit, scale = next((pair for pair in (("GB", 1e9), ("MB", 1e6)) if count >= pair[1]), ("kB", 1e3))
    return f"{_figure(count / scale)} {unit}"


def duration(seconds: float) -> str:
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(seconds * 1e3)} ms"


def _figure(number: float) -> str:
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2 if number >= 0.1 else 3}f}"


def cells(row: Row) -> list[str]:
    """A row that was not timed has only three."""
    start = [str(row.shape.length), row.contender]
    if row.reason:
        return [*start, f"skipped: {row.reason}"]
    ratio = "-" if row.ratio is None else _figure(row.ratio)
    timing = [duration(row.median), f"{row.spread / row.median:.0%}", ratio, _figure(row.gflops)]
    return [*start, *timing, size(row.peak_bytes), f"{row.error:.0e}"]


def growth_lines(sweep: Sweep) -> list[str]:
    return [
        f"{name}: time grows as length^{growth(curve, 'median'):.1f}, "
        f"memory as length^{growth(curve, 'peak_bytes'):.1f}"
        for name, curve in sweep.curves.items()
    ]


def lessons(races: dict[str, list[Sweep]]) -> list[str]:
    """What the learner's code costs at its longest length, and why. With no such code, the reference stands in."""
    curves = [curve for sweeps in races.values() for sweep in sweeps for curve in sweep.curves.values()]
    longest = [row for curve in curves for row in [row for row in curve if row.best][-1:] if not row.shape.decoding]
    yours = [row for row in longest if row.role == "yours"]
    costs = [_lesson(row) for row in yours or longest if row.role in ("yours", "reference")]
    timed = ([row for sweep in sweeps for row in sweep.rows if row.best] for sweeps in races.values())
    steps = [rows for rows in timed if rows and rows[0].shape.decoding]
    return costs + [_cache_lesson(rows) + _grouping_lesson(rows) for rows in steps]


def _cache_lesson(rows: list[Row]) -> str:
    shape = max((row.shape for row in rows), key=lambda shape: shape.length)
    times = (f"{duration(row.median)} {_way(row)}" for row in rows if row.shape == shape)
    return f"{rows[0].race}: one new token at length {shape.length} takes {', '.join(times)}."


def _way(row: Row) -> str:
    if row.role == "fused":
        return "with a cache and the fused kernel"
    return "with its own cache" if row.cached else "with no cache"


def _grouping_lesson(rows: list[Row]) -> str:
    """From the fused rival, which makes no copy of a key for each head that shares it."""
    fused = [row for row in rows if row.role == "fused" and row.shape.kv_heads]
    longest = {row.shape.kv_heads or 0: row for row in fused if row.shape.length == fused[-1].shape.length}
    if len(longest) < 2:
        return ""
    costs = (
        f"{size(row.shape.cache_bytes)} and {duration(row.median)} with {count}"
        for count, row in sorted(longest.items(), reverse=True)
    )
    return f" By the number of heads for keys and values, the cache and a fused step take {', '.join(costs)}."


def _lesson(row: Row) -> str:
    assert row.best is not None
    scores = row.shape.score_bytes // (row.shape.heads if row.one_head else 1)
    cost = (
        f"{row.contender}: {row.ratio:.1f} times the time and {row.peak_bytes / max(row.best.peak_bytes, 1):.1f} times "
        f"the memory of {row.best.contender}, at length {row.shape.length} in {row.shape.dtype}."
    )
    if row.peak_bytes - row.best.peak_bytes < scores:
        return cost
    return (
        f"{cost} One table of every query against every key takes {size(scores)} there, and it needs "
        f"{size(row.peak_bytes)}. A fused kernel never stores that table."
    )


def machine(info: dict[str, Any]) -> str:
    ours = info["headcheck"]
    processor = info.get("cpu", {}).get("brand_raw") or info["processor"] or info["machine"]
    parts = [ours["accelerator"], processor, words.count(ours["threads"], "thread"), info["system"]]
    parts += [f"Python {info['python_version']}", f"PyTorch {ours['torch']}", f"NumPy {ours['numpy']}"]
    return ", ".join(filter(None, parts))


def text(races: dict[str, list[Sweep]], left_out: list[str], info: dict[str, Any]) -> str:
    lines = []
    for race, sweeps in races.items():
        timed = [cells(row) for sweep in sweeps for row in sweep.rows if not row.reason]
        widths = [max(map(len, column)) for column in zip(COLUMNS, *timed, strict=True)]
        lines += ["", race, "=" * len(race), _aligned(list(COLUMNS), widths)]
        for sweep in sweeps:
            lines += [f"-- {sweep.setting}", *(_aligned(cells(row), widths) for row in sweep.rows)]
            lines += [" " * (widths[0] + 2) + line for line in growth_lines(sweep)]
    for paragraph in (LEGEND, f"Measured on: {machine(info)}.", *lessons(races), *left_out):
        lines += ["", textwrap.fill(paragraph, WIDTH, break_long_words=False, break_on_hyphens=False)]
    return words.clean("\n".join(lines))


def _aligned(row: list[str], widths: list[int]) -> str:
    padded = [cell.rjust(width) for cell, width in zip(row, widths, strict=False)]
    return "  ".join([padded[0], row[1].ljust(widths[1]), *padded[2:]])
