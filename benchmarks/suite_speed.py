"""How quick the suite itself is, as multiples of `python -c "import torch"` measured in the same run.

    python benchmarks/suite_speed.py [PATH ...] [--runs 5] [--only check watch] [--models gpt]

The models are reference/'s tiny GPT and its Llama, each joined into one file, and any .py file or notebook that is
named. Those are copied, and never changed. Every figure is the median over real runs of the command, each with an empty
cache and with Python's bytecode compiled, as it is after an install. The jobs take turns, so that a busy spell slows
them all. CPU time covers the command and its children. Run it in a checkout, on Linux or macOS.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import platform
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from importlib.metadata import version
from pathlib import Path

import speed_models as models
from grading_cost import write_class
from speed_timing import Cost, run, watch
from tabulate import tabulate

from headcheck import folders

HEADCHECK, PYTEST = ["-m", "headcheck"], ["-m", "pytest"]
MOST_MEGABYTES, MOST_GROWTH, CLASS = 500, 10, 6
BUILT_IN = {"gpt": models.tiny_gpt, "llama": models.llama}


@dataclass(frozen=True)
class Row:
    title: str
    target: float | None = None  # in multiples of the floor
    tenth: str = ""  # the title of the row that does a tenth of this one's work


FLOOR, START = Row("`import torch`, the floor"), Row("`check` of an empty file")
Costs = Iterator[tuple[Row, Cost]]


class Jobs:
    """Each public method is a choice of --only. A command that ends with the wrong status stops the run."""

    def __init__(self, scratch: Path, sources: dict[str, bytes]) -> None:
        self.scratch, self.sources = scratch, sources
        self.project = scratch / "project"  # pytest keeps its failures beside the properties
        shutil.copytree(folders.PROPERTIES, self.project / "properties")
        for name in ("conftest.py", "pyproject.toml"):
            shutil.copy(folders.PROPERTIES.parent / name, self.project)

    def check(self) -> Costs:
        for name, source in self.sources.items():
            yield Row(f"`check`, cold: {name}", 2), self._check(name, source, _statuses(name))

    def pytest(self) -> Costs:
        for name, source in self.sources.items():
            yield Row(f"`pytest`: {name}", 3.5), self._pytest(f"--impl={self._saved(name, source)}", _statuses(name))

    def watch(self) -> Costs:
        """The save mends the GPT's faults. Any other file is saved with one more line."""
        for name, source in self.sources.items():
            before = models.with_faults(source.decode()).encode() if name == "gpt" else source
            first, whole = watch(self._saved(name, before), source + b"\n")
            yield Row(f"`--watch`, save to first verdict: {name}"), first
            yield Row(f"`--watch`, save to whole report: {name}", 1), whole

    def grade(self) -> Costs:
        one, many = self._grade(1), self._grade(CLASS)
        yield Row("`grade`, a class of one `tiny-gpt`"), one
        each = Cost((many.wall - one.wall) / (CLASS - 1), (many.cpu - one.cpu) / (CLASS - 1), many.megabytes)
        yield Row("`grade`, each further `tiny-gpt`", 1), each

    def reference(self) -> Costs:
        yield Row("`pytest` on reference/, as `python run.py` runs it", 15), self._pytest("", (0,))

    def faults(self) -> Costs:
        path = self._saved("gpt", models.with_faults(models.tiny_gpt()).encode())
        cost = run([*HEADCHECK, "check", path.name, "--json=report.json"], path.parent, (1,))
        [report] = json.loads(path.with_name("report.json").read_text("utf-8"))["implementations"]
        named = {finding["fault"] for finding in report["findings"] if finding["severity"] == "error"} - {None}
        if len(named) < len(models.FAULTS):
            sys.exit(f"Of {len(models.FAULTS)} faults only these were named: {sorted(named)}")
        yield Row("`check`, cold: gpt with three faults"), cost

    def layers(self) -> Costs:
        yield from self._growth("`check`, a GPT with {} layers written in", models.with_layers, 2)

    def definitions(self) -> Costs:
        yield from self._growth("`check`, the definitions of attention.py times {}", models.repeated, 1)

    def _growth(self, title: str, source: Callable[[int], str], count: int) -> Costs:
        yield START, self._check("empty", b"", (3,))
        small, large = (self._check("model", source(size).encode(), (0,)) for size in (count, 10 * count))
        yield Row(title.format(count)), small
        yield Row(title.format(10 * count), tenth=title.format(count)), large

    def _saved(self, name: str, source: bytes) -> Path:
        path = Path(tempfile.mkdtemp(dir=self.scratch), Path(name).name if Path(name).suffix else f"{name}.py")
        path.write_bytes(source)
        return path

    def _check(self, name: str, source: bytes, statuses: tuple[int, ...]) -> Cost:
        path = self._saved(name, source)
        return run([*HEADCHECK, "check", path.name], path.parent, statuses)

    def _pytest(self, option: str, statuses: tuple[int, ...]) -> Cost:
        shutil.rmtree(self.project / ".hypothesis", ignore_errors=True)
        return run([*PYTEST, *filter(None, [option])], self.project, statuses)

    def _grade(self, students: int) -> Cost:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        write_class(folder / "class.zip", students, "tiny-gpt", "sound")
        cost = run([*HEADCHECK, "grade", "class.zip", "--out=out", "--assignment=tiny-gpt", "--jobs=1"], folder)
        table = (folder / "out" / "grades.csv").read_text("utf-8-sig")
        if [row["status"] for row in csv.DictReader(table.splitlines())] != ["passed"] * students:
            sys.exit(f"Not every sound submission passed, so the time would mean nothing:\n{table}")
        return cost


JOBS = [name for name in vars(Jobs) if not name.startswith("_")]


def _statuses(name: str) -> tuple[int, ...]:
    return (0,) if name in BUILT_IN else (0, 1)


def report(costs: dict[Row, list[Cost]], runs: int) -> None:
    medians = {row.title: _median(measured) for row, measured in costs.items()}
    floor, lines, growths = medians[FLOOR.title], [], []
    for row in costs:
        cost = medians[row.title]
        wall, cpu = cost.wall / floor.wall, cost.cpu / floor.cpu
        memory = f"{cost.megabytes:.0f} MB" + ", missed" * (cost.megabytes > MOST_MEGABYTES) if cost.megabytes else ""
        target = f"{row.target:g}, {_met(wall, row.target)}" if row.target else ""
        lines.append(
            [row.title, f"{cost.wall:.2f} s", f"{wall:.2f}", target, f"{cost.cpu:.2f} s", f"{cpu:.2f}", memory]
        )
        if row.tenth:
            tenth, start = medians[row.tenth].cpu, medians[START.title].cpu
            beyond = (cost.cpu - start) / (tenth - start)
            growths.append(
                f"{row.title}: {cost.cpu / tenth:.1f} times the CPU time of a tenth as many, and {beyond:.1f} times "
                f"apart from starting up (target {MOST_GROWTH}, {_met(beyond, MOST_GROWTH)})."
            )
    headings = ["Job", "Wall", "Times the floor", "Target", "CPU", "Times the floor", f"Peak, of {MOST_MEGABYTES} MB"]
    print(tabulate(lines, headings, "github", disable_numparse=True), "", *growths, sep="\n")
    print(
        f"Medians of {runs}, on {platform.system()} {platform.machine()} with {os.cpu_count()} cores "
        f"(load {os.getloadavg()[0]:.1f}), Python {platform.python_version()}, PyTorch {version('torch')}."
    )


def _median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def _met(figure: float, target: float) -> str:
    return "met" if figure <= target else "missed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, metavar="PATH")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS, help="the jobs to time (default: all)")
    parser.add_argument("--models", nargs="*", choices=BUILT_IN, default=list(BUILT_IN), help="with none, PATH alone")
    args = parser.parse_args()
    for path in args.paths:
        if not path.is_file() or path.suffix not in (".py", ".ipynb"):
            parser.error(f"{path} is not a .py file or a notebook. Name one that holds a whole model.")
    if args.runs < 1:
        parser.error("--runs must be 1 or more.")
    sources = {name: BUILT_IN[name]().encode() for name in args.models}
    sources |= {str(path): path.read_bytes() for path in args.paths}
    costs: dict[Row, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        jobs = Jobs(Path(scratch), sources)
        run(["-m", "compileall", "-q", str(Path(folders.__file__).parent), str(folders.PROPERTIES)], jobs.scratch)
        run([*PYTEST, "--collect-only", f"--impl={folders.REFERENCE / 'attention.py'}"], jobs.project)  # warms the disk
        for number in range(1, args.runs + 1):
            for name in args.only:
                costs[FLOOR].append(run(["-c", "import torch"], jobs.scratch))
                for row, cost in getattr(jobs, name)():
                    costs[row].append(cost)
                    print(f"Run {number} of {args.runs}. {row.title}: {cost.wall:.1f} s", file=sys.stderr, flush=True)
    report(costs, args.runs)


if __name__ == "__main__":
    main()
