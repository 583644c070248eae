"""`headcheck explain`: one entry of the catalogue of faults, or the list of them."""

from __future__ import annotations

import argparse
from itertools import groupby

from headcheck.cli import UsageError
from headcheck.faults import FAULTS, explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fault", nargs="?", metavar="FAULT_ID", help="an id from a report; leave it out to list them")


def run(args: argparse.Namespace) -> int:
    if args.fault is None:
        for group, faults in groupby(FAULTS.values(), lambda fault: fault.group):
            print(group, *(fault.id for fault in faults), sep="\n  ")
        return 0
    try:
        print(explain(args.fault))
    except LookupError as error:
        raise UsageError(error.args[0]) from None
    return 0
