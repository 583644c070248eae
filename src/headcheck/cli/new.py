"""`headcheck new`: a starter file of stubs."""

from __future__ import annotations

import argparse
from pathlib import Path

from headcheck.cli import instructor
from headcheck.grading.export.starter import FILE_NAME, starter
from headcheck.reports import words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    instructor.add_assignment(parser)
    instructor.add_out(parser, None, f"{FILE_NAME}, in implementations/ if that is here")


@instructor.explained
def run(args: argparse.Namespace) -> int:
    folder = Path("implementations")
    target = args.out or (folder / FILE_NAME if folder.is_dir() else Path(FILE_NAME))
    instructor.write_new(target, starter(instructor.assignment(args)))
    check = words.command(["headcheck", "check", str(target), "--assignment", args.assignment])
    print(f"Wrote {target}. Fill in its stubs, and see your score with:\n  {check}")
    return 0
