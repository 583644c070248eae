"""`headcheck assign`: from a solution and its skeleton to an assignment."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from headcheck.cli import UsageError, console, instructor
from headcheck.grading.files import write_atomically
from headcheck.grading.homework import rubric
from headcheck.reports import terminal, words
from headcheck.results import Report
from headcheck.running import supervise
from headcheck.running.request import path_objection

if TYPE_CHECKING:
    from headcheck.grading.setting.assigning import Drafted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("solution", type=Path, metavar="SOLUTION", help="your solution: a .py file or a notebook")
    add("--starter", type=Path, metavar="FILE", help="what students are given (default: cut from the solution)")
    add("--out", type=Path, required=True, metavar="FOLDER", help="a folder for the assignment; keep it to yourself")


@instructor.explained
def run(args: argparse.Namespace) -> int:
    solution, out = args.solution, args.out
    for path in filter(None, (solution, args.starter)):
        if objection := f"{path} is a folder. Name one .py file or notebook." * path.is_dir() or path_objection(path):
            raise UsageError(objection)
    again = (out / rubric.FILE).exists()
    if again and solution.resolve().parent != out.resolve():
        command = words.command(["headcheck", "assign", str(out / solution.name), "--out", str(out)])
        raise UsageError(
            f"{out} holds an assignment already, and was left as it is. Name another folder. Or, to change its "
            f"solution and keep your rubric, edit the copy in it and run: {command}"
        )
    from headcheck.grading.setting import assigning

    console.status("Checking the solution ...")
    report = _checked(solution)
    console.status("Finding calls for each question ...")
    made = assigning.draft(solution, args.starter or (rubric.starter_in(out) if again else None), out.resolve().name)
    console.status()
    _write({rubric.CASES: made.files[rubric.CASES]} if again else made.files, out, again)
    _tell_faults(report)
    _tell(made, out, again)
    return 0


def _checked(solution: Path) -> Report:
    """In a process of its own, which may crash."""
    from headcheck.checking import Options
    from headcheck.suite.strategies import EXAMPLES

    return supervise(solution, Options(cases=EXAMPLES), seconds=300)


def _write(files: dict[str, str | bytes], out: Path, again: bool) -> None:
    """The rubric comes last, so that a folder which has one is whole."""
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        if not again and (out / name).exists() and (out / name).read_bytes() != data:
            raise UsageError(f"{out / name} already exists, and was left as it is. Name another folder with --out.")
    for name in sorted(files, key=lambda name: name == rubric.FILE):
        write_atomically(out / name, files[name])


def _tell_faults(report: Report) -> None:
    faults = [finding for finding in report.findings if finding.severity != "note" and finding.component]
    errors = [finding for finding in faults if finding.severity == "error"]
    if not faults:
        known = ", ".join(dict.fromkeys(c.component for c in report.checks if c.component and c.outcome == "passed"))
        said = f"found no fault in the parts that it knows: {known}" if known else "knows no part of the solution"
        print(words.clean(f"headcheck {said}. It takes {'the rest' if known else 'it'} on trust."))
        return
    print(f"The solution has {words.count(len(errors or faults), 'fault' if errors else 'warning')}.")
    for finding in faults:
        print(terminal.describe(finding, style=console.style()) + "\n")
    print("Students are held to what the solution does, so put that right before you hand this out.\n")


def _tell(made: Drafted, out: Path, again: bool) -> None:
    file = out / rubric.FILE
    if again:
        lines = [f"Drew the calls in {out / rubric.CASES} again. {file} is as it was."]
    else:
        width = max(map(len, made.points))
        lines = [f"Wrote {file}, with {words.count(len(made.points), 'question')}:"]
        lines += [f"  {name:<{width}}  {points:6g} points" for name, points in made.points.items()]
    calls = words.count(sum(map(len, made.bank.calls.values())), "call")
    lines += [
        f"Students' code must match yours on the {calls} in {out / rubric.CASES}. Delete any that you did not set."
    ]
    lines += made.remarks
    commands = (["kit"], ["grade", "submissions.zip", "--out", "grades"])
    lines += [f"Edit its points and rules as you like. {out} holds the solution, so hand out the kit instead:"]
    lines += [f"  {words.command(['headcheck', *command, '--assignment', str(file)])}" for command in commands]
    print(words.clean("\n".join(lines)))
