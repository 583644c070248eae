"""`headcheck check`: examine each path in a child process, and report."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from headcheck.cli import UsageError, console, positive
from headcheck.loop import hints
from headcheck.reports import files, terminal, words
from headcheck.results import CheckResult, Finding, Report
from headcheck.running import Job, SetupError, Supervisor
from headcheck.running.job import Key
from headcheck.running.request import Request, laws_objection, path_objection

if TYPE_CHECKING:
    from headcheck.checking import Options
    from headcheck.grading import AnyAssignment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a .py file, a notebook or a folder; each is one implementation")
    add("-v", "--verbose", action="store_true", help="show every finding in full, every check, and what was not run")
    add("--json", type=Path, metavar="FILE", help="write the results as JSON")
    add("--html", type=Path, metavar="FILE", help="write a page with your source and pictures of the attention")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--assignment", metavar="NAME_OR_FILE", help="check against an assignment, and show its score")
    add("--watch", action="store_true", help="check again at every save, until Ctrl-C")
    add("--pdb", action="store_true", help="stop in the debugger on the first error's line, with its smallest input")
    add("--thorough", action="store_true", help="hundreds of examples and larger sizes, for a last check")
    add("--training", action="store_true", help="add the slower checks that train the model")
    add("--laws", action="append", default=[], metavar="FILE", help="also check the properties that you wrote in FILE")
    add("--device", default="cpu", help="where to run the code, such as cuda (default: cpu)")
    add("--seed", type=int, metavar="N", help="draw the same inputs again")
    add("--jobs", type=positive, default=1, metavar="N", help="how many paths to check at once (default: 1)")


def run(args: argparse.Namespace) -> int:
    objections = [path_objection(Path(path)) for path in args.paths]
    objections += [laws_objection(Path(path)) for path in args.laws]
    objections += [files.objection(target) for target in (args.json, args.html) if target]
    objections.append("--pdb and --watch cannot be used together. Leave one out." * (args.pdb and args.watch))
    if any(objections):
        raise UsageError("\n".join(filter(None, objections)))
    checker = Checker(args)
    try:
        if args.watch:
            from headcheck.cli.watch import watch

            return watch(checker)
        reports = checker.examine(checker.paths)
        checker.publish(reports)
        if args.pdb:
            checker.debug(reports)
        return exit_status(reports)
    except SetupError as error:
        raise UsageError(str(error)) from None
    finally:
        checker.supervisor.close()


def exit_status(reports: list[Report]) -> int:
    statuses = {report.status for report in reports}
    return 1 if "failed" in statuses else 3 if "unchecked" in statuses else 0


def write_files(reports: list[Report], args: argparse.Namespace) -> None:
    try:
        files.write(reports, args.json, args.html)
    except OSError as error:
        raise UsageError(f"{error.filename} cannot be written: {error.strerror}. Name another file.") from None
    if args.html:
        print(f"Open the page in a browser: {args.html}")


class Checker:
    """One command line, which --watch carries out many times."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.paths: list[str] = args.paths
        self.request = Request(args.strict, args.thorough, args.training, args.seed, args.device, tuple(args.laws))
        self.assignment = _assignment(args.assignment) if args.assignment else None
        self.supervisor = Supervisor()

    def examine(
        self,
        paths: list[str],
        first: dict[str, frozenset[Key]] | None = None,
        on_result: Callable[[str, CheckResult], None] | None = None,
    ) -> list[Report]:
        """Check the paths, and print each one's report as it comes in."""
        options = partial(_options, self.request, self.args.assignment)
        jobs = [Job(path, partial(options, path), first=(first or {}).get(path, frozenset())) for path in paths]
        if self.assignment and self.assignment.hand_written:
            from headcheck.grading.containment.proctor import watched

            jobs = [watched(job, hand_written=True) for job in jobs]
        jobs = [self.assignment.equip(job) for job in jobs] if self.assignment else jobs
        done: Counter[int] = Counter()

        def note(index: int, result: CheckResult) -> None:
            done[index] += 1
            if on_result:
                on_result(paths[index], result)
            console.status(f"{paths[index]}: {words.count(done[index], 'check')} done  {result.component}")

        reports = {}
        console.status("Loading ...")
        try:
            with closing(self.supervisor.run(jobs, self.args.jobs, note)) as finished:
                for index, report in finished:
                    reports[index] = self.assignment.mark(report) if self.assignment else report
                    self._show(reports[index])
        finally:
            console.status()
        return [reports[index] for index in range(len(paths))]

    def publish(self, reports: list[Report]) -> None:
        """Write the files that were asked for, and close with a count for each implementation."""
        write_files(reports, self.args)
        for report in reports:
            print(terminal.closing(report, console.style()), flush=True)
            if self.assignment:
                print(f"  {self.assignment.score_line(report)}", flush=True)

    def debug(self, reports: list[Report]) -> None:
        """The children have no terminal, so the code of the first error is run again in this process."""
        errors = ((r.path, finding) for r in reports for finding in r.findings if finding.severity == "error")
        path, finding = next(errors, ("", None))
        if finding is None:
            return
        if finding.case is None:  # it may have brought a child down
            print("\nThe debugger has nowhere to stop: the first error comes with no input to run.")
            return
        import torch

        from headcheck.checking import Examination
        from headcheck.checking.debugging import debug
        from headcheck.guard import diverted

        torch.set_num_threads(1)
        print(flush=True)
        with diverted():
            debug(Examination(path, _options(self.request, self.args.assignment, path)), finding)

    def _show(self, report: Report) -> None:
        console.status()
        rerun = None if self.args.watch else partial(self._rerun, report.path)
        print(terminal.body(report, verbose=self.args.verbose, rerun=rerun, style=console.style()) + "\n", flush=True)
        if not self.assignment and (suggestion := hints.suggestion(report)):
            print(console.style().advise(suggestion) + "\n", flush=True)

    def _rerun(self, path: str, _: Finding) -> list[str]:
        given = vars(self.args)
        flags = [f"--{name}" for name in ("strict", "thorough", "training") if given[name]]
        values = [f"--{name}={given[name]}" for name in ("assignment", "seed", "device") if given[name] not in _UNSET]
        return ["headcheck", "check", path, *flags, *values, *(f"--laws={file}" for file in self.args.laws)]


_UNSET = (None, "cpu")


def _assignment(name: str) -> AnyAssignment:
    from headcheck.grading import AssignmentError, load_assignment

    try:
        return load_assignment(name)
    except AssignmentError as error:
        raise UsageError(str(error)) from None


def _options(request: Request, assignment: str | None, path: str) -> Options:
    """Called in the child, which has torch loaded already."""
    options = request.options(path, user_cache_path("headcheck") / "failures")
    return _assignment(assignment).options(options) if assignment else options
