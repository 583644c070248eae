"""`headcheck gpt2`: `compare --weights` against GPT-2. The status is 0 only when the two match."""

from __future__ import annotations

import argparse
from functools import partial

from headcheck.cli import console
from headcheck.cli.check import exit_status
from headcheck.cli.compare import add_text_arguments, asked, compared
from headcheck.cli.lab import add_shared_arguments, save_plot, validate
from headcheck.folders import REFERENCE
from headcheck.reports import parity

MODEL = "openai-community/gpt2"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shared_arguments(parser)
    text = f"a GPT-2 on the hub or on disk (default: {MODEL})"
    parser.add_argument("--model", default=MODEL, metavar="NAME_OR_FOLDER", help=text)
    add_text_arguments(parser)


def run(args: argparse.Namespace) -> int:
    validate(args)
    report = compared(str(args.path or REFERENCE / "gpt.py"), args.model, asked(args, weights=True), args.component)
    print(parity.closing(report, console.style()) + "\n\n" + parity.body(report, console.style()))
    if args.plot is not None:
        save_plot(partial(parity.draw, report), args.plot)
    return exit_status([report])
