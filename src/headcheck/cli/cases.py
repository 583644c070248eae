"""`headcheck cases`: freeze today's checks, with a newly drawn set of cases."""

from __future__ import annotations

import argparse
import secrets

from headcheck.cli import UsageError, instructor, positive
from headcheck.grading.files import write_atomically
from headcheck.grading.suite_file import SuiteFile
from headcheck.reports import files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    instructor.add_out(parser, "cases.json")
    add("--count", type=positive, default=25, metavar="N", help="how many cases to draw (default: 25)")
    add("--seed", type=int, metavar="N", help="by default, one that nobody can guess")
    add("--replace", action="store_true", help="overwrite the file; grades that used it may move")


@instructor.explained
def run(args: argparse.Namespace) -> int:
    if lost := files.loss(args.out):
        raise UsageError(lost)
    suite = SuiteFile.draw(args.count, secrets.randbits(63) if args.seed is None else args.seed)
    (write_atomically if args.replace else instructor.write_new)(args.out, suite.text())
    print(f"Wrote {len(suite.cases)} cases to {args.out}. To grade on them in private, add: --cases {args.out}")
    return 0
