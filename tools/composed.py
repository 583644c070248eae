"""Check many valid composed implementations strictly, and fail on any that does not pass. Linux only."""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

from headcheck.checking import Options, examine
from headcheck.harness import Case
from headcheck.suite import draw_cases
from headcheck.suite.strategies import EXAMPLES
from tests.power.composer import CHOICES, KINDS, compose

from .forking import Died, Forks, minutes_used

KEPT = Path(__file__).parents[1] / "dist" / "composed"
DRAWN = 44  # each implementation gets one of these cases, beside the first fixed one and another


def design(number: int) -> dict[str, object]:
    """Each number is always the same design."""
    generator = random.Random(number)
    return {name: generator.choice(list(options)) for name, options in CHOICES.items()}


def verdict(number: int, drawn: Case) -> tuple[str, str]:
    """The status, and what was said against it."""
    choices, cases = design(number), (EXAMPLES[0], EXAMPLES[1 + number % (len(EXAMPLES) - 1)], drawn)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "composed.py")
        path.write_text(compose(choices), encoding="utf-8")
        report = examine(path, Options(strict=True, cases=cases, seconds=60))
    for check in report.checks:
        if check.outcome in ("failed", "unchecked"):
            return report.status, f"{check.component}, {check.id}: {check.reason}"
    kind = report.components[-1].kind
    return (report.status, "") if kind == KINDS[choices["level"]] else ("misread", f"It was taken for a {kind}.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.composed", description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=2000, help="how many designs (default: 2000)")
    parser.add_argument("--first", type=int, default=0, help="the number of the first, to go on from an earlier run")
    parser.add_argument("--only", type=int, nargs="+", help="just the designs with these numbers")
    options = parser.parse_args()
    numbers = options.only or range(options.first, options.first + options.count)
    torch.set_num_threads(1)
    pool = draw_cases(len(EXAMPLES) + DRAWN, seed=0)[len(EXAMPLES) :]
    verdict(numbers[0], pool[0])  # pays for every first use
    forks, statuses = Forks(), Counter[str]()
    for number in numbers:
        try:
            status, said = forks.run(120, verdict, number, pool[number % len(pool)])
        except Died:
            status, said = "unchecked", "out of time or memory"
        statuses[status] += 1
        if status != "passed":
            KEPT.mkdir(parents=True, exist_ok=True)
            (KEPT / f"design{number}.py").write_text(compose(design(number)), encoding="utf-8")
            print(f"dist/composed/design{number}.py {status}. {said}", flush=True)
        if statuses.total() % 100 == 0 or number == numbers[-1]:
            forks.close()
            print(f"Up to design {number}: {dict(statuses)}, in {minutes_used():.1f} minutes of CPU.", flush=True)
    return 0 if statuses.keys() == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
