"""Check reference/ strictly under many seeds, and fail on any false alarm."""

from __future__ import annotations

import argparse
import sys

import torch

from headcheck.checking import Options, examine
from headcheck.folders import REFERENCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(20), help="default: 0 to 19")
    torch.set_num_threads(1)
    statuses = set()
    for seed in parser.parse_args().seeds:
        report = examine(REFERENCE, Options(strict=True, seed=seed, seconds=300))
        statuses.add(report.status)
        print(f"seed {seed}: {report.status}, {report.passed} of {report.total}", flush=True)
        for check in report.checks:
            if check.outcome in ("failed", "unchecked"):
                print(f"  {check.component}, {check.id}: {check.reason}")
    return 0 if statuses == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
