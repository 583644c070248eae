"""Time and memory against length, on log-log axes, where a slope of 1 is linear and a slope of 2 quadratic."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from headcheck.bench.standings import Sweep

PANELS = {"median": ("time (ms)", 1e3), "peak_bytes": ("peak tensor memory (MB)", 1e-6)}
LINES = {"yours": "-", "reference": "-", "unfused": ":", "fused": "--"}
MARKERS = "osD^vP*X"


def draw(sweep: Sweep, target: Path) -> None:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(f"{sweep.race}\n{sweep.setting}", fontsize=11, parse_math=False)
    lengths = sorted({row.shape.length for curve in sweep.curves.values() for row in curve})
    for axes, (measure, (label, scale)) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        lines = [
            axes.loglog(
                [row.shape.length for row in curve],
                [(getattr(row, measure) or 1) * scale for row in curve],
                linestyle=LINES[curve[0].role],
                marker=MARKERS[index % len(MARKERS)],
                markersize=5,
                linewidth=2.5 if curve[0].role == "yours" else 1.4,
            )[0]
            for index, curve in enumerate(sweep.curves.values())
        ]
        axes.set(xlabel="length (tokens)", ylabel=label)
        axes.set_xticks(lengths, map(str, lengths))
        axes.xaxis.set_minor_locator(NullLocator())
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 3, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    columns = 4 if sum(map(len, sweep.curves)) < 90 else 2
    legend = figure.legend(lines, list(sweep.curves), loc="outside lower center", ncols=columns, frameon=False)
    for name in legend.get_texts():
        name.set_parse_math(False)  # a file's name may hold dollar signs
    figure.savefig(target, dpi=110)
