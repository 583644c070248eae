"""`headcheck new`: a starter file of stubs."""

from __future__ import annotations

import argparse
from pathlib import Path

from headcheck.cli import UsageError, instructor
from headcheck.grading.export.starter import FILE_NAME, starter
from headcheck.grading.homework import Homework
from headcheck.reports import words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    instructor.add_assignment(parser)
    instructor.add_out(parser, None, f"{FILE_NAME}, in implementations/ if that is here")


@instructor.explained
def run(args: argparse.Namespace) -> int:
    folder, assignment = Path("implementations"), instructor.assignment(args)
    if isinstance(assignment, Homework) and not assignment.starter:
        raise UsageError(f'{args.assignment} names no skeleton. Add one to it, as in starter = "starter.py".')
    name = Path(assignment.starter).name if isinstance(assignment, Homework) else FILE_NAME
    target = args.out or (folder / name if folder.is_dir() else Path(name))
    text = assignment.contents[assignment.starter] if isinstance(assignment, Homework) else starter(assignment)
    instructor.write_new(target, text)
    check = words.command(["headcheck", "check", str(target), "--assignment", args.assignment])
    print(f"Wrote {target}. Fill in its stubs, and see your score with:\n  {check}")
    return 0
