"""`headcheck kit`: one zip for students, with the starter, the assignment and the checker."""

from __future__ import annotations

import argparse

from headcheck.cli import instructor
from headcheck.grading.export import bundles


def add_arguments(parser: argparse.ArgumentParser) -> None:
    instructor.add_assignment(parser)
    instructor.add_out(parser, "kit.zip")


@instructor.explained
def run(args: argparse.Namespace) -> int:
    instructor.write_new(args.out, bundles.kit(instructor.assignment(args)))
    print(f"Wrote {args.out}. Give it to your students: its README tells them the rest.")
    return 0
