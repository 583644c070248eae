"""`headcheck inspect`: shapes and parameter counts, at the size of a published model."""

from __future__ import annotations

import argparse

from headcheck.cli.lab import add_shared_arguments, show
from headcheck.labs.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    sizes = f"the size to build: {', '.join(PRESETS)} (default: tiny)"
    parser.add_argument("--preset", choices=PRESETS, default="tiny", metavar="NAME", help=sizes)


def run(args: argparse.Namespace) -> int:
    return show(args, "inspect", "inspection", {"preset": args.preset})
