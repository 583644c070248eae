"""Writes benchmarks.html, with its plots beside it. It has no script and fetches nothing."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import jinja2

from headcheck.bench import plots, table
from headcheck.bench.standings import Sweep
from headcheck.reports import words

_HERE = Path(__file__).parent


def write(races: dict[str, list[Sweep]], left_out: list[str], info: dict[str, Any], folder: Path) -> Path:
    pictures: dict[int, str] = {}
    for sweep in (sweep for sweeps in races.values() for sweep in sweeps if sweep.curves):
        name = pictures[id(sweep)] = f"benchmarks-{len(pictures) + 1}.png"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # in a file's name; the tables have it whole
            plots.draw(sweep, folder / name)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_HERE, _HERE.parent / "reports"]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("benchmarks.html").render(
        races=races, left_out=left_out, info=info, table=table, picture=lambda sweep: pictures.get(id(sweep))
    )
    target = folder / "benchmarks.html"
    target.write_text(words.clean(page), encoding="utf-8")
    return target
