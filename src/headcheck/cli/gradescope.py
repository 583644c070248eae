"""`headcheck gradescope`: an autograder zip to upload."""

from __future__ import annotations

import argparse

from headcheck.cli import instructor
from headcheck.grading.export import bundles
from headcheck.grading.session import Session


def add_arguments(parser: argparse.ArgumentParser) -> None:
    instructor.add_assignment(parser, private_cases=True)
    instructor.add_out(parser, "autograder.zip")


@instructor.explained
def run(args: argparse.Namespace) -> int:
    assignment = instructor.assignment(args)
    Session(assignment).rehearse()
    instructor.write_new(args.out, bundles.autograder(assignment))
    print(f"Wrote {args.out}. Upload it as the autograder of an assignment worth {assignment.points:g} points.")
    return 0
