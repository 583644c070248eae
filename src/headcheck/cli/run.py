"""`headcheck run`: watch a real training script for a few steps, then check the model that it built."""

from __future__ import annotations

import argparse
from pathlib import Path

from headcheck.cli import UsageError, console, positive
from headcheck.cli.check import exit_status, write_files
from headcheck.loop.request import SECONDS, Request
from headcheck.loop.supervising import supervise
from headcheck.reports import files, terminal
from headcheck.running.request import path_objection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "headcheck run SCRIPT [options] [-- THE SCRIPT'S ARGUMENTS]"
    add = parser.add_argument
    add("script", metavar="SCRIPT", help="the .py file or notebook that trains your model")
    add("--steps", type=positive, metavar="N", help="stop after N optimiser steps (default: when enough was seen)")
    add("--timeout", type=positive, default=SECONDS, metavar="SECONDS", help=f"wait for a step (default: {SECONDS})")
    add("--loop-only", action="store_true", help="leave out the check of the model")
    add("-v", "--verbose", action="store_true", help="show every finding in full, every check and every layer")
    add("--json", type=Path, metavar="FILE", help="write the results as JSON")
    add("--html", type=Path, metavar="FILE", help="write a page with your source, and plots of the gradients")
    add("--strict", action="store_true", help="fail on warnings too")


def run(args: argparse.Namespace) -> int:
    script = Path(args.script)
    objections = [f"{script} is a folder. Name the script in it that trains." if script.is_dir() else None]
    objections += [path_objection(script), *(files.objection(target) for target in (args.json, args.html) if target)]
    if any(objections):
        raise UsageError("\n".join(filter(None, objections)))
    request = Request(args.script, tuple(args.handed_on), args.steps, args.timeout, args.strict, not args.loop_only)
    console.status("Loading ...")
    try:
        report = supervise(request, console.status)
    finally:
        console.status()
    print(terminal.body(report, verbose=args.verbose, style=console.style()) + "\n", flush=True)
    write_files([report], args)
    print(terminal.closing(report, console.style()))
    return exit_status([report])
